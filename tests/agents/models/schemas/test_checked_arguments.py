"""Arguments are checked against the schema as its author wrote it."""

import socket

import pytest

from stepwell.agents.models import ToolSpec
from stepwell.agents.models.schemas.validation import check_arguments
from stepwell.errors import InvalidInput
from tests.agents.models.schemas.test_fitting import NUMBER, TEXT, doubling, having


def problem(schema, **arguments):
    try:
        check_arguments(ToolSpec("t", "", schema), arguments)
    except InvalidInput as error:
        return str(error).removeprefix("t: wrong arguments: ")
    return None


def test_a_problem_names_the_place_and_the_rule_but_not_the_value():
    schema = having(a={"type": "array", "items": [TEXT, NUMBER]}) | {"required": ["b"]}
    assert problem(schema, a=["x", "secret"]) == (
        'a.1: must fit {"type": "integer"}; arguments: \'b\' is a required property'
    )


def test_a_choice_at_the_root_is_checked():
    schema = having(a=TEXT, b=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
    assert problem(schema, b="") is None
    assert "anyOf" in problem(schema)


@pytest.mark.parametrize(
    "part",
    [TEXT | {"nullable": True}, {"type": "any"}, {"not": {"type": "any"}}, {"anyOf": 3}],
)
def test_what_cannot_be_judged_passes_and_the_rest_is_still_checked(part):
    assert problem(having(a=part, b=TEXT), a=None, b=1) == 'b: must fit {"type": "string"}'


def test_a_remote_reference_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        assert problem(having(a={"$ref": address}) | {"$schema": address}, a=1) is None
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_the_check_ends_on_a_hostile_schema():
    assert "pattern" in problem(having(a={"pattern": "^(a+)+$"}), a="a" * 60 + "!")
    assert problem({"patternProperties": {"^(a+)+$": False}}, **{"a" * 60 + "!": 1}) is None
    assert problem(doubling("allOf"), a="x") is None
    assert problem({"$ref": "#"}) is None


@pytest.mark.parametrize(
    ("part", "valid", "invalid"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"multipleOf": 0.1}, 0.3, 1e-7),
        ({"multipleOf": 5}, 1e23, 7),
        ({"not": {"multipleOf": 0.01}}, 0.075, 0.07),
        ({"pattern": r"^\W$"}, "é", "e"),
        ({"pattern": r"^\[[a-z\[\]]+\]--[0-9]$"}, "[a]--1", "[a]--b"),
    ],
)
def test_a_value_is_judged_as_json_schema_defines(part, valid, invalid):
    assert problem(having(a=part), a=valid) is None
    assert "must fit" in problem(having(a=part), a=invalid)


@pytest.mark.parametrize(
    ("part", "valid"),
    [
        ({"pattern": r"^\<b\>$"}, "<b>"),
        ({"pattern": "^[a&&b]$"}, "&"),
        ({"pattern": "^[+--a]$"}, ","),
        ({"pattern": "^[[a][b]]$"}, "ab]"),
        ({"pattern": "^[^]]$"}, "a]"),
        ({"not": {"pattern": "^(?=x)"}}, "y"),
        ({"not": {"pattern": r"\d"}}, "\N{ARABIC-INDIC DIGIT THREE}"),
        ({"$ref": "other.json", "unevaluatedProperties": False}, {"b": 1}),
        ({"$ref": "other.json", "unevaluatedItems": False}, [1]),
    ],
)
def test_a_rule_that_would_be_misread_here_refuses_nothing(part, valid):
    assert problem(having(a=part), a=valid) is None
