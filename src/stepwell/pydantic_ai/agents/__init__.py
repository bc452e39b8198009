"""A whole Pydantic AI agent as the loop of an agent of ours."""
