"""Fits JSON schemas to what each provider accepts."""
