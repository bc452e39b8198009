"""Each form of output, plainly and through stepwell."""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, SecretStr, ValidationInfo, field_validator
from pydantic_ai import DeferredToolRequests, ModelRetry, RunContext
from pydantic_ai.output import (
    Choice,
    Choices,
    NativeOutput,
    PromptedOutput,
    Rubric,
    StructuredDict,
    TextOutput,
    ToolOutput,
)
from typing_extensions import TypedDict

from tests.pydantic_ai.agents.comparison import Cases, call

case = Cases()
LOOK = call("look", n=1)


class Cat(BaseModel):
    name: str


class Dog(BaseModel):
    name: str


class Login(BaseModel):
    password: SecretStr
    home: Path


@dataclass
class Stay:
    begins: datetime
    price: Decimal
    rooms: tuple[int, ...]


class Row(TypedDict):
    day: date


class Aliased(BaseModel):
    first_name: str = Field(alias="firstName")
    last_name: str = Field(validation_alias="surname", serialization_alias="lastName")


class Doubled(BaseModel):
    n: Annotated[int, AfterValidator(lambda n: n * 2)]


class Scaled(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def scale(cls, n, info: ValidationInfo):
        return n * info.context["factor"]


class Tree(BaseModel):
    parts: list[Scaled]
    home: Path
    below: "Tree | None" = None


class Colour(Enum):
    RED = "red"


def words(text: str) -> list[str]:
    return text.split()


async def adopt(ctx: RunContext, name: str) -> Cat:
    if name.islower():
        raise ModelRetry(f"use a capital, try {ctx.retry}")
    return Cat(name=name)


def double(n: int) -> Doubled:
    return Doubled(n=n)


def final(name="", /, **arguments):
    return call(f"final_result_{name}" if name else "final_result", **arguments)


def boxed(value):
    return final(response=value)


TOM, REX = Cat(name="Tom"), Dog(name="Rex")
STAY = Stay(datetime(2030, 1, 2, tzinfo=UTC), Decimal("9.50"), (1, 2))
NESTED = Tree(parts=[Scaled.model_construct(n=6)], home="/a")
AS_DOG = '{"result": {"kind": "Dog", "data": {"name": "Rex"}}}'
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
FORMS = {
    "model": (Cat, final(name="Tom"), TOM),
    "dataclass": (Stay, final(begins="2030-01-02T00:00:00Z", price="9.50", rooms=[1, 2]), STAY),
    "typed dict": (Row, final(day="2030-01-02"), {"day": date(2030, 1, 2)}),
    "int": (int, boxed("7"), 7),
    "float": (float, boxed(7), 7.0),
    "infinity": (float, boxed("inf"), float("inf")),
    "bool": (bool, boxed(False), False),
    "enum": (Colour, boxed("red"), Colour.RED),
    "literal": (Literal["yes", "no"], boxed("no"), "no"),
    "list": (list[Cat], boxed([{"name": "Tom"}]), [TOM]),
    "set": (set[int], boxed([2, 1]), {1, 2}),
    "empty text or none": (str | None, [], None),
    "none": ([Cat, None], [], None),
    "first of twins": ([Cat, Dog], final("Cat", name="Tom"), TOM),
    "second of twins": (Cat | Dog, final("Dog", name="Rex"), REX),
    "lists of twins": (
        [ToolOutput(list[Cat], name="cats"), ToolOutput(list[Dog], name="dogs")],
        call("dogs", response=[{"name": "Rex"}]),
        [REX],
    ),
    "text beside a model": ([Cat, str], '{"name": "Tom"}', '{"name": "Tom"}'),
    "date beside text": ([str, date], boxed("2030-01-02"), date(2030, 1, 2)),
    "text like a date": ([date, str], "2030-01-02", "2030-01-02"),
    "tool output": (ToolOutput(Cat, name="give"), call("give", name="Tom"), TOM),
    "text as a tool output": (ToolOutput(str), boxed("Hi"), "Hi"),
    "native": (NativeOutput(Cat), '{"name": "Tom"}', TOM),
    "native twins": (NativeOutput([Cat, Dog]), AS_DOG, REX),
    "prompted": (PromptedOutput(Cat), '```json\n{"name": "Tom"}\n```', TOM),
    "text function": (TextOutput(words), "a b", ["a", "b"]),
    "function": (adopt, final(name="Tom"), TOM),
    "structured dict": (StructuredDict(SCHEMA), final(n=1, more=[2]), {"n": 1, "more": [2]}),
    "choices": (Choices(["tea", "milk"]), boxed("milk"), "milk"),
    "choices with values": (
        Choices({"cat": Choice("A cat", value=TOM), "dog": Choice("A dog", value=REX)}),
        boxed("dog"),
        REX,
    ),
    "rubric": (Rubric(["bad", "good"]), boxed(1), 1),
    "aliases": (Aliased, final(firstName="A", surname="B"), Aliased(firstName="A", surname="B")),
    "validator that changes": (Doubled, final(n=2), Doubled(n=2)),
    "the same, in fences": (PromptedOutput(Doubled), '```json\n{"n": 2}\n```', Doubled(n=2)),
    "the same, in a list": (list[Doubled], boxed([{"n": 2}]), [Doubled(n=2)]),
    "the same, in a union": (
        NativeOutput([Cat, Doubled]),
        '{"result": {"kind": "Doubled", "data": {"n": 2}}}',
        Doubled(n=2),
    ),
    "the same, from a function": (double, final(n=2), Doubled(n=2)),
    "a secret": (
        PromptedOutput(Login),
        '```json\n{"password": "open", "home": "/ann"}\n```',
        Login(password="open", home="/ann"),
    ),
    "a dict like our own": (dict, boxed({"$type": "a", "$value": 1}), {"$type": "a", "$value": 1}),
    "deferred requests too": ([Cat, DeferredToolRequests], final(name="Tom"), TOM),
    "text with a NUL": (str, "a\0b", "a\0b"),
    "field with a NUL": (Cat, final(name="a\0b"), Cat(name="a\0b")),
}
for name, (kind, reply, output) in FORMS.items():
    case.add(name, lambda seen, kind=kind: seen.agent(output_type=kind), reply, gives=output)


@case(final(n=2), gives=Scaled.model_construct(n=20))
def validation_context(seen):
    return seen.agent(output_type=Scaled, validation_context={"factor": 10})


@case(final(parts=[{"n": 2}], home="/a"), gives=NESTED, context=3)
def validation_context_within(seen):
    return seen.agent(output_type=Tree, validation_context=lambda ctx: {"factor": ctx.deps})


@case(final(n=2), gives=Scaled.model_construct(n=6), context=3)
def validation_context_from_deps(seen):
    return seen.agent(output_type=Scaled, validation_context=lambda ctx: {"factor": ctx.deps})


@case(final(name="tom"), final(name="Tom"), gives=TOM, shows=["use a capital, try 0"])
def output_function_retries(seen):
    return seen.agent(output_type=adopt)


@case(final(name="tom"), fails="OutputRetriesExceeded", shows=["try 2"])
def output_tool_has_its_own_limit(seen):
    return seen.agent(output_type=ToolOutput(adopt, max_retries=3))


@case("Tom", final(), final(name="Tom"), gives=TOM, shows=["Field required"])
def text_and_then_invalid_arguments(seen):
    return seen.agent(output_type=Cat, retries={"output": 2})


@case("{", fails="OutputRetriesExceeded", shows=["Invalid JSON"])
def native_output_never_fits(seen):
    return seen.agent(output_type=NativeOutput(Cat), retries=2)


def validated(seen, check, **settings):
    agent = seen.agent(**settings)

    @agent.output_validator
    def validate(ctx: RunContext, output):
        seen.note((output, ctx.retry, ctx.max_retries))
        if output in ("no", Cat(name="no")):
            raise ModelRetry("think again")
        return check(output)

    return agent


@case("no", LOOK, "no", "yes", gives="YES", prompts=("Hi", "Again"), shows=["('yes', 2, 2)"])
def validator_retries_and_changes_text(seen):
    return validated(seen, str.upper, retries=2)


@case(final(name="no"), final(name="tom"), gives=TOM, shows=["think again"])
def validator_changes_a_model(seen):
    return validated(seen, lambda cat: Cat(name=cat.name.title()), output_type=Cat)


@case(final(n=2), gives=Doubled.model_construct(n=5))
def validator_changes_what_a_field_validator_changed(seen):
    return validated(seen, lambda it: it.model_copy(update={"n": it.n + 1}), output_type=Doubled)


class Thought(BaseModel):
    reply: str
    reasoning: str = Field(exclude=True)


@case(final(reply="card 4111", reasoning="why"), gives=Thought(reply="hidden", reasoning="why"))
def validator_changes_a_model_with_an_excluded_field(seen):
    return validated(
        seen, lambda it: it.model_copy(update={"reply": "hidden"}), output_type=Thought
    )


for strategy, looks in {"early": 0, "graceful": 1, "exhaustive": 1}.items():
    case.add(
        f"two outputs and a call, {strategy}",
        lambda seen, how=strategy: validated(seen, lambda x: x, output_type=Cat, end_strategy=how),
        [final(name="Tom"), LOOK, final(name="Kit")],
        prompts=("Hi", "Again"),
        in_order=strategy != "exhaustive",
        gives=TOM,
        shows=["looked at 1" if looks else "Tool not executed"],
    )
    case.add(
        f"text output and a call, {strategy}",
        lambda seen, how=strategy: validated(
            seen, lambda x: x, output_type=NativeOutput(Cat), end_strategy=how
        ),
        ['{"name": "no"}', LOOK],
        ['{"name": "Tom"}', LOOK],
        '{"name": "Kit"}',
        prompts=("Hi", "Again"),
        gives=Cat(name="Kit"),
        shows=["looked at 1" if looks else "Tool not executed"],
    )


@case(["Let me see.", LOOK], "Done.", shows=["looked at 1"])
def plain_text_does_not_end_early(seen):
    return seen.agent(end_strategy="early")


@case([call("pick", name=5)], [call("pick", name="Tom"), LOOK], gives=TOM, prompts=("Hi", "Again"))
def tool_submits_the_output(seen):
    async def pick(ctx: RunContext, name: str | int) -> str:
        await ctx.submit_output("final_result", {"name": name})
        return "picked"

    return seen.agent(output_type=Cat, tools=[pick])


async def test_outputs_are_those_of_a_plain_run(app):
    await case.compare(app)
