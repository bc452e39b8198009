"""Talking to PostgreSQL: statements, connections, and setting up the schema."""
