"""Converting from other formats (`pack`) and to them (`export`)."""
