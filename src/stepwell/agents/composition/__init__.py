"""Tools that bring in another agent: sub-agents and hand-offs."""
