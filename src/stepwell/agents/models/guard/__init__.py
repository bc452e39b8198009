"""Keeping a test from calling a model that is not on loopback."""
