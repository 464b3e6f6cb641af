"""Where the bytes live, and how they are fetched."""
