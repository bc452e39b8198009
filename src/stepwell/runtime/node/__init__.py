"""A node: its registration, its heartbeat and its health."""
