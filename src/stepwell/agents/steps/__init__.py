"""The workers of a run: turns, tool calls and users' steps, and what they share."""
