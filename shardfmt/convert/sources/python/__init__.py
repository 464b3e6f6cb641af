"""Inputs that are Python objects."""
