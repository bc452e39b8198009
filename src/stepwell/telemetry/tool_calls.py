"""One `execute_tool` span and one duration for each tool call, however many attempts it takes.

The span is the parent of the call's attempts and waits, and is recorded when the call has ended.
Its id is derived from the ids of the run's span and of the job, so nothing is stored for it.
"""

import hashlib
from typing import Any, NamedTuple

from opentelemetry import trace

from stepwell.telemetry import attempt_context, deferred, genai, names, propagation, providers
from stepwell.telemetry.attempt_context import Notes

_ERROR_MESSAGE = "error.message"


def span_of(run_span: str | None, job_id: int) -> str | None:
    """Returns the call's span, or None if the provider cannot record a span under a given id."""
    tracer = providers.tracer()
    if run_span is None or tracer is None or not deferred.is_supported(tracer):
        return None
    digest = hashlib.blake2b(f"{run_span[:52]} {job_id}".encode(), digest_size=8)
    return propagation.with_span_id(run_span, digest.hexdigest())


def note_call(call_id: str, description: str | None, arguments: object) -> None:
    if (notes := attempt_context.notes.get()) is not None:
        notes.update(described(call_id, description, arguments))


def note_result(text: str) -> None:
    if (notes := attempt_context.notes.get()) is not None and providers.current().shows_content:
        notes[names.TOOL_RESULT] = text


def note_failure(error_type: str, message: str) -> None:
    if (notes := attempt_context.notes.get()) is not None:
        notes.update(failed(error_type, message))


def described(call_id: str, description: str | None, arguments: object) -> Notes:
    content = {names.TOOL_ARGUMENTS: arguments} if providers.current().shows_content else {}
    return {names.TOOL_CALL_ID: call_id, names.TOOL_DESCRIPTION: description or None, **content}


def failed(error_type: str, message: str) -> Notes:
    content = {_ERROR_MESSAGE: message} if providers.current().shows_content else {}
    return {names.ERROR_TYPE: error_type, **content}


class ToolCallSpan(NamedTuple):
    tool: str
    agent: str
    conversation_id: str
    partition: str | None
    run_span: str | None
    own_span: str | None
    """The result of `span_of`."""
    began: int
    observers: providers.Observers
    """Those of the attempt, since the span is recorded outside it."""

    def record(self, notes: Notes, ended: int) -> None:
        ended = max(ended, self.began)
        dimensions: dict[str, Any] = {
            names.GEN_AI_OPERATION: "execute_tool",
            names.TOOL_NAME: self.tool,
            names.TOOL_TYPE: "function",
            names.AGENT_NAME: self.agent,
        }
        span = self._start(
            {
                **dimensions,
                names.TOOL_CALL_ID: notes.get(names.TOOL_CALL_ID),
                names.TOOL_DESCRIPTION: notes.get(names.TOOL_DESCRIPTION),
                names.CONVERSATION_ID: self.conversation_id,
                names.PARTITION: self.partition,
            }
        )
        operation = genai.Operation(span, dimensions, self.observers)
        for name in (names.TOOL_ARGUMENTS, names.TOOL_RESULT):
            if name in notes:
                operation.set_content(name, notes[name])
        if error_type := notes.get(names.ERROR_TYPE):
            operation.fail(error_type, notes.get(_ERROR_MESSAGE, ""))
        operation.record(names.TOOL_DURATION, (ended - self.began) / 1e9)
        span.end(ended)

    def _start(self, attributes: dict[str, Any]) -> trace.Span:
        if (tracer := self.observers.tracer) is None:
            return trace.INVALID_SPAN
        name = f"execute_tool {self.tool}"
        outline = deferred.Outline(name, genai.exportable(attributes), self.run_span, True)
        if self.own_span is None:
            return outline.start(tracer, self.began)
        if not propagation.to_span_context(self.own_span).trace_flags.sampled:
            return trace.INVALID_SPAN
        reserved = deferred.Reserved(self.own_span, True, {})
        return deferred.start(tracer, outline, reserved, self.began)
