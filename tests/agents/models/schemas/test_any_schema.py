"""Whatever a schema is, it comes out acceptable, and allows the values that it allowed."""

import copy
import json
import random
import re

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from stepwell.agents.models import Request, ToolSpec
from stepwell.agents.models.schemas.anthropic import enforced_output, write_tools
from stepwell.agents.models.schemas.fit import fitted
from stepwell.agents.models.schemas.openai import format_fields, function_fields
from stepwell.agents.models.schemas.rules import rules_for
from stepwell.agents.models.schemas.validation import check_arguments
from stepwell.errors import InvalidInput
from stepwell.testing.schema_rules import anthropic_refusal, openai_refusal
from tests.agents.models.schemas import generated

MODELS = ["gpt-5", "qwen3", "gemini-3", "grok-4"]
SEEDS = [range(20), pytest.param(range(20, 300), marks=pytest.mark.slow)]
GEMINI_FIELDS = {"type", "format", "title", "description", "enum", "items", "properties", "anyOf"}
GEMINI_FIELDS |= {"required", "default", "pattern", "minimum", "maximum"}
GEMINI_FIELDS |= {"minItems", "maxItems", "minLength", "maxLength"}


def allows(schema, value):
    return validator_for(schema)(schema).is_valid(value)


def without_lifted(offered, schema):
    """A property of one choice keeps its type, though another choice would take any value there."""
    if not re.search('"(any|one)Of"', offered.get("description", "")):
        return offered
    declared = () if {"$schema", "$ref"} <= schema.keys() else schema["properties"]
    own = {name: offered["properties"][name] for name in declared}
    return offered | {"properties": dict.fromkeys(offered["properties"], True) | own}


def check_for_gemini(schema):
    assert schema.keys() <= GEMINI_FIELDS
    assert isinstance(schema.get("type", ""), str)
    assert all(isinstance(value, str) for value in schema.get("enum", ()))
    assert set(schema.get("required", ())) <= set(schema.get("properties", ()))
    assert ("items" in schema) == (schema.get("type") == "array")
    assert ("properties" in schema) == (schema.get("type") == "object")
    inside = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for part in filter(None, [*inside, schema.get("items")]):
        check_for_gemini(part)


@pytest.mark.parametrize("seeds", SEEDS)
def test_every_schema_comes_out_acceptable(seeds):
    for seed in seeds:
        for schema in (generated.document(seed), generated.typed(seed)[0]):
            before = copy.deepcopy(schema)
            tools = [ToolSpec("a", "", schema), ToolSpec("b", "", schema, strict=True)]
            for model in MODELS:
                functions = [function_fields(tool, None, model) for tool in tools]
                format = format_fields(schema, None, model)
                if "gemini" in model:
                    check_for_gemini(format["schema"])
                    check_for_gemini(functions[1]["parameters"])
                else:
                    assert not openai_refusal(functions, format), seed
            request = Request(tools=tools, output_schema=schema)
            written = write_tools(request, "claude-5")
            assert not anthropic_refusal(written, enforced_output(request)), seed
            Draft202012Validator.check_schema(written[0]["input_schema"])
            assert schema == before


@pytest.mark.parametrize("seeds", SEEDS)
def test_fitting_loses_no_value_and_the_check_agrees_with_the_original(seeds):
    verdicts = []
    for seed in seeds:
        schema, rng = generated.document(seed), random.Random(seed)
        offered = [fitted(json.dumps(schema), rules_for(None, model)) for model in MODELS]
        offered = [without_lifted(each, schema) for each in offered]
        for arguments in (generated.arguments(rng) for _ in range(12)):
            verdicts.append(is_valid := allows(schema, arguments))
            if is_valid:
                check_arguments(ToolSpec("t", "", schema), arguments)
                assert all(allows(each, arguments) for each in offered), (seed, arguments)
            elif "(?!" not in json.dumps(schema):
                with pytest.raises(InvalidInput):
                    check_arguments(ToolSpec("t", "", schema), arguments)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


@pytest.mark.parametrize("seeds", SEEDS)
def test_an_enforced_schema_loses_no_value(seeds):
    enforced = 0
    for seed in seeds:
        schema, value = generated.typed(seed)
        format = format_fields(schema, None, "gpt-5")
        assert allows(format["schema"], value), seed
        assert allows(enforced_output(Request(output_schema=schema)) or {}, value), seed
        enforced += format["strict"]
    assert enforced > len(seeds) / 2
