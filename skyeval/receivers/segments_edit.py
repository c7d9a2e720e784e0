"""The two cases in which a segment does not reach the OAP as it was sent."""

from collections.abc import Callable, Iterable

from google.protobuf.message import DecodeError, Message

from skyeval.metrics import BAD_INPUT
from skyeval.protocol.segment_pb2 import Segment, SegmentSpan
from skyeval.receivers.dialects import holds_conversation, mentions_genai


def stripped(segments: Iterable[bytes]) -> list[bytes]:
    """Without their conversations. One that cannot be read cannot be stripped, and is left out."""
    return _edit_each(segments, _strip)


def mended(segments: Iterable[bytes]) -> list[bytes]:
    """As an OAP can parse them: bytes that are not UTF-8 are replaced, and broken segments left out."""
    return _edit_each(segments, _mend)


def _edit_each(segments: Iterable[bytes], edit: Callable[[bytes], bytes]) -> list[bytes]:
    edited = []
    for raw in segments:
        try:
            edited.append(edit(raw))
        except DecodeError:
            BAD_INPUT.labels("segments", "not_relayed").inc()
    return edited


def _strip(raw: bytes) -> bytes:
    if not mentions_genai(raw):
        return raw
    segment = Segment.FromString(raw)
    for at, encoded in enumerate(segment.spans):
        if mentions_genai(encoded):
            span = SegmentSpan.FromString(encoded)
            for pairs in (span.tags, *(event.fields for event in span.events)):
                kept = [pair for pair in pairs if not holds_conversation(pair.key.decode(errors="replace"))]
                del pairs[:]
                pairs.extend(kept)
            segment.spans[at] = span.SerializeToString()
    return segment.SerializeToString()


def _mend(raw: bytes) -> bytes:
    segment = Segment.FromString(raw)
    changed = _mend_text(segment)
    for at, encoded in enumerate(segment.spans):
        if _mend_text(span := SegmentSpan.FromString(encoded)):
            segment.spans[at] = span.SerializeToString()
            changed = True
    if changed:
        BAD_INPUT.labels("segments", "not_utf8").inc()
    return segment.SerializeToString() if changed else raw


def _mend_text(message: Message) -> bool:
    changed = False
    for field, value in message.ListFields():
        if field.message_type:
            for child in value:
                changed |= _mend_text(child)
        elif isinstance(value, bytes) and (valid := value.decode(errors="replace").encode()) != value:
            setattr(message, field.name, valid)
            changed = True
    return changed
