import json
import pickle

import pytest
from pydantic import TypeAdapter

from stepwell.agents.models import (
    Message,
    ModelError,
    Native,
    OpenAIChat,
    Reply,
    Request,
    ToolCall,
    ToolSpec,
    Usage,
    resolve_model,
)
from stepwell.agents.models.tool_spec import describe
from stepwell.errors import ConfigError, InvalidInput
from stepwell.queue.jobs.arguments import Arguments

CALL = ToolCall("lookup", {"order": [7, None]}, "c1", '{"order":[7,null]}')
BROKEN = ToolCall("lookup", {}, "c2", '{"or', "not JSON")
TRANSCRIPT = [
    Message.user("hi \0 \ud800"),
    Message.note("be brief"),
    Message("assistant", "", [CALL, BROKEN], native=Native("p", "m", {"fields": {"a": "b"}})),
    Message.tool(CALL, "shipped"),
    Message.tool(BROKEN, "", is_error=True),
    Message.assistant("It has shipped."),
]


def test_messages_survive_storage_which_leaves_out_defaults():
    stored = json.loads(json.dumps([message.to_json() for message in TRANSCRIPT]))
    assert [Message.from_json(entry) for entry in stored] == TRANSCRIPT
    assert stored[-1] == {"role": "assistant", "text": "It has shipped."}


def test_messages_survive_pydantic():
    adapter = TypeAdapter(list[Message])
    dumped = adapter.dump_python(TRANSCRIPT, mode="json")
    assert adapter.validate_python(dumped) == TRANSCRIPT
    assert adapter.validate_json(json.dumps(dumped[1:])) == TRANSCRIPT[1:]


def test_messages_can_be_job_arguments():
    def turn(messages: list[Message]) -> None: ...

    arguments = Arguments(turn)
    for messages in (TRANSCRIPT, TRANSCRIPT[1:]):
        assert arguments.decode(arguments.encode([messages], {})) == {"messages": messages}


@pytest.mark.parametrize(
    "make",
    [
        lambda: Message.user(7),
        lambda: Message.note(None),
        lambda: Message.tool(CALL, {"a": 1}),
        lambda: Message("system", "x"),
        lambda: Message.assistant("x", ["lookup"]),
        lambda: ToolCall("lookup", "{}"),
        lambda: Reply(None),
        lambda: Reply(tool_calls=[{"name": "lookup"}]),
        lambda: Request(instructions=["x"]),
    ],
)
def test_values_of_the_wrong_type_are_refused(make):
    with pytest.raises(InvalidInput):
        make()


def test_empty_and_repeated_ids_are_replaced_once():
    reply = Reply(tool_calls=[ToolCall("a", {}), ToolCall("a", {}), CALL, CALL])
    ids = [call.id for call in reply.tool_calls]
    assert all(ids)
    assert len(set(ids)) == 4
    assert ids[2] == CALL.id
    assert [call.id for call in reply.message.tool_calls] == ids
    assert reply.message == reply.message


def test_a_sum_of_usage_is_unreported_if_any_part_is():
    assert Usage(1, 2, 1) + Usage(10, 20, 5) == Usage(11, 22, 6)
    assert Usage(1, 2) + Reply().usage == Usage(1, 2, reported=False)


def test_a_function_is_described_by_its_signature_and_docstring():
    def refund(context, order: str, cents: int = 0):
        """Refund an order.

        Money goes back to the card.

        Args:
            order: The order's number.
        """

    spec = describe(refund, skip=1)
    assert spec.name == "refund"
    assert spec.description == "Refund an order.\n\nMoney goes back to the card."
    assert spec.parameters["required"] == ["order"]
    assert spec.parameters["properties"]["order"]["description"] == "The order's number."
    assert spec.parameters["properties"]["cents"]["type"] == "integer"


def test_a_request_takes_tools_in_four_forms():
    def now(): ...

    flat = {"name": "t", "description": "d", "parameters": {"type": "object"}}
    tools = Request(tools=[ToolSpec(**flat), flat, {"type": "function", "function": flat}, now])
    assert tools.tools[:3] == (ToolSpec(**flat),) * 3
    assert (tools.tools[3].name, tools.tools[3].parameters["properties"]) == ("now", {})


@pytest.mark.parametrize("tool", [{"name": "a.b"}, {"name": "x" * 65}, {"name": "a\n"}, {}, "t"])
def test_a_tool_that_providers_would_refuse_is_refused_here(tool):
    with pytest.raises(ConfigError):
        Request(tools=[tool])


def test_a_model_error_keeps_its_fields_through_pickling():
    error = pickle.loads(pickle.dumps(ModelError("slow", retryable=True, retry_after=2)))
    assert (str(error), error.retry_after, error.rate_limited) == ("slow", 2, True)


def test_a_model_is_resolved_from_a_string():
    model = resolve_model("openai-chat:qwen3:8b")
    assert isinstance(model, OpenAIChat)
    assert model.name == "qwen3:8b"
    for spec in ("gpt-5", "openai:", "other:x"):
        with pytest.raises(ConfigError, match="openai:NAME"):
            resolve_model(spec)
