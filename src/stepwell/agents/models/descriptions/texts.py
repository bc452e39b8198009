"""Joins the texts that describe one thing, and says each only once."""

from stepwell.agents.models.wire import Json


def paragraphs(*texts: str | None) -> str:
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


def described(schema: Json, *texts: str) -> Json:
    """Returns the schema with these texts added to its description."""
    said = paragraphs(schema.get("description"), *texts)
    return schema | {"description": said} if said else schema
