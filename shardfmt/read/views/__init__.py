"""Views: data sets made from the records of others, without copying them. Each has a file of its own."""
