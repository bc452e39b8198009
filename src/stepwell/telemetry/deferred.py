"""A span that begins in one process and is exported by another, under the ids that it began with.

OpenTelemetry's API cannot give a span its ids, but the SDK's tracer can. Each call here changes its
own shallow copy of the tracer, so no other span is affected, on any thread.
"""

import copy
import importlib
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context

from stepwell.telemetry import propagation


class Outline(NamedTuple):
    """What a sampler is shown of a span."""

    name: str
    attributes: Mapping[str, Any]
    caller: str | None
    continues: bool
    """Whether the caller's span is the parent. Otherwise the span begins a trace, with a link."""

    def start(self, tracer: trace.Tracer, at: int | None = None) -> trace.Span:
        return tracer.start_span(
            self.name,
            propagation.to_context(self.caller) if self.continues else Context(),
            attributes=self.attributes,
            links=() if self.continues else propagation.links_to(self.caller),
            start_time=at,
        )


class Reserved(NamedTuple):
    """A span's ids, and the sampler's answer."""

    trace: str | None
    recorded: bool
    sampler_attributes: Mapping[str, Any]


@cache
def _sdk() -> Any:
    return importlib.import_module("opentelemetry.sdk.trace")  # On demand: it is slow to load.


def is_supported(tracer: trace.Tracer) -> bool:
    return isinstance(tracer, _sdk().Tracer)


def reserve(tracer: trace.Tracer, outline: Outline) -> Reserved:
    """Choose the span's ids and ask the sampler. No processor or exporter sees the span."""
    silent: Any = copy.copy(tracer)
    silent.span_processor = _sdk().SpanProcessor()
    span = outline.start(silent)
    recorded, attributes = span.is_recording(), getattr(span, "attributes", {})
    added = {key: attributes[key] for key in attributes if key not in outline.attributes}
    span.end()
    return Reserved(propagation.to_text(span), recorded, added)


def start(tracer: trace.Tracer, outline: Outline, reserved: Reserved, at: int) -> trace.Span:
    """Start a recorded span that was reserved, without asking the sampler again."""
    context = propagation.to_span_context(reserved.trace)
    replaying: Any = copy.copy(tracer)
    replaying.sampler = replaying.id_generator = _Replay(context, reserved.sampler_attributes)
    return outline.start(replaying, at)


class _Replay(NamedTuple):
    """An id generator and a sampler that give the answers of the first time."""

    context: trace.SpanContext
    attributes: Mapping[str, Any]

    def generate_trace_id(self) -> int:
        return self.context.trace_id

    def generate_span_id(self) -> int:
        return self.context.span_id

    def is_trace_id_random(self) -> bool:
        return bool(self.context.trace_flags & 0x02)  # W3C's flag, which older APIs do not name.

    def should_sample(self, _parent: object, *asked: Any, **_: object) -> object:
        sampling, sampled = _sdk().sampling, self.context.trace_flags.sampled
        decision = sampling.Decision.RECORD_AND_SAMPLE if sampled else sampling.Decision.RECORD_ONLY
        # Older SDKs give a span only the attributes that its sampler returns.
        _trace_id, _name, _kind, given, *_rest = asked
        attributes = {**given, **self.attributes}
        return sampling.SamplingResult(decision, attributes, self.context.trace_state)
