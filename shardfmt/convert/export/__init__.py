"""`export`: from a data set to a format that other tools read."""
