"""Foreign formats, one to a file, and `pack`."""
