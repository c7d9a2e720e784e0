"""Each exchange with a judge as a trace of skyeval's own service. They hold no conversation text."""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence

import grpc
import httpx
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from skyeval import metrics
from skyeval.model import Attempt, Subject
from skyeval.protocol.segment_pb2 import Segment, SegmentSpan
from skyeval.reporters.health import LAST_FLUSH_SECONDS
from skyeval.reporters.oap_client import OWN_SERVICE, SEGMENTS, OapClient, own_instance
from skyeval.reporters.otlp import Attributes, OtlpClient, OtlpRefused, key_values
from skyeval.settings.environment import Settings

INTERVAL_SECONDS = 1.0
MAX_WAITING = 10_000
BATCH = 500
GENAI_LAYER = 7
PROVIDER = "skyeval-judge"  # keeps the judge's tokens out of the charts of an application on the same model

Exchange = tuple[Subject, Attempt]


class JudgeTraces:
    """They go to the OAP, or with no OAP to the OTLP endpoint, and wait out an outage in memory only."""

    def __init__(self, settings: Settings, channel: grpc.aio.Channel | None) -> None:
        self._instance = own_instance(settings)
        self._oap = None if channel is None else OapClient(settings, channel)
        self._otlp = OtlpClient(settings.otlp_endpoint) if settings.otlp_endpoint else None
        self._on = settings.trace_judge_calls and bool(self._oap or self._otlp)
        self._waiting: list[Exchange] = []

    def add(self, subject: Subject, attempt: Attempt) -> None:
        """Never blocks, and does nothing unless the setting is on."""
        if len(self._waiting) >= MAX_WAITING:
            metrics.UNREPORTED.labels("judge_traces").inc()
        elif self._on:
            self._waiting.append((subject, replace(attempt, instructions="", prompt="", reply="")))

    async def run(self) -> None:
        """Runs until cancelled, and then sends what is left."""
        try:
            while True:
                await asyncio.sleep(INTERVAL_SECONDS)
                await self._flush()
        finally:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(LAST_FLUSH_SECONDS):
                    await self._flush()

    async def _flush(self) -> None:
        with contextlib.suppress(grpc.RpcError, httpx.HTTPError, OtlpRefused):
            while batch := self._waiting[:BATCH]:
                if self._oap:
                    await self._oap.send(SEGMENTS, (self._segment(*exchange) for exchange in batch))
                elif self._otlp:
                    await self._otlp.export("traces", self._request(batch))
                del self._waiting[: len(batch)]

    def _segment(self, subject: Subject, attempt: Attempt) -> Segment:
        tags = [
            SegmentSpan.Pair(key=key.encode(), value=str(value).encode())
            for key, value in _attributes(subject, attempt).items()
            if value not in (None, "")
        ]
        entry = SegmentSpan(
            parent_index=-1,
            name=f"judge/{attempt.judge}".encode(),
            start_ms=attempt.started_ms,
            end_ms=attempt.started_ms + attempt.latency_ms,
            failed=bool(attempt.problem),
        )
        call = SegmentSpan(
            index=1,
            type=SegmentSpan.EXIT,
            layer=GENAI_LAYER,
            peer=PROVIDER.encode(),
            name=f"chat {attempt.model}".encode(),
            start_ms=entry.start_ms,
            end_ms=entry.end_ms,
            failed=entry.failed,
            tags=tags,
        )
        return Segment(
            trace_id=secrets.token_hex(16).encode(),
            segment_id=secrets.token_hex(16).encode(),
            spans=[call.SerializeToString(), entry.SerializeToString()],
            service=OWN_SERVICE.encode(),
            instance=self._instance.encode(),
        )

    def _request(self, batch: Sequence[Exchange]) -> ExportTraceServiceRequest:
        request = ExportTraceServiceRequest()
        traces = request.resource_spans.add()
        resource = {"service.name": OWN_SERVICE, "service.instance.id": self._instance}
        traces.resource.attributes.extend(key_values(resource))
        traces.scope_spans.add(scope={"name": "skyeval"}, spans=[_span(*exchange) for exchange in batch])
        return request


def _span(subject: Subject, attempt: Attempt) -> Span:
    return Span(
        trace_id=secrets.token_bytes(16),
        span_id=secrets.token_bytes(8),
        name=f"chat {attempt.model}",
        kind=Span.SPAN_KIND_CLIENT,
        start_time_unix_nano=attempt.started_ms * 1_000_000,
        end_time_unix_nano=(attempt.started_ms + attempt.latency_ms) * 1_000_000,
        attributes=key_values(_attributes(subject, attempt)),
        status=Status(code=Status.STATUS_CODE_ERROR) if attempt.problem else None,
    )


def _attributes(subject: Subject, attempt: Attempt) -> Attributes:
    return {
        "skyeval.judge": attempt.judge,  # should the span come back, this keeps it from being judged
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": PROVIDER,
        "gen_ai.response.model": attempt.model,
        "gen_ai.usage.input_tokens": attempt.input_tokens,
        "gen_ai.usage.output_tokens": attempt.output_tokens,
        "skyeval.cost": attempt.cost,
        "skyeval.judged.service": subject.service,
        "skyeval.judged.trace_id": subject.ref.trace_id,
        "error.type": attempt.problem,
    }
