"""Spans and metrics for model calls, tool calls and runs, by OpenTelemetry's GenAI conventions."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Self

from opentelemetry import context, metrics, trace

from stepwell.telemetry import attempt_context, content, names, providers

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


class Operation:
    """A model call or tool call under way: its span, and the attributes of its metrics."""

    def __init__(
        self, span: trace.Span, dimensions: dict[str, Any], observers: providers.Observers
    ) -> None:
        self.dimensions = dimensions
        self.started = time.perf_counter()
        self.wants_content = observers.shows_content and span.is_recording()
        self.is_put_off = False
        """Whether it was broken off to be begun again after a wait."""
        self._span = span
        self._meter = observers.meter

    def set(self, attributes: Mapping[str, Any]) -> None:
        self._span.set_attributes(exportable(attributes))

    def identify(self, provider: str, model: str, server: Mapping[str, Any]) -> None:
        """Name the model of a chat span that began before the model was known."""
        self.dimensions.update({names.PROVIDER: provider, names.REQUEST_MODEL: model, **server})
        self.set(self.dimensions)
        self._span.update_name(_encodable(f"chat {model}"))

    def set_content(self, name: str, value: object) -> None:
        if self.wants_content:
            self.set({name: content.fit(value, content.limit_of(self._span))})

    def set_input(self, messages: Sequence[object]) -> None:
        if self.wants_content:
            text, omitted = content.fit_newest(messages, content.limit_of(self._span))
            self.set({names.INPUT_MESSAGES: text, names.OMITTED_MESSAGES: omitted or None})

    def fail(self, error_type: str, message: str = "") -> None:
        """Mark the operation as failed. Only the first cause is kept."""
        if names.ERROR_TYPE in self.dimensions:
            return
        self.dimensions[names.ERROR_TYPE] = error_type
        self.set({names.ERROR_TYPE: error_type})
        # An error's message can quote the prompt, so it counts as content.
        description = _encodable(message[: content.LONGEST]) if self.wants_content else None
        self._span.set_status(trace.StatusCode.ERROR, description)

    def first_chunk(self) -> None:
        seconds = time.perf_counter() - self.started
        self.set({names.TIME_TO_FIRST_CHUNK: seconds})
        self.record(names.MODEL_FIRST_CHUNK, seconds)

    def count_tokens(self, input_tokens: int, output_tokens: int) -> None:
        if self._meter:
            usage = _histogram(self._meter, names.TOKEN_USAGE)
            for kind, count in (("input", input_tokens), ("output", output_tokens)):
                usage.record(count, exportable({**self.dimensions, names.TOKEN_TYPE: kind}))

    def record(self, metric: str, value: float) -> None:
        if self._meter:
            _histogram(self._meter, metric).record(value, exportable(self.dimensions))


class ChatSpan(Operation):
    """Observes one model call, and is the current span inside its `with` block."""

    def __init__(
        self, provider: str, model: str, server: Mapping[str, Any], settings: Mapping[str, Any]
    ) -> None:
        """`server` goes on the span and its metrics, and `settings` on the span."""
        dimensions = {
            names.GEN_AI_OPERATION: "chat",
            names.PROVIDER: provider,
            names.REQUEST_MODEL: model,
            **server,
        }
        observers = providers.current()
        span: trace.Span = trace.INVALID_SPAN
        if tracer := observers.tracer:
            attributes = {
                **dimensions,
                **settings,
                names.CONVERSATION_ID: conversation_id.get(),
                names.PARTITION: attempt_context.partition.get(),
            }
            name = _encodable(f"chat {model}")
            span = tracer.start_span(name, None, trace.SpanKind.CLIENT, exportable(attributes))
        super().__init__(span, dimensions, observers)

    def __enter__(self) -> Self:
        is_traced = self._span is not trace.INVALID_SPAN
        self._outer = context.attach(trace.set_span_in_context(self._span)) if is_traced else None
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and not self.is_put_off:
            self.fail(type(error).__qualname__, _message_of(error))
        self.record(names.MODEL_DURATION, time.perf_counter() - self.started)
        if self._outer is not None:
            context.detach(self._outer)
        self._span.end()


def record_run_duration(agent: str, seconds: float, error_type: str | None) -> None:
    if meter := providers.meter():
        dimensions = {
            names.GEN_AI_OPERATION: "invoke_agent",
            names.AGENT_NAME: agent,
            names.ERROR_TYPE: error_type,
        }
        _histogram(meter, names.AGENT_DURATION).record(seconds, exportable(dimensions))


@lru_cache(maxsize=len(_HISTOGRAMS))
def _histogram(meter: metrics.Meter, name: str) -> metrics.Histogram:
    unit, buckets = _HISTOGRAMS[name]
    return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)


def _message_of(error: BaseException) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def exportable(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _encodable(value) if isinstance(value, str) and not value.isascii() else value
        for name, value in attributes.items()
        if value is not None
    }


def _encodable(text: str) -> str:
    # One lone surrogate would make the exporter drop the attribute, or its whole batch.
    return text if text.isascii() else text.encode(errors="replace").decode()
