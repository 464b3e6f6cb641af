"""A reader for each input format. `detect` chooses between them."""
