"""The runtime: the app, its nodes and their services."""
