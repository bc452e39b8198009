"""The texts that a conversation's page may cut, each under the key that its link has."""

from collections.abc import Iterator

from stepwell.agents import Conversation, ToolCall
from stepwell.display import traceback_of
from stepwell.queue.jobs.job_error import JobError
from stepwell.web.views import formats

_MESSAGES = {"user": "Message", "assistant": "Reply", "tool": "Result", "note": "Note"}


def arguments_text(call: ToolCall) -> str:
    return call.raw_arguments or "" if call.problem else formats.json(call.arguments)


def error_text(error: JobError) -> str:
    """A traceback may have lost the middle of its message, so the message comes first then."""
    trace = traceback_of(error)
    return trace if trace and error.message in trace else f"{error}\n\n{trace}".strip()


def find(conversation: Conversation, key: str) -> tuple[str, str] | None:
    """The title and the whole of a text."""
    for found, title, value in _values(conversation):
        if found != key or value is None:
            continue
        if isinstance(value, ToolCall):
            return title, arguments_text(value)
        if isinstance(value, JobError):
            return title, error_text(value)
        return title, value if isinstance(value, str) else formats.json(value)
    return None


def _values(conversation: Conversation) -> Iterator[tuple[str, str, object]]:
    yield "context", "Context", conversation.context
    for entry in conversation.entries:
        at, message = entry.position, entry.message
        yield f"message-{at}", _MESSAGES[message.role], message.text
        for position, call in enumerate(message.tool_calls, at + 1):
            yield f"call-{position}", f"Arguments of {call.name}", call
    for run in conversation.runs:
        key = run.id.rpartition(".")[2]
        yield f"queued-{key}", "Message", run.queued_message and run.queued_message.text
        yield f"output-{key}", "Output", run.output
        yield f"detail-{key}", "Why the run ended", run.detail
        yield f"error-{key}", "Error", run.error
        for step in run.steps:
            yield f"error-{step.position}", f"Error of {step.name}", step.error
    for approval in conversation.approvals:
        yield f"details-{approval.id}", f"Details from {approval.tool}", approval.details
        yield f"edit-{approval.id}", f"Edited call of {approval.tool}", approval.edited_arguments
