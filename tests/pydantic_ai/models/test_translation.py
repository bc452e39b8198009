"""Responses and attachments pass through our transcript unchanged."""

import json
from dataclasses import replace

import pytest
from pydantic_ai.messages import (
    BinaryContent,
    BinaryImage,
    DocumentUrl,
    FilePart,
    ImageUrl,
    ModelResponse,
    NativeToolCallPart,
    NativeToolReturnPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
)

from stepwell.agents import Identity, Message, Native
from stepwell.agents.context_window.window import unsigned
from stepwell.pydantic_ai.models.history import attachment_of, content_of
from stepwell.pydantic_ai.models.replies import reply_of, response_of

GEMINI = Identity("gcp.gemini", "gemini-3-pro")
PNG = b"\x89PNG\xff\xfe\xfb"
SIGNED = {"provider_name": "google", "provider_details": {"thought_signature": "c2ln"}}
ORDINARY = [
    [],
    [TextPart("said once")],
    [TextPart("said once"), ToolCallPart("a", {"x": "given once"}, "1")],
    [ToolCallPart("a", '{"x":  1}', "1"), ToolCallPart("b", "{", "2"), ToolCallPart("c", "", "3")],
]
OTHERS = [
    [TextPart("")],
    [ToolCallPart("a", None, "1"), ToolCallPart("a", "null", "1"), ToolCallPart("", {"x": 1}, "")],
    [
        ThinkingPart("hm", signature="sig", provider_name="google"),
        TextPart("said once", id="m1"),
        NativeToolCallPart("web_search", {"q": "x"}, "n1", provider_name="google"),
        NativeToolReturnPart("web_search", [{"title": "x"}], "n1", provider_name="google"),
        ToolCallPart("a", {"x": "given once"}, "1", **SIGNED),
        TextPart(" 🙂 more"),
        FilePart(BinaryImage(PNG, media_type="image/png")),
    ],
]


def stored(parts, identity=GEMINI):
    response = ModelResponse(parts, model_name="gemini-3-pro-001", provider_name="google")
    return Message.from_json(json.loads(json.dumps(reply_of(response, identity).message.to_json())))


@pytest.mark.parametrize("parts", ORDINARY + OTHERS)
def test_a_response_comes_back_exactly_and_is_stored_once(parts):
    message = stored(parts)
    assert response_of(message).parts == parts
    assert (message.native is None) == (parts in ORDINARY)
    text = json.dumps(message.to_json())
    assert text.count("said once") <= 1
    assert text.count("given once") <= 1


def test_native_parts_go_only_to_the_model_that_made_them():
    message = stored(OTHERS[-1])
    own = response_of(message, GEMINI)
    assert (own.parts, own.provider_name) == (OTHERS[-1], "google")
    plain = [TextPart("said once 🙂 more"), ToolCallPart("a", {"x": "given once"}, "1")]
    for other in (
        replace(GEMINI, name="gemini-2.5-pro"),
        replace(GEMINI, provider="gcp.vertex_ai"),
        replace(GEMINI, server={"server.address": "gateway"}),
    ):
        assert response_of(message, other).parts == plain
    built_in = replace(message, native=Native("anthropic@host", "claude", {"items": []}))
    assert response_of(built_in).parts == plain
    assert response_of(replace(message, text="edited"), GEMINI).parts[0] == TextPart("edited")


def test_only_claudes_signatures_are_dropped_when_the_history_changes():
    claude = Identity("aws.bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0")
    assert unsigned(stored(OTHERS[-1], claude)).native is None
    assert unsigned(stored(OTHERS[-1])).native is not None


def test_an_attachment_holds_only_what_comes_back_the_same():
    for content in (
        BinaryImage(PNG, media_type="image/png"),
        BinaryContent(b"%PDF-", media_type="application/pdf", identifier="a.pdf"),
        ImageUrl("https://example.com/a.png"),
    ):
        back = content_of(attachment_of(content))
        assert (back, back.identifier) == (content, content.identifier)
    for content in (
        "text",
        BinaryContent(b"", media_type="image/png"),
        BinaryImage(PNG, media_type="image/png", vendor_metadata={"detail": "low"}),
        ImageUrl("https://example.com/a.png", force_download=True),
        DocumentUrl("gs://bucket/a.pdf"),
        DocumentUrl("https://example.com/unknown"),
    ):
        assert attachment_of(content) is None
