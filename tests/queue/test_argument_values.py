"""A worker gets what pydantic's `validate_call` would give it, or the call is refused by name."""

import copy
import dataclasses
import enum
import json
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Unpack
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    PrivateAttr,
    RootModel,
    SecretStr,
    StringConstraints,
    ValidationError,
    computed_field,
    create_model,
    field_serializer,
    model_validator,
    validate_call,
)
from typing_extensions import TypedDict

from stepwell import InvalidInput
from stepwell.queue.jobs.arguments import Arguments

PARIS = ZoneInfo("Europe/Paris")
Cents = Annotated[int, AfterValidator(lambda amount: amount * 100)]


class Colour(enum.StrEnum):
    RED = "red"


class Changes(BaseModel):
    nickname: str | None = None
    active: bool = True
    tags: list[str] = Field(default_factory=list)


class AdminChanges(Changes):
    level: int = 0


class Event(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
    id: UUID = Field(default_factory=uuid4)
    changes: Changes = Changes()
    due: date | None = Field(None, alias="dueOn")

    @computed_field
    def short_id(self) -> str:
        return self.id.hex[:4]


class Payment(BaseModel):
    amount: Cents


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Left(BaseModel):
    left: int = 0


class Right(BaseModel):
    right: int = 0


class Guarded(BaseModel):
    token: str = Field("", exclude=True)
    _visits: int = PrivateAttr(0)


class Rounded(BaseModel):
    value: float

    @field_serializer("value")
    def round_it(self, value):
        return round(value)


class OneOf(BaseModel):
    a: int = None
    b: int = None

    @model_validator(mode="after")
    def has_one(self):
        assert len(self.model_fields_set) == 1
        return self


class Labels(BaseModel):
    model_config = ConfigDict(extra="allow")
    names: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Visit:
    at: datetime
    changes: Changes


class Point(NamedTuple):
    x: int
    at: datetime


class Spare(TypedDict):
    on: date


def visited():
    guarded = Guarded()
    guarded._visits = 1
    return guarded


def tagged_in_place():
    changes = Changes()
    changes.tags.append("new")
    return changes


def seen(value):
    """All that a worker can observe of a value, in a form that `==` compares strictly."""
    if isinstance(value, BaseModel):
        inside = (dict(value), value.model_fields_set, value.__pydantic_private__)
    elif dataclasses.is_dataclass(value):
        inside = vars(value)
    elif isinstance(value, dict):
        return type(value), sorted((repr(seen(k)), seen(v)) for k, v in value.items())
    elif isinstance(value, set | frozenset):
        return type(value), sorted(repr(seen(each)) for each in value)
    elif isinstance(value, datetime):
        zone = value.tzinfo if isinstance(value.tzinfo, ZoneInfo) else None
        return datetime, value.isoformat(), zone
    elif isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return type(value), [seen(each) for each in value]
    else:
        return type(value), value
    return type(value), seen(inside)


def taking(hint):
    def work(value): ...

    work.__annotations__ = {} if hint is None else {"value": hint}
    return work


def directly(function, **arguments):
    def receive(*args, **kwargs):
        return kwargs

    receive.__wrapped__, receive.__annotations__ = function, function.__annotations__
    return validate_call(receive)(**arguments)


def stored(function, **arguments):
    schema = Arguments(function)
    return schema.decode(schema.encode((), arguments))


ARRIVING = [
    (Changes, Changes(nickname="kit")),
    (Changes, Changes(nickname=None, active=True)),
    (Changes, {"active": "false"}),
    (Changes, tagged_in_place()),
    (Event, Event(changes=Changes(active=False), dueOn=date(2030, 1, 2))),
    (dict[int, list[Event]], {7: [Event(), Event(id=uuid4())]}),
    (RootModel[list[Event]], RootModel[list[Event]]([Event()])),
    (Cents, 5),
    (list[Cents], (5, "6")),
    (Payment, {"amount": 5}),
    (Annotated[list[str], BeforeValidator(lambda text: text.split(","))], "a,b"),
    (Annotated[str, StringConstraints(pattern="^[A-Z]+$", to_lower=True)], "ABC"),
    (Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
    (Left | Right, Right()),
    (OneOf, OneOf(b=1)),
    (Guarded, Guarded()),
    (Labels, Labels(names={"b", "a"}, more=[1])),
    (Base64Bytes, b"aGk="),
    (Json[list[int]], "[1]"),
    (Iterable[Cents], [1, 2]),
    (datetime, datetime(2030, 7, 1, tzinfo=PARIS)),
    (datetime, datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=PARIS)),
    (datetime, datetime(2030, 3, 31, 2, 30, tzinfo=PARIS)),
    (tuple[Visit, ...], (Visit(datetime(2030, 7, 1, tzinfo=PARIS), Changes(active=False)),)),
    (Point, Point(1, datetime(2030, 7, 1, tzinfo=PARIS))),
    (Decimal, Decimal("1.10")),
    (None, {"$notes": {"unset": ["a"]}, "b": [1.0, None]}),
]
REFUSED = [
    *[
        (hint, value)
        for hint in (None, dict[str, Any])
        for inner in ((1,), {1}, date(2030, 1, 2), b"x", Decimal(1), {1: 2}, Colour.RED, Changes())
        for value in [{"inner": inner}]
    ],
    (Any, iter([1])),
    (Any, UUID(int=1)),
    (str, "\ud83d\ude00"),
    (Sequence[int], (1, 2)),
    (time, time(9, tzinfo=ZoneInfo("Europe/Paris"))),
    (Changes, AdminChanges(level=3)),
    (Payment, Payment(amount=5)),
    (Guarded, Guarded(token="hunter2")),
    (Guarded, visited()),
    (Rounded, Rounded(value=1.5)),
    (SecretStr, "hunter2"),
    (str | date, date(2030, 1, 2)),
]


@pytest.mark.parametrize(("hint", "value"), ARRIVING)
def test_a_value_arrives_as_in_a_direct_call(hint, value):
    work = taking(hint)
    assert seen(stored(work, value=value)) == seen(directly(work, value=value))


@pytest.mark.parametrize(("hint", "value"), REFUSED)
def test_a_value_that_would_change_is_refused_by_name_and_not_shown(hint, value):
    def work(before: Cents, value, after: str): ...

    work.__annotations__ |= taking(hint).__annotations__
    with pytest.raises(InvalidInput, match=r'^work: argument "value" cannot be stored') as refusal:
        stored(work, before=1, value=value, after="")
    assert "hunter2" not in str(refusal.value)


def test_a_librarys_subclass_of_a_plain_value_arrives_as_the_annotated_type():
    class DriverId(UUID): ...

    assert seen(stored(taking(UUID), value=DriverId(int=1))) == seen({"value": UUID(int=1)})


def test_a_whole_number_in_a_dataclass_arrives_as_the_annotated_float():
    @dataclasses.dataclass
    class Account:
        credit: float = 0

    assert stored(taking(Account), value=Account()) == {"value": Account(0.0)}
    with pytest.raises(InvalidInput, match="cannot be stored"):
        stored(taking(Account), value=Account(2**53 + 1))


def test_a_generator_is_read_once_and_its_items_are_checked():
    work = taking(Iterable[int])
    assert list(stored(work, value=(str(n) for n in range(3)))["value"]) == [0, 1, 2]
    with pytest.raises(InvalidInput, match=r"value\.1: .*integer"):
        stored(work, value=iter([1, "x"]))


def test_spare_keywords_get_their_annotation():
    def each(first: int, **rest: Cents): ...
    def unpacked(**rest: Unpack[Spare]): ...

    assert stored(each, first=1, more=5) == {"first": 1, "more": 500}
    assert stored(unpacked, on="2030-01-02") == {"on": date(2030, 1, 2)}
    with pytest.raises(InvalidInput, match=r"more: .*integer"):
        stored(each, first=1, more="x")


def test_a_parameters_default_is_not_validated_and_its_alias_works():
    five = Field(5)

    def work(amount: Cents = five, size: int = Field(None), to: str = Field(alias="To")): ...

    assert stored(work, To="ann") == {"amount": 5, "size": None, "to": "ann"}


def test_json_input_is_validated_once():
    arguments = Arguments(taking(Cents))
    assert arguments.decode(arguments.write_json('{"value": 5}')[0]) == {"value": 500}


def test_other_readers_see_only_the_arguments(sql):
    event = Event()
    text = Arguments(taking(Event)).encode((event,), {})
    plain = {"value": {"id": str(event.id)}}
    assert json.loads(text) == sql.value("select comparable(%s::json)", text) == plain
    as_older_nodes_read = create_model("Call", value=Event, __config__=ConfigDict(extra="forbid"))
    assert as_older_nodes_read.model_validate_json(text).value == event


def test_equal_values_have_one_text_for_keys():
    def key_text(hint, value):
        text, common = Arguments(taking(hint)).write((value,), {})
        return common or text

    whole = '{"value":{"nickname":null,"active":true,"tags":[]}}'
    assert key_text(Changes, Changes()) == key_text(Changes, {"active": 1}) == whole
    assert key_text(Cents, "5") == key_text(Cents, 5) == '{"value":500}'
    names = list("abcdefgh")
    assert json.loads(key_text(Labels, Labels(names=names))) == {"value": {"names": names}}


@pytest.mark.parametrize("notes", [7, {"in": 7}, {"in": {"value": {"zone": "/", "fold": 0}}}])
def test_notes_that_fit_nothing_are_ignored(notes):
    text = f'{{"value":{{"$notes":{json.dumps(notes)}}},"value":"2030-01-02T00:00:00Z"}}'
    assert Arguments(taking(datetime)).decode(text) == {"value": datetime(2030, 1, 2, tzinfo=UTC)}


def models(kind, **fields):
    return st.fixed_dictionaries({}, optional=fields).map(lambda given: kind(**given))


moments = st.datetimes(datetime(1800, 1, 1), timezones=st.sampled_from([None, UTC, PARIS]))
changes = models(Changes, nickname=st.none() | st.text(max_size=2), active=st.booleans())
LEAVES = [
    (int, st.integers() | st.booleans() | st.just("7")),
    (float, st.floats() | st.integers(-9, 9)),
    (str, st.text(max_size=3) | st.sampled_from(["2030-01-02", "7", Colour.RED])),
    (bytes, st.binary(max_size=2)),
    (Decimal, st.decimals(places=2)),
    (Colour, st.just(Colour.RED)),
    (date, st.dates()),
    (time, st.times()),
    (datetime, moments),
    (timedelta, st.timedeltas()),
    (Cents, st.integers(0, 9)),
    (Changes, changes | models(AdminChanges, level=st.integers())),
    (Event, models(Event, id=st.uuids(), changes=changes, dueOn=st.dates())),
    (Payment, st.sampled_from([Payment(amount=0), Payment(amount=5), {"amount": 5}])),
    (Guarded, models(Guarded, token=st.text(max_size=1)) | st.builds(visited)),
    (Rounded, st.builds(Rounded, value=st.sampled_from([1.0, 1.5]))),
    (Visit, st.builds(Visit, moments, changes)),
    (Left, models(Left, left=st.integers())),
    (Right, models(Right, right=st.integers())),
]


def nested(one, other):
    (hint, values), (other_hint, others) = one, other
    lists = st.lists(values, max_size=2)
    keyed = st.dictionaries(st.integers(0, 9), values, max_size=2)
    return st.sampled_from(
        [
            (Any, values),
            (hint | other_hint, values | others),
            (hint | None, values | st.none()),
            (list[hint], lists | lists.map(tuple)),
            (Sequence[hint], lists | lists.map(tuple)),
            (deque[hint], lists),
            (tuple[hint, other_hint], st.tuples(values, others)),
            (dict[int, hint], keyed | keyed.map(OrderedDict)),
            (dict, keyed),
        ]
    )


annotated = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.tuples(inner, inner).flatmap(lambda pair: nested(*pair)),
    max_leaves=3,
)


@pytest.mark.parametrize("examples", [150, pytest.param(1500, marks=pytest.mark.slow)])
def test_any_value_of_any_annotation_arrives_the_same_or_is_refused(examples):
    arrived = []

    @settings(derandomize=True, database=None, deadline=None, max_examples=examples)
    @given(annotated.flatmap(lambda pair: st.tuples(st.just(pair[0]), pair[1])))
    def check(case):
        hint, value = case
        work = taking(hint)
        try:
            expected = directly(work, value=copy.deepcopy(value))
        except ValidationError:
            expected = None
        try:
            received = stored(work, value=value)
        except InvalidInput as refusal:
            received, cause = None, str(refusal)
        arrived.append(received is not None)
        if received is None:
            assert 'argument "value"' in cause or "wrong arguments: value" in cause
        else:
            assert seen(received) == seen(expected)

    check()
    assert sum(arrived) > 0.6 * len(arrived)
