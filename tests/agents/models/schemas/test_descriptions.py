"""What the author of a tool or a type wrote reaches the model."""

import json
from dataclasses import dataclass
from enum import Enum
from functools import partial, wraps
from typing import Annotated, Generic, NamedTuple, NotRequired, TypeVar, Unpack

import pytest
from pydantic import BaseModel, Field, RootModel
from typing_extensions import Doc, TypedDict

from stepwell.agents.definition.output import Output
from stepwell.agents.models.schemas.openai import format_fields, function_fields
from stepwell.agents.models.tool_spec import as_tool_spec, describe

T = TypeVar("T")


def read(docstring):
    def tool(ctx, city: str, days: int): ...

    tool.__doc__ = docstring
    spec = describe(tool, skip=1)
    return spec.description, texts_of(spec)


def texts_of(spec):
    return {name: part.get("description") for name, part in spec.parameters["properties"].items()}


STYLES = {
    "google": "Args:\n    ctx: The\n        run.\n    city (str): A town,\n        or a port.\n"
    "    days: How many.",
    "unindented": "Args:\nctx: The run.\ncity: A town,\nor a port.\ndays: How many.",
    "uneven": "Arguments:\n  ctx: The run.\n    city: A town,\n    or a port.\n days: How many.",
    "inline": "Args: city: A town,\n    or a port.\n    days: How many.",
    "no heading": "ctx: The run.\ncity: A town,\n  or a port.\ndays -- How many.",
    "markdown": "## Parameters\n\n- `ctx`: The run.\n- **city** (str): A town,\n  or a port.\n"
    "- days - How many.",
    "numpy": "Parameters\n----------\nctx : Context\n    The run.\ncity : str, optional\n"
    "    A town,\n    or a port.\n\ndays\n    How many.",
    "sphinx": ":param ctx: The run.\n:type ctx: Context\n:param str city: A town,\n"
    "    or a port.\n:param days: How many.\n:type days: int",
    "epydoc": "@param ctx: The run.\n@param city: A town,\n    or a port.\n@param days: How many.",
}
ENDINGS = [
    "Never guess.",
    "Returns:\n    city: Its name.\n\nExample:\n    >>> tool('Oslo')",
    "Returns\n-------\ndays : int\n    Those with rain.",
    ":returns: Degrees.\n:raises KeyError: No such town.",
]


@pytest.mark.parametrize("style", STYLES)
def test_entries_go_to_their_parameters_and_all_else_to_the_description(style):
    for ending in ENDINGS:
        assert read(f"\nForecast.\n\n{STYLES[style]}\n\n{ending}") == (
            f"Forecast.\n\n{ending}",
            {"city": "A town,\nor a port.", "days": "How many."},
        )


@pytest.mark.parametrize(
    ("docstring", "description", "city"),
    [
        ("Args:\n    city: A town.\n    other: Gone.", "Args:\n    other: Gone.", "A town."),
        (":param ctx: The run.\nNever guess.", "Never guess.", None),
        ("Args:\n  city: Keys:\n    days: Inner.\n  days: Outer.", "", "Keys:\ndays: Inner."),
        ("Parameters\n---\ncity : {'a', 'b'}\n    A town.", "", "A town. ({'a', 'b'})"),
        (":param ctx: The run\n:param days how many", ":param days how many", None),
        ("Args:\n  days: N.\n  Returns:\n    city: Found.", "Returns:\n    city: Found.", None),
        ("Args:\n    city: One.\n\n        Two.", "", "One.\n\nTwo."),
    ],
)
def test_odd_docstrings_lose_nothing(docstring, description, city):
    text, entries = read(f"\n{docstring}")
    assert (text, entries["city"]) == (description, city)


def test_a_parameter_gets_each_text_that_was_written_for_it():
    class Options(TypedDict):
        f: NotRequired[Annotated[int, "F."]]

    def tool(
        a: Annotated[str, "A."],
        b: Annotated[str, Doc("B.")] | None,
        c: Annotated[str, Field(description="C.")],
        d: list[Annotated[str, "D."]],
        e: Annotated[str, "E too."] = Field("", description="E."),
        **options: Unpack[Options],
    ):
        """:param c: C too."""

    assert texts_of(describe(tool)) == {
        "a": "A.",
        "b": "B.",
        "c": "C.\n\nC too.",
        "d": "D.",
        "e": "E.\n\nE too.",
        "f": "F.",
    }


def search(db, words: "Annotated[str, 'Short.']"):
    """Search.

    Args:
        db: The pool.
        words: What for.
    """


class Searcher:
    """Search."""

    def __call__(self, words: Annotated[str, "Short."]):
        """:param words: What for."""

    def method(self, words: Annotated[str, "Short."]):
        """Search.

        :param self: The searcher.
        :param words: What for.
        """


@pytest.mark.parametrize(
    "tool",
    [
        partial(search, None),
        partial(wraps(search)(lambda *args, **kwargs: None), None),
        Searcher(),
        Searcher().method,
    ],
)
def test_any_callable_is_described(tool):
    spec = as_tool_spec(tool)
    assert (spec.description, texts_of(spec)) == ("Search.", {"words": "Short.\n\nWhat for."})


def test_a_dict_may_spell_its_schema_as_mcp_does():
    schema = {"type": "object", "properties": {"a": {}}}
    assert as_tool_spec({"name": "t", "inputSchema": schema}).parameters == schema


class Speed(Enum):
    """<0>"""

    FAST = "fast"
    """<1>"""


@dataclass
class Place:
    """<2>"""

    town: Annotated[str, "<3>"]
    """<4>"""


class Sized(TypedDict):
    kilos: int
    """<5>"""


class Parcel(Sized):
    """<6>"""

    label: Annotated[str, Doc("<7>")]


class Tags(RootModel[Annotated[list[str], "<8>"]]):
    pass


class Point(NamedTuple):
    """<14>"""

    north: Annotated[float, "<15>"]
    """<16>"""


class Boxed(BaseModel, Generic[T]):
    """<17>"""

    content: T


class Addressed(BaseModel):
    to: Place = Field(alias="To", description="<9>")
    """<10>"""


class Shipment(Addressed):
    """<11>"""

    speed: Annotated[Speed, "<12>"]
    parcels: list[Parcel]
    tags: Tags
    at: Boxed[Point]


def ship(shipment: Annotated[Shipment, "<13>"]): ...


@pytest.mark.parametrize("model", ["gpt-5", "qwen", "gemini"])
def test_the_docstrings_of_types_reach_the_model(model):
    kinds = [Annotated[Shipment, "<13>"], Annotated[list[Shipment], "<13>"]]
    outputs = [format_fields(Output(kind).schema, None, model) for kind in kinds]
    for sent in (function_fields(describe(ship), None, model), *outputs):
        assert [n for n in range(18) if f"<{n}>" not in json.dumps(sent)] == []
