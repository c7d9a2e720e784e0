"""A native span's records as an event attached to it, which the trace view shows."""

import random
from collections.abc import Sequence

import grpc

from skyeval import metrics
from skyeval.model import LIVE, Kind, Record, Source, TraceType
from skyeval.protocol.event_pb2 import AttachedEvent
from skyeval.record_json import shown_value
from skyeval.reporters.oap_client import SPAN_EVENTS, OapClient
from skyeval.reporters.selection import by_subject, is_of_real_traffic

_NAMES = {Kind.TRACE: "Trace evaluation", Kind.SESSION: "Session evaluation"}


class SpanEventReporter:
    def __init__(self, oap: OapClient) -> None:
        self._oap = oap

    def wants(self, record: Record) -> bool:
        return record.subject.ref.type is TraceType.SKYWALKING_NATIVE and is_of_real_traffic(record)

    async def report(self, records: Sequence[Record]) -> None:
        try:
            await self._oap.send(SPAN_EVENTS, map(_event, by_subject(records)))
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                raise
            metrics.UNREPORTED.labels("event").inc(len(records))  # an OAP before 9.3 will never take them


def _event(records: list[Record]) -> AttachedEvent:
    subject, ref = records[0].subject, records[0].subject.ref
    seconds, ms = divmod(subject.end_ms, 1000)
    # An OAP keys events by segment, name and time, and in SQL storage a repeated key fails the whole
    # write. The nanoseconds set apart later verdicts, resent ones, and spans that ended together.
    moment = AttachedEvent.Time(seconds=seconds, nanos=ms * 1_000_000 + random.randrange(1_000_000))
    event = AttachedEvent(name=_NAMES.get(subject.kind, "Evaluation"), start=moment, end=moment)
    link = event.link
    link.trace_id, link.segment_id, link.span_index = ref.trace_id, ref.segment_id or "", str(ref.span_index)
    for record in records:
        title = _title(record)
        event.tags.add(key=title, value=_sentence(record))
        if record.ppm is not None:
            event.summary.add(key=f"{title} (ppm)", value=record.ppm)
    return event


def _title(record: Record) -> str:
    if record.source in (Source.PERSON, Source.EXTERNAL):
        return f"{record.task} [{record.source.value}]"
    return record.task if record.run == LIVE else f"{record.task} [{record.run}]"


def _sentence(record: Record) -> str:
    value = shown_value(record)
    notes = [record.level] if record.level and record.ppm is not None else []
    if notes := notes + sorted(record.marks):
        value += f" ({', '.join(notes)})"
    return f"{value}: {record.reason}" if record.reason else value
