"""Stored conversations, as they are listed and shown."""
