"""Storing, loading and caching runs."""
