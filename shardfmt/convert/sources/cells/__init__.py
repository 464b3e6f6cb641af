"""Values that are written as text, as in a CSV cell, a JSON string or a folder's name."""
