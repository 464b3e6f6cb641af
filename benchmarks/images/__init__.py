"""Whole recipes for images, beside other loaders."""
