"""Testing agents: one tool or step alone, and the guard against remote models."""
