"""Storing values as JSON so that they are read back the same."""
