"""Each instrumentation library's attributes, read into the same Call."""

from collections import defaultdict
from collections.abc import Sequence

from skyeval.metrics import BAD_INPUT
from skyeval.model import Arrival, Call, Fragment, Kind
from skyeval.receivers.dialects import (
    events,
    openinference,
    openllmetry,
    otel,
    pydantic_ai,
    spring_ai,
    vercel,
)
from skyeval.receivers.dialects.calls import arrival_of, content_of
from skyeval.receivers.dialects.keys import (
    INSTRUMENTATION_KEYS,
    application_tags,
    holds_conversation,
    mentions_genai,
    plain_attributes,
)
from skyeval.receivers.dialects.reading import Reading
from skyeval.receivers.dialects.text import name_of
from skyeval.receivers.dialects.trace import relate
from skyeval.receivers.span import Event, Span

__all__ = [
    "INSTRUMENTATION_KEYS",
    "application_tags",
    "holds_conversation",
    "mentions_genai",
    "plain_attributes",
    "read_log",
    "read_spans",
]

UNREADABLE = (ValueError, TypeError, OverflowError, RecursionError)
_MODEL_KEYS = {"gen_ai.response.model", "gen_ai.request.model"}


def read_spans(spans: Sequence[Span]) -> list[Arrival]:
    """One arrival for each GenAI span. Other spans may be passed to show whose child a span is."""
    traces: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        traces[span.ref.trace_id].append(span)
    return [arrival for trace in traces.values() for arrival in _read_trace(trace)]


def read_log(origin: Span, event: Event, time_ns: int) -> Arrival | None:
    """A log record's messages. `origin` is what the record says of its span."""
    reading = Reading()
    try:
        events.read(event, reading)
        if reading.input and reading.output:  # the whole call, which need not wait for its span
            reading.operation = name_of(origin.attributes.get("gen_ai.operation.name"))
            reading.kind = otel.kind_of(reading.operation, origin.attributes)
            if reading.kind is Kind.LLM and origin.attributes.keys() & _MODEL_KEYS:
                return arrival_of(origin, reading)
    except UNREADABLE:
        BAD_INPUT.labels("otlp", "unreadable_span").inc()
        return None
    if not reading.input and not reading.output:
        return None
    return Fragment(origin.ref.trace_id, origin.ref.span_key, time_ns, content_of(reading, {}))


def _read(span: Span) -> Reading:
    attributes, reading = span.attributes, Reading()
    current = otel.OUTPUT in attributes or otel.INPUT in attributes
    if not current and vercel.OPERATION in attributes:
        vercel.read(attributes, reading)
    elif not current and openinference.KIND in attributes:
        openinference.read(attributes, reading)
    elif not current and openllmetry.recognises(attributes):
        openllmetry.read(attributes, reading)
    else:
        otel.read(attributes, reading)
        pydantic_ai.amend(attributes, reading)
        spring_ai.amend(attributes, reading)
    if reading.kind is Kind.LLM and not reading.output:
        sent = reading.input
        reading.input = []
        for event in span.events:
            events.read(event, reading)
        reading.input = sent or reading.input
        events.read_whole_prompt(attributes, reading)
    return reading


def _read_trace(spans: list[Span]) -> list[Arrival]:
    arrivals: list[Arrival] = []
    sources: list[tuple[str, Call]] = []
    for span in spans:
        if not span.attributes:
            continue
        try:
            reading = _read(span)
            arrival = arrival_of(span, reading)
        except UNREADABLE:
            BAD_INPUT.labels(span.ref.type.lower(), "unreadable_span").inc()
            continue
        if arrival is not None:
            arrivals.append(arrival)
            if type(arrival) is Call and reading.kind is not Kind.LLM and reading.output:
                sources.append((reading.source or name_of(span.name), arrival))
    return arrivals if len(arrivals) < 2 else relate(arrivals, sources, spans)
