"""Pydantic AI's toolsets as toolsets of ours."""
