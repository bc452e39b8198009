"""Limits and rates that hold across all nodes."""
