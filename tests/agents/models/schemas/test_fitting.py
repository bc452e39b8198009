"""What a model is offered for the schemas that providers are known to refuse."""

import json

import pytest
from pydantic import BaseModel, Field, create_model
from typing_extensions import TypedDict

from stepwell.agents.models import Request, ToolSpec
from stepwell.agents.models.schemas.anthropic import enforced_output, write_tools
from stepwell.agents.models.schemas.openai import format_fields, function_fields

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def having(**properties):
    return {"type": "object", "properties": properties}


def offered(schema, model="gpt-5", vendor=None):
    return function_fields(ToolSpec("t", "Does it.", schema), vendor, model)


def test_an_acceptable_schema_is_sent_as_it_is():
    schema = having(a=TEXT | {"pattern": r"^\d+$", "maxLength": 3}, b=NUMBER | {"default": 1})
    assert offered(schema) == {"name": "t", "description": "Does it.", "parameters": schema}


def test_choices_at_the_root_give_their_properties_and_are_told_in_words():
    cat = having(kind={"const": "cat"}, lives=NUMBER) | {"required": ["kind", "lives"]}
    dog = having(kind={"const": "dog"}, breed=TEXT) | {"required": ["kind"]}
    tool = offered({"oneOf": [{"$ref": "#/definitions/Cat"}, dog], "definitions": {"Cat": cat}})
    kinds = [TEXT | {"const": "cat"}, TEXT | {"const": "dog"}]
    assert tool["parameters"]["properties"] == {
        "kind": {"anyOf": kinds},
        "lives": NUMBER,
        "breed": TEXT,
    }
    assert tool["parameters"]["required"] == ["kind"]
    assert tool["description"].startswith('Does it.\n\n{"oneOf": [')
    assert '"required": ["kind", "lives"]' in tool["description"]


@pytest.mark.parametrize(
    ("given", "kept", "told"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}, ""),
        (
            {"type": "array", "items": [TEXT, NUMBER], "additionalItems": False},
            {"type": "array", "items": {"anyOf": [TEXT, NUMBER]}},
            json.dumps([TEXT, NUMBER]),
        ),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}, ""),
        (TEXT | {"nullable": True, "required": True}, {"type": ["string", "null"]}, ""),
        (TEXT | {"pattern": "^(?!x)"}, TEXT, "^(?!x)"),
        (TEXT | {"pattern": r"\p{L}"}, TEXT, "p{L}"),
        ({"type": "float", "minimum": "3"}, {}, "float"),
        ({"allOf": [TEXT, {"maxLength": 2}]}, TEXT | {"maxLength": 2}, ""),
        ({"$ref": "#/properties/b"}, NUMBER, ""),
        ({"$ref": "other.json#/b"}, {}, "other.json"),
        (True, {}, ""),
        (False, {}, "not"),
    ],
)
def test_what_is_taken_out_becomes_a_description(given, kept, told):
    part = dict(offered(having(a=given, b=NUMBER), "qwen")["parameters"]["properties"]["a"])
    description = part.pop("description", "")
    assert part == kept
    assert told in description
    assert bool(told) == bool(description)


def test_references_are_found_by_anchor_and_by_id():
    definitions = {"x": TEXT | {"$anchor": "word"}, "y": NUMBER | {"$id": "count.json"}}
    schema = having(a={"$ref": "#word"}, b={"$ref": "count.json"})
    schema |= {"$id": "urn-free/tool.json", "$defs": definitions}
    assert offered(schema, "qwen")["parameters"] == having(a=TEXT, b=NUMBER)


class Node(BaseModel):
    name: str = Field(description="Its label.")
    children: list["Node"]


def test_a_recursive_schema_keeps_its_definition_where_the_model_can_read_it():
    tool = offered(Node.model_json_schema())
    assert tool["parameters"]["properties"]["children"]["items"] == {"$ref": "#/$defs/Node"}
    assert "Node" in tool["parameters"]["$defs"]
    tool = offered(Node.model_json_schema(), "m", "gcp.gemini")
    assert "$defs" not in tool["parameters"]
    assert "Its label." in tool["description"]


def test_a_long_description_reaches_azure_in_the_schema():
    long = "Does it.\n\n" + "More. " * 200
    tool = function_fields(ToolSpec("t", long), "azure.ai.openai", "m")
    assert (tool["description"], tool["parameters"]["description"]) == ("Does it.", long)


def test_an_enforced_schema_keeps_descriptions_beside_references_and_tells_defaults():
    leaf = create_model("Leaf", size=(int, 3))
    schema = create_model("Tree", top=(leaf, Field(description="The top."))).model_json_schema()
    for_openai = format_fields(schema, None, "gpt-5")
    assert for_openai["strict"]
    for sent in (for_openai["schema"], enforced_output(Request(output_schema=schema))):
        assert sent["properties"]["top"]["description"] == "The top."
        assert sent["$defs"]["Leaf"]["properties"]["size"]["description"] == '{"default": 3}'


def test_openai_is_not_made_to_require_what_has_no_blank_value():
    class Found(TypedDict, total=False):
        age: int

    schema = create_model("Answer", found=(Found, ...)).model_json_schema()
    assert not format_fields(schema, None, "gpt-5")["strict"]


@pytest.mark.parametrize(("count", "is_enforced"), [(1000, True), (1001, False)])
def test_openai_enforces_no_schema_past_its_limits(count, is_enforced):
    schema = having(a={"enum": list(range(count))}) | {"required": ["a"]}
    assert format_fields(schema, None, "gpt-5")["strict"] is is_enforced


@pytest.mark.parametrize(("field", "most"), [((str | None, ...), 16), ((str, ""), 24)])
def test_anthropics_limits_count_the_output_and_the_strict_tools_together(field, most):
    def schema(count):
        return create_model("M", **{f"f{n}": field for n in range(count)}).model_json_schema()

    assert enforced_output(Request(output_schema=schema(most)))
    assert enforced_output(Request(output_schema=schema(most + 1))) is None
    tools = [ToolSpec(name, "", schema(1), strict=True) for name in "ab"]
    written = write_tools(Request(tools=tools, output_schema=schema(most - 1)), "claude")
    assert [tool.get("strict") for tool in written] == [True, None]


def test_a_schema_is_fitted_once_and_again_if_it_changes():
    schema = having(a={"type": "array"})
    first = offered(schema)["parameters"]["properties"]
    assert offered(dict(schema))["parameters"]["properties"] is first
    schema["properties"]["b"] = TEXT
    assert "b" in offered(schema)["parameters"]["properties"]


def doubling(keyword, levels=60):
    definitions = {
        f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}, {"$ref": f"#/$defs/d{n + 1}"}]}
        for n in range(levels)
    }
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{levels}": having(a=TEXT)}}


def nested(wrap, levels):
    schema = {"description": 'A "quoted" word.' * 100}
    for _ in range(levels):
        schema = wrap(schema)
    return schema


HOSTILE = {
    "doubling choices": doubling("anyOf"),
    "doubling parts": doubling("allOf"),
    "a long chain": doubling("oneOf", 1000),
    "only itself": {"$ref": "#"},
    "deep": nested(lambda part: having(a=part), 300),
    "deep tuples": nested(lambda part: {"type": "array", "prefixItems": [part]}, 30),
    "deep tuples in a property": having(a=nested(lambda part: {"prefixItems": [part]}, 30)),
    "deep root choices": nested(lambda part: {"anyOf": [part, having(a=TEXT)]}, 60),
    "deep choices": having(a=nested(lambda p: {"type": ["string", "null"], "anyOf": [p]}, 30)),
    "many parts": {"allOf": [having(**{f"p{n}": TEXT}) for n in range(1000)]},
}


@pytest.mark.parametrize("name", HOSTILE)
@pytest.mark.parametrize("model", ["gpt-5", "gemini"])
def test_a_hostile_schema_grows_only_so_much(name, model):
    tool = offered(HOSTILE[name], model)
    assert tool["parameters"]["type"] == "object"
    assert len(json.dumps(tool)) < 6 * len(json.dumps(HOSTILE[name])) + 60_000
