"""Refuses a reply that is no answer, so that it is asked for again and never acted on."""

from collections.abc import Sequence

from stepwell.agents.models.finish_reasons import Stop, stop_of
from stepwell.agents.models.message import Message
from stepwell.agents.models.model import ModelError
from stepwell.agents.models.reply import UNREPORTED, Reply, Usage
from stepwell.agents.models.request import Request

_MOST_TOKENS_OF_SILENCE = 32


class NoAnswer(ModelError):
    """A reply that arrived, and was billed, but cannot be used."""

    def __init__(
        self, message: str, usage: Usage = UNREPORTED, code: str | None = "no_answer"
    ) -> None:
        super().__init__(message, retryable=True, code=code)
        self._usage = usage


def check_stop(reply: Reply) -> None:
    """Raises ModelError if the reply contradicts its finish reason, or the reason is not known."""
    stop = stop_of(reply.finish)
    if stop is Stop.ENDED:
        return
    why = f'finish reason "{reply.finish!s:.80}"'
    if stop is Stop.FOR_CALLS and not reply.tool_calls:
        message = f"the reply holds no tool call, but has {why}"
        raise NoAnswer(message, reply.usage, "tool_use_failed")
    if stop is Stop.BROKEN_CALL:
        message = f"the model wrote a broken tool call: {why}"
        raise NoAnswer(message, reply.usage, "tool_use_failed")
    if stop is Stop.UNFINISHED:
        raise NoAnswer(f"the server gave up with {why}", reply.usage, reply.finish)
    if stop is Stop.UNKNOWN:
        message = f"the reply may not be whole: its {why} is not a known one"
        raise NoAnswer(message, reply.usage)
    if reply.tool_calls and (reply.truncated or reply.filtered):
        raise cut_call(reply.tool_calls[-1].name, reply.finish, reply.usage)


def check_answer(reply: Reply, messages: Sequence[Message], request: Request) -> None:
    """As `check_stop`, and raises ModelError too for a reply that is empty without a reason."""
    check_stop(reply)
    if reply.tool_calls or (reply.text and not reply.text.isspace()):
        return
    if request.output_schema is not None:
        return  # Whoever validates the answer tells the model what is wrong.
    if reply.finish is None and not (reply.answered_by and reply.answered_by.server):
        return  # The user's own code chose to say nothing.
    if not (reply.truncated or reply.filtered or _has_nothing_to_add(reply, messages)):
        message = "the reply has neither text nor a tool call"
        raise NoAnswer(message, reply.usage)


def cut_call(name: str, finish: str | None, usage: Usage) -> ModelError:
    is_filtered = stop_of(finish) is Stop.FILTERED
    cause = "a content filter" if is_filtered else "the output limit (raise max_tokens)"
    error = ModelError(
        f'the reply was cut short in its call of "{name}" by {cause}, '
        f'with finish reason "{finish}"',
        code="truncated_tool_call",
    )
    error._usage = usage
    return error


def _has_nothing_to_add(reply: Reply, messages: Sequence[Message]) -> bool:
    """A model whose work was its tool calls may end in silence, and would do so again."""
    last = next((message for message in reversed(messages) if message.role != "note"), None)
    # Tokens that were written and did not arrive are an answer or a call that the server lost.
    written = reply.usage.output_tokens - reply.usage.reasoning_tokens
    return last is not None and last.role == "tool" and written <= _MOST_TOKENS_OF_SILENCE
