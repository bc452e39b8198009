"""A span's context as one line of text, to be stored with a job or a run.

OpenTelemetry's propagator writes the same text, but it costs a tenth of a traced step's time.
"""

import re
from functools import lru_cache

from opentelemetry import trace
from opentelemetry.context import Context

_TEXT = re.compile(r"00-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(?: (.*))?")


def to_text(span: trace.Span) -> str | None:
    """Returns W3C's `traceparent`, then a space and the `tracestate` if there is one."""
    it = span.get_span_context()
    if not it.is_valid:
        return None
    parent = f"00-{it.trace_id:032x}-{it.span_id:016x}-{it.trace_flags:02x}"
    return f"{parent} {it.trace_state.to_header()}" if it.trace_state else parent


@lru_cache(maxsize=2048)  # Every step of a run has the same parent.
def to_context(text: str | None) -> Context:
    """Returns a context with only the span in `text`.

    It is empty if `text` is None or malformed.
    """
    if (parent := _read(text)) is None:
        return Context()
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def with_span_id(text: str, span_id: str) -> str:
    """Returns the text of another span of the same trace. `span_id` is 16 hexadecimal digits."""
    return f"{text[:36]}{span_id}{text[52:]}"


def to_span_context(text: str | None) -> trace.SpanContext:
    return trace.get_current_span(to_context(text)).get_span_context()


def links_to(text: str | None) -> list[trace.Link]:
    return [] if (linked := _read(text)) is None else [trace.Link(linked)]


def _read(text: str | None) -> trace.SpanContext | None:
    if not (found := text and _TEXT.fullmatch(text)):
        return None
    trace_id, span_id, flags, state = found.groups()
    it = trace.SpanContext(
        int(trace_id, 16),
        int(span_id, 16),
        is_remote=True,
        trace_flags=trace.TraceFlags(int(flags, 16)),
        trace_state=trace.TraceState.from_header([state]) if state else None,
    )
    return it if it.is_valid else None
