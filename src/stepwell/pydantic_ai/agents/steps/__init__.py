"""The jobs of a durable agent. Each enters a Pydantic AI run, takes one step, and leaves."""
