"""Reading: data sets, their views, and verification."""
