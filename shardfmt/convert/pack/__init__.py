"""`pack`: from a source to a data set."""
