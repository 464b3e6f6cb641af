"""A decoder for each meaning, and the geometry that they share."""
