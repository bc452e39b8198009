"""The defaults suit OpenAI's models on any host, and the scripted server knows their rules."""

import pytest

from stepwell.agents.models import (
    Attachment,
    Message,
    ModelError,
    OpenAIChat,
    OpenAIResponses,
    Request,
    ToolCall,
    ToolSpec,
)
from stepwell.testing import ScriptedServer
from tests.agents.models.canned import HELLO, document, whole

WITH_TOOL = Request("Be brief.", [ToolSpec("lookup", "Find it.", {"type": "object"})])
OLD_LIMIT = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."

each_format = pytest.mark.parametrize("kind", [OpenAIChat, OpenAIResponses])


def refusal(message):
    return document({"error": {"message": message}}, 400)


@pytest.fixture(scope="module")
def strict():
    def script(messages, request):
        return repr((request.instructions, [len(m.attachments) for m in messages]))

    with ScriptedServer(script) as server:
        yield server


@pytest.mark.parametrize(
    ("name", "host", "field"),
    [
        ("gpt-5.5", "localhost", "max_completion_tokens"),
        ("azure/o3-mini", "localhost", "max_completion_tokens"),
        ("openai/gpt-6-sol", "openrouter.ai", "max_tokens"),
        ("gpt-oss:20b", "localhost", "max_tokens"),
    ],
)
def test_the_output_limit_has_the_name_that_the_model_knows(name, host, field):
    body = OpenAIChat(name, base_url=f"https://{host}/v1", max_tokens=9).body(HELLO, Request())
    assert [key for key in body if "max" in key] == [field]


@pytest.mark.parametrize(
    ("name", "said", "field"),
    [
        ("prod", OLD_LIMIT, "max_tokens"),
        ("o3", "Unrecognized request argument: max_completion_tokens", "max_completion_tokens"),
        ("m", "stream_options: Extra inputs are not permitted", "stream_options"),
    ],
)
async def test_a_field_that_is_refused_is_replaced_from_then_on(server, name, said, field):
    server.answers = [refusal(said), whole(content="{}")]
    model = server.model(name, max_tokens=99, stream=True)
    for _ in range(2):
        assert (await model.complete(HELLO)).text == "{}"
    assert [field in body for body in server.bodies] == [True, False, False]
    assert 99 in server.bodies[-1].values()


async def test_a_deployment_that_cannot_reason_is_not_asked_for_reasoning(server):
    said = {"type": "message", "content": "hi"}
    server.kind = OpenAIResponses
    refused = refusal("Encrypted content is not supported with this model.")
    assert (await server.reply_to(refused, document({"output": [said]}))).text == "hi"
    assert ["include" in body for body in server.bodies] == [True, False]


@pytest.mark.parametrize(("said", "sent"), [(OLD_LIMIT, 3), ("max_tokens is not supported", 1)])
async def test_nothing_is_learned_without_an_answer(server, said, sent):
    server.answers, model = [refusal(said)], server.model(max_tokens=9)
    with pytest.raises(ModelError, match="max_tokens"):
        await model.complete(HELLO)
    assert len(server.bodies) <= sent
    assert model.body(HELLO, Request())["max_tokens"] == 9


@pytest.mark.parametrize("name", ["gpt-4.1", "o3", "gpt-5.4", "gpt-5.6-sol", "gpt-6.3-astra"])
async def test_the_defaults_are_accepted(strict, name):
    refused = len(strict.refusals)
    model = OpenAIResponses(name, base_url=strict.base_url, max_tokens=5)
    assert (await model.complete(HELLO, WITH_TOOL)).text == "('Be brief.', [0])"
    await OpenAIChat(name, base_url=strict.base_url, max_tokens=5).complete(HELLO)
    assert len(strict.refusals) == refused


@pytest.mark.parametrize(
    ("kind", "name", "settings", "why"),
    [
        (OpenAIChat, "gpt-6-sol", {}, "use /v1/responses"),
        (OpenAIChat, "gpt-5.4", {"effort": "low"}, "use /v1/responses"),
        (OpenAIChat, "gpt-5.5", {"extra": {"max_tokens": 99}}, "max_completion_tokens"),
        (OpenAIResponses, "gpt-6-sol", {"temperature": 0}, "temperature"),
        (OpenAIResponses, "gpt-6-sol", {"extra": {"max_output_tokens": 5}}, "at least 16"),
    ],
)
async def test_the_scripted_server_refuses_what_openai_would(strict, kind, name, settings, why):
    with pytest.raises(ModelError, match=why):
        await kind(name, base_url=strict.base_url, **settings).complete(HELLO, WITH_TOOL)
    await kind("scripted", base_url=strict.base_url, **settings).complete(HELLO, WITH_TOOL)


def test_instructions_go_where_the_model_caches_them():
    older, newer = (OpenAIResponses(n).body(HELLO, WITH_TOOL) for n in ("gpt-6-sol", "gpt-6.2-sol"))
    assert (older["instructions"], "instructions" in newer) == ("Be brief.", False)
    assert newer["input"][0] == {"role": "developer", "content": "Be brief."}


def results_with(image, order):
    calls = [ToolCall("lookup", {}, f"call_{n}") for n in range(3)]
    results = [Message.tool(calls[n], "", attachments=[image] * n) for n in order]
    return [*HELLO, Message.assistant("", calls), *results]


@each_format
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
async def test_each_result_brings_its_own_images(strict, kind, order):
    messages = results_with(Attachment.from_bytes(b"\x89PNG", "image/png"), order)
    reply = await kind("m", base_url=strict.base_url).complete(messages)
    assert reply.text == repr((None, [0, 0, *order]))


@each_format
def test_a_results_image_that_the_host_cannot_read_becomes_a_remark(kind):
    messages = results_with(Attachment.from_bytes(b"II*\0", "image/tiff"), (0, 1, 2))
    sent = str(kind("m").body(messages, Request()))
    assert ("cannot be shown" in sent, "base64" in sent) == (True, False)
