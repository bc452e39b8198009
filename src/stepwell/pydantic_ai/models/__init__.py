"""Pydantic AI's models as stepwell's, and the translation between their messages and ours."""
