"""Finds what the author of a tool or a type wrote for the model."""
