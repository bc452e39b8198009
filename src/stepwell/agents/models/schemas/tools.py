"""The fields of a tool that all formats share."""

import json

from stepwell.agents.models.descriptions.texts import paragraphs
from stepwell.agents.models.schemas.fit import fitted, remembered
from stepwell.agents.models.schemas.keywords import without
from stepwell.agents.models.schemas.names import with_accepted_names
from stepwell.agents.models.schemas.rules import Rules
from stepwell.agents.models.tool_spec import ToolSpec
from stepwell.agents.models.wire import Json


def tool_fields(tool: ToolSpec, rules: Rules, schema_field: str, enforced: Json | None) -> Json:
    """`enforced` is the tool's strict schema, if it asks for that and can have it."""
    if enforced is None:
        schema = _offered(json.dumps(tool.parameters), rules)
    else:
        schema = with_accepted_names(enforced) if rules.limits_names else enforced
    fields = {
        "name": tool.name,
        # Not every server shows the model the description at the root of a schema.
        "description": paragraphs(tool.description, schema.get("description")) or None,
        schema_field: without(schema, "description"),
        "strict": True if enforced else None if tool.strict else tool.strict,
    }
    return {name: value for name, value in fields.items() if value is not None}


@remembered
def _offered(text: str, rules: Rules) -> Json:
    schema = fitted(text, rules)
    return with_accepted_names(schema) if rules.limits_names else schema
