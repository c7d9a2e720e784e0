"""Reads the GenAI spans of SkyWalking's segments."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from google.protobuf.message import DecodeError

from skyeval.metrics import BAD_INPUT
from skyeval.model import Arrival, SpanRef, TraceType
from skyeval.protocol.segment_pb2 import Segment, SegmentSpan
from skyeval.receivers.dialects import INSTRUMENTATION_KEYS, application_tags, mentions_genai, read_spans
from skyeval.receivers.limits import MAX_SPANS
from skyeval.receivers.span import Span

_ENTRY = SegmentSpan.ENTRY
_SEGMENTS_PER_TURN = 50  # a few milliseconds of the event loop
_AGENTS_TAGS = tuple(key.encode() for key in INSTRUMENTATION_KEYS)


async def hand_over(
    segments: Iterable[bytes],
    accept: Callable[[Sequence[Arrival]], Awaitable[None]],
    receiver: str = "segments",
) -> None:
    """Give `accept` all that the segments hold, in one call, without holding up the event loop."""
    arrivals: list[Arrival] = []
    for count, segment in enumerate(filter(mentions_genai, segments), 1):
        arrivals += read_segment(segment, receiver)
        if count % _SEGMENTS_PER_TURN == 0:
            await asyncio.sleep(0)
    if arrivals:
        await accept(arrivals)


def read_segment(raw: bytes, receiver: str = "segments") -> list[Arrival]:
    """What cannot be read is counted, and costs only the span that it is in."""
    try:
        segment = Segment.FromString(raw)
    except DecodeError:
        BAD_INPUT.labels(receiver, "malformed").inc()
        return []
    if len(segment.spans) > MAX_SPANS:
        BAD_INPUT.labels(receiver, "too_many_spans").inc()
        return []
    if not segment.trace_id or not segment.segment_id:
        BAD_INPUT.labels(receiver, "missing_id").inc()
        return []
    genai: list[SegmentSpan] = []
    others: list[SegmentSpan] = []
    for encoded in segment.spans:
        try:
            (genai if mentions_genai(encoded) else others).append(SegmentSpan.FromString(encoded))
        except DecodeError:
            BAD_INPUT.labels(receiver, "unreadable_span").inc()
    return read_spans(_spans(segment, genai, others)) if genai else []


def _spans(segment: Segment, genai: list[SegmentSpan], others: list[SegmentSpan]) -> list[Span]:
    trace_id, segment_id = _text(segment.trace_id), _text(segment.segment_id)
    service, instance = _text(segment.service), _text(segment.instance)
    endpoint, inherited = _entry_of(genai + others)

    def convert(span: SegmentSpan, tags: Iterable[SegmentSpan.Pair]) -> Span:
        return Span(
            SpanRef(TraceType.SKYWALKING_NATIVE, trace_id, segment_id, span.index),
            _text(span.name),
            service,
            span.start_ms,
            span.end_ms,
            {tag.key.decode("utf-8", "replace"): tag.value.decode("utf-8", "replace") for tag in tags},
            instance,
            endpoint,
            f"{segment_id}/{span.parent_index}" if 0 <= span.parent_index != span.index else None,
            span.failed,
            span.skip_analysis,
            inherited,
        )

    spans = [convert(span, span.tags) for span in genai]
    # The other spans only matter for how two GenAI spans are related.
    return spans + [convert(span, ()) for span in others] if len(spans) > 1 else spans


def _entry_of(spans: list[SegmentSpan]) -> tuple[str, dict[str, str]]:
    """The endpoint that the segment served, and the application's tags on it."""
    for span in reversed(spans):  # agents list spans as they end
        if span.type == _ENTRY:
            return _text(span.name), _inherited(span)
    # A worker thread's segment serves the endpoint that started it.
    parents = (parent for span in spans for parent in span.parents if parent.across_threads)
    return next((_text(parent.endpoint) for parent in parents), ""), {}


def _inherited(entry: SegmentSpan) -> dict[str, str]:
    return application_tags(
        {_text(key): _text(tag.value) for tag in entry.tags if not (key := tag.key).startswith(_AGENTS_TAGS)}
    )


def _text(raw: bytes) -> str:
    return raw.decode("utf-8", "replace")
