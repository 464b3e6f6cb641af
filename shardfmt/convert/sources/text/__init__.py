"""Text files, and files of tokens."""
