"""Settings, schemas and files on the wire. Models of a vendor's host are never called."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from stepwell.agents.models import (
    Anthropic,
    Attachment,
    Message,
    ModelError,
    OpenAIChat,
    OpenAIResponses,
    Request,
    ToolSpec,
    resolve_model,
)
from stepwell.errors import ConfigError, InvalidInput
from tests.agents.models.canned import EXCHANGES, FORMATS, HELLO

MARK = {"type": "ephemeral"}


def body(kind, request=None, messages=HELLO, name="m", **settings):
    return kind(name, base_url="http://localhost/v1", **settings).body(
        messages, request or Request()
    )


@pytest.mark.parametrize(
    ("kind", "settings", "sent"),
    [
        (
            OpenAIChat,
            {"top_p": 0.5, "seed": 0, "stop": "END", "presence_penalty": 1, "effort": "low"},
            {"top_p": 0.5, "seed": 0, "stop": ["END"], "presence_penalty": 1}
            | {"reasoning_effort": "low"},
        ),
        (
            OpenAIResponses,
            {"temperature": 0, "max_tokens": 99, "effort": "low"},
            {"temperature": 0, "max_output_tokens": 99, "reasoning": {"effort": "low"}}
            | {"store": False, "include": ["reasoning.encrypted_content"]},
        ),
        (OpenAIResponses, {"name": "gpt-4.1"}, {"store": False}),
        (Anthropic, {}, {"max_tokens": 8192}),
        (
            Anthropic,
            {"top_k": 5, "stop": ["END"], "thinking": True, "effort": "low", "max_tokens": 99},
            {"top_k": 5, "stop_sequences": ["END"], "thinking": {"type": "adaptive"}}
            | {"output_config": {"effort": "low"}, "max_tokens": 99},
        ),
        (
            Anthropic,
            {"thinking": 2000},
            {"max_tokens": 10192, "thinking": {"type": "enabled", "budget_tokens": 2000}},
        ),
    ],
)
def test_each_setting_has_the_formats_name_and_no_other_is_sent(kind, settings, sent):
    fields = body(kind, **settings)
    assert {k: v for k, v in fields.items() if k not in ("model", "messages", "input")} == sent


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Anthropic, {"seed": 1}),
        (Anthropic, {"thinking": 10}),
        (Anthropic, {"thinking": 2000, "max_tokens": 2000}),
        (Anthropic, {"cache": "2h"}),
        (OpenAIResponses, {"stop": ["END"]}),
        (OpenAIChat, {"temperature": float("nan")}),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(kind, settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        kind("m", **settings)


@pytest.mark.parametrize("limit", [100, 1500, 3000, 5000])
def test_a_lower_limit_leaves_room_beside_the_thinking(limit):
    sent = body(Anthropic, Request(max_tokens=limit), thinking=4000)
    assert EXCHANGES["anthropic"](sent).read()[1].max_tokens == limit
    assert ("thinking" in sent) == (limit > 2048)


def test_the_cache_is_marked_after_the_instructions_and_the_last_two_requests():
    messages = [*HELLO, Message.assistant("a")] * 3 + HELLO
    sent = body(Anthropic, Request("Be brief.", [ToolSpec("a")]), messages, cache=True)
    assert sent["system"] == [{"type": "text", "text": "Be brief.", "cache_control": MARK}]
    marks = [turn["content"][-1].get("cache_control") for turn in sent["messages"]]
    assert marks == [None, None, None, None, MARK, None, MARK]
    sent = body(Anthropic, Request(tools=[ToolSpec("a")]), cache="1h")
    assert sent["tools"][0]["cache_control"] == MARK | {"ttl": "1h"}


class Line(BaseModel):
    count: Annotated[int, Field(gt=0)] = 1


class Order(BaseModel):
    first: Line = Field(description="Stands beside a reference.")
    lines: list[Line] | None = None


class Tally(BaseModel):
    counts: dict[str, int]


class Tree(BaseModel):
    children: list["Tree"]


class Forest(BaseModel):
    trees: list[Tree]


@pytest.mark.parametrize("format", FORMATS)
def test_a_schema_is_rewritten_so_that_the_provider_can_enforce_it(format):
    sent = body(FORMATS[format], Request(output_schema=Order.model_json_schema()))
    schema = EXCHANGES[format](sent).read()[1].output_schema
    assert format == "anthropic" or "'strict': True" in str(sent)
    reference = {"$ref": "#/$defs/Line"}
    first = reference if format == "anthropic" else {"anyOf": [reference]}
    assert schema["properties"]["first"] == first | {"description": "Stands beside a reference."}
    assert schema["$defs"]["Line"]["properties"]["count"] == {
        "type": "integer",
        "title": "Count",
        "description": '{"default": 1, "exclusiveMinimum": 0}',
    }


def test_a_schema_that_cannot_be_enforced_is_still_asked_for():
    schema = Tally.model_json_schema()
    sent = body(OpenAIResponses, Request(output_schema=schema))["text"]["format"]
    schema["properties"]["counts"]["properties"] = {}
    assert (sent["schema"], sent["strict"]) == (schema, False)
    for kind in (Tally, Forest):
        sent = body(Anthropic, Request("Count.", output_schema=kind.model_json_schema()))
        assert "output_config" not in sent
        assert sent["system"].startswith("Count.")
        assert kind.__name__ in sent["system"]


def test_a_text_file_is_sent_as_text(tmp_path):
    (tmp_path / "a.csv").write_text("a,b")
    asked = Message.user("Sum it.", [Attachment.from_path(tmp_path / "a.csv")])
    sent = body(OpenAIChat, messages=[asked])["messages"][0]["content"]
    assert sent == 'Sum it.\n\n<file name="a.csv">\na,b\n</file>'


def test_a_file_that_the_format_lacks_fails_its_own_turn_and_no_later_one():
    asked = Message.user("Listen.", [Attachment.from_bytes(b"RIFF", "audio/wav")])
    with pytest.raises(ModelError, match="audio/wav") as raised:
        body(Anthropic, messages=[asked])
    assert (raised.value.retryable, raised.value.sent) == (False, False)
    assert "cannot be shown" in str(body(Anthropic, messages=[asked, *HELLO]))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Attachment.from_bytes(b"", "image/png"),
        lambda: Attachment.from_bytes(b"x", "png"),
        lambda: Attachment.from_url("file:///a.png"),
        lambda: Attachment.from_url("https://example.org/a"),
    ],
)
def test_an_unusable_attachment_is_refused(make):
    with pytest.raises(InvalidInput):
        make()


@pytest.mark.parametrize(
    ("spec", "made"),
    [
        ("anthropic:m", "Anthropic('m' at api.anthropic.com)"),
        ("openai-responses:ft:m", "OpenAIResponses('ft:m' at api.openai.com)"),
        ("groq:m", "OpenAIChat('m' at api.groq.com)"),
    ],
)
def test_a_string_names_a_format_and_a_host(spec, made):
    model = resolve_model(spec)
    assert (repr(model), model.stream) == (made, True)
