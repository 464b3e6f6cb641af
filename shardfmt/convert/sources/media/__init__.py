"""Images and sounds: folders of them, and the files that describe them."""
