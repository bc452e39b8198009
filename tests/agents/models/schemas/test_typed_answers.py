"""How an answer becomes a value of the output type, and how that is stored."""

from datetime import date
from itertools import count
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, Json, PlainSerializer

from stepwell import InvalidInput
from stepwell.agents.definition.output import Output
from stepwell.agents.errors import StepMisuse

Cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Note(BaseModel):
    text: str = "none"


GOOD = '{"text": "a ``` b </think> {}"}'


@pytest.mark.parametrize(
    "answer",
    [
        "%s",
        "```json%s```",
        "Here you are:\n\n```JSON\n%s\n```\nAnything else?",
        "Here you are: %s",
        "%s\n\nI hope that this helps.",
        'The form is {"text": "x"}, so:\n```\n%s\n```',
        '<think>\n{"text": "a draft"}\n</think>%s',
    ],
)
def test_words_around_the_json_are_ignored(answer):
    assert Output(Note).from_answer(answer % GOOD) == {"text": "a ``` b </think> {}"}


@pytest.mark.parametrize(
    "answer",
    [
        "I found nothing, so I would have to say {}",
        'Either:\n{"text": "a"}\nor:\n{"text": "b"}',
        '{"text": "a", "more":\n{"text": "b"}\n',
        '{"text": "a"}\nNo, wait:\n{"text": ',
        '[{"text": "a"}]',
    ],
)
def test_an_unclear_answer_is_refused(answer):
    with pytest.raises(InvalidInput):
        Output(Note).from_answer(answer)


class Order(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    total: Cents = Field(alias="Total")


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        (Cents, "2", 200),
        (Annotated[list[str], BeforeValidator(lambda text: text.split(","))], '"a,b"', ["a", "b"]),
        (Annotated[date, PlainSerializer(lambda d: f"{d:%B}")], '"2030-01-02"', date(2030, 1, 2)),
        (Json[list[int]], '"[1]"', [1]),
    ],
)
def test_the_value_is_validated_as_if_once(kind, given, expected):
    output = Output(kind)
    assert output.from_stored(output.from_answer(f'{{"value": {given}}}')) == expected


def test_a_default_is_made_once_and_a_parent_gets_the_validated_form():
    output = Output(Order)
    stored = output.from_answer('{"Total": 2}')
    assert output.from_stored(stored) == output.from_stored(stored)
    assert output.as_validated(stored) == {"id": stored["id"], "total": 200}


def test_a_value_that_validation_leaves_alone_is_stored_as_validated():
    output = Output(Annotated[str, AfterValidator(str.upper)] | None)
    assert output.from_answer('{"value": "a"}') == "A"


def test_a_step_gives_a_dict_for_a_type_that_validation_changes():
    output = Output(Order)
    assert output.from_stored(output.from_value({"Total": 2})).total == 200
    with pytest.raises(InvalidInput, match="validating this Order again would change it"):
        output.from_value(Order(Total=2))


def test_a_type_that_refuses_what_it_took_is_at_fault():
    calls = count()

    def once(value):
        assert not next(calls)
        return value

    with pytest.raises(StepMisuse, match="does not read back"):
        Output(Annotated[int, AfterValidator(once)]).from_answer('{"value": 1}')
