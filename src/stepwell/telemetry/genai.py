"""Spans and metrics for model calls, tool calls and runs, by OpenTelemetry's GenAI conventions."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from opentelemetry import context, metrics, trace

from stepwell.telemetry import names, providers

conversation_id: ContextVar[str | None] = ContextVar("stepwell.conversation_id", default=None)
"""The conversation id that each chat span records while this variable is set."""

_CALL_SECONDS = [0.01 * 2**n for n in range(14)]
_HISTOGRAMS: dict[str, tuple[str, list[float]]] = {
    names.MODEL_DURATION: ("s", _CALL_SECONDS),
    names.MODEL_FIRST_CHUNK: ("s", _CALL_SECONDS),
    names.TOOL_DURATION: ("s", _CALL_SECONDS),
    names.AGENT_DURATION: ("s", [0.1 * 2**n for n in range(13)]),
    names.TOKEN_USAGE: ("{token}", [4**n for n in range(14)]),
}
_LONGEST_CONTENT = 100_000


class Operation:
    """A model call or tool call under way: its span, and the attributes of its metrics."""

    def __init__(self, span: trace.Span, dimensions: dict[str, Any]) -> None:
        self.dimensions = dimensions
        self.started = time.perf_counter()
        self.wants_content = span.is_recording() and providers.current().shows_content
        self._span = span

    def set(self, attributes: Mapping[str, Any]) -> None:
        self._span.set_attributes(_exportable(attributes))

    def identify(self, provider: str, model: str, server: Mapping[str, Any]) -> None:
        """Name the model of a chat span that began before the model was known."""
        self.dimensions.update({names.PROVIDER: provider, names.REQUEST_MODEL: model, **server})
        self.set(self.dimensions)
        self._span.update_name(_encodable(f"chat {model}"))

    def set_content(self, name: str, content: object) -> None:
        if self.wants_content:
            text = content if isinstance(content, str) else _as_json(content)
            self.set({name: text[:_LONGEST_CONTENT]})

    def arguments(self, arguments: object) -> None:
        self.set_content(names.TOOL_ARGUMENTS, arguments)

    def result(self, result: object) -> None:
        self.set_content(names.TOOL_RESULT, result)

    def fail(self, error_type: str, message: str = "") -> None:
        """Mark the operation as failed. Only the first cause is kept."""
        if self is _UNOBSERVED or names.ERROR_TYPE in self.dimensions:
            return
        self.dimensions[names.ERROR_TYPE] = error_type
        self.set({names.ERROR_TYPE: error_type})
        # An error's message can quote the prompt, so it counts as content.
        description = _encodable(message[:_LONGEST_CONTENT]) if self.wants_content else None
        self._span.set_status(trace.StatusCode.ERROR, description)

    def first_chunk(self) -> None:
        seconds = time.perf_counter() - self.started
        self.set({names.TIME_TO_FIRST_CHUNK: seconds})
        _record(names.MODEL_FIRST_CHUNK, seconds, self.dimensions)

    def count_tokens(self, input_tokens: int, output_tokens: int) -> None:
        if providers.meter() is None:
            return
        for kind, count in (("input", input_tokens), ("output", output_tokens)):
            _record(names.TOKEN_USAGE, count, {**self.dimensions, names.TOKEN_TYPE: kind})


_UNOBSERVED = Operation(trace.INVALID_SPAN, {})


def chat_span(
    provider: str, model: str, server: Mapping[str, Any], settings: Mapping[str, Any]
) -> AbstractContextManager[Operation]:
    """Observe one model call. `server` goes on the span and its metrics, `settings` on the span."""
    dimensions = {
        names.GEN_AI_OPERATION: "chat",
        names.PROVIDER: provider,
        names.REQUEST_MODEL: model,
        **server,
    }
    details = {**settings, names.CONVERSATION_ID: conversation_id.get()}
    return _observe(
        f"chat {model}", trace.SpanKind.CLIENT, names.MODEL_DURATION, dimensions, details
    )


def tool_span(
    name: str, call_id: str, description: str | None, agent: str, conversation_id: str | None
) -> AbstractContextManager[Operation]:
    """Observe one tool call. Call `.arguments()` and `.result()` on the yielded Operation."""
    if not providers.enabled():
        return nullcontext(_UNOBSERVED)
    dimensions = {
        names.GEN_AI_OPERATION: "execute_tool",
        names.TOOL_NAME: name,
        names.TOOL_TYPE: "function",
        names.AGENT_NAME: agent,
    }
    details = {
        names.TOOL_CALL_ID: call_id,
        names.TOOL_DESCRIPTION: description or None,
        names.CONVERSATION_ID: conversation_id,
    }
    return _observe(
        f"execute_tool {name}", trace.SpanKind.INTERNAL, names.TOOL_DURATION, dimensions, details
    )


def record_run_duration(agent: str, seconds: float, error_type: str | None) -> None:
    dimensions = {
        names.GEN_AI_OPERATION: "invoke_agent",
        names.AGENT_NAME: agent,
        names.ERROR_TYPE: error_type,
    }
    _record(names.AGENT_DURATION, seconds, dimensions)


@contextmanager
def _observe(
    name: str,
    kind: trace.SpanKind,
    duration_metric: str,
    dimensions: dict[str, Any],
    details: dict[str, Any],
) -> Iterator[Operation]:
    span: trace.Span = trace.INVALID_SPAN
    if tracer := providers.tracer():
        span = tracer.start_span(_encodable(name), None, kind, _exportable(dimensions | details))
    outer = context.attach(trace.set_span_in_context(span)) if tracer else None
    operation = Operation(span, dimensions)
    try:
        yield operation
    except BaseException as error:
        operation.fail(type(error).__qualname__, _message_of(error))
        raise
    finally:
        _record(duration_metric, time.perf_counter() - operation.started, dimensions)
        if outer is not None:
            context.detach(outer)
        span.end()


def _record(metric: str, value: float, dimensions: Mapping[str, Any]) -> None:
    if meter := providers.meter():
        _histogram(meter, metric).record(value, _exportable(dimensions))


@lru_cache(maxsize=len(_HISTOGRAMS))
def _histogram(meter: metrics.Meter, name: str) -> metrics.Histogram:
    unit, buckets = _HISTOGRAMS[name]
    return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)


def _message_of(error: BaseException) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def _as_json(content: object) -> str:
    with suppress(Exception):
        return json.dumps(content, ensure_ascii=False, default=str)
    return f"<{type(content).__name__}>"


def _exportable(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _encodable(value) if isinstance(value, str) and not value.isascii() else value
        for name, value in attributes.items()
        if value is not None
    }


def _encodable(text: str) -> str:
    # One lone surrogate would make the exporter drop the attribute, or its whole batch.
    return text if text.isascii() else text.encode(errors="replace").decode()
