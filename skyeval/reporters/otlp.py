"""Each record as OpenTelemetry's gen_ai.evaluation.result event, over OTLP/HTTP."""

import re
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from ssl import SSLContext

import httpx
from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, SeverityNumber

from skyeval import metrics
from skyeval.model import PPM, Record, ValueType
from skyeval.reporters.logs import severity
from skyeval.reporters.selection import by_service, is_of_real_traffic

Attributes = Mapping[str, str | int | float | None]

_SEVERITY_NUMBERS = {
    "ERROR": SeverityNumber.SEVERITY_NUMBER_ERROR,
    "WARN": SeverityNumber.SEVERITY_NUMBER_WARN,
    "INFO": SeverityNumber.SEVERITY_NUMBER_INFO,
}


class OtlpRefused(Exception):
    """Holds no URL, which may hold a password."""

    def __init__(self, status: int) -> None:
        super().__init__(f"the OTLP endpoint answered HTTP {status}")
        self.status = status


class OtlpClient:
    def __init__(self, endpoint: str) -> None:
        self._base = re.sub(r"/v1/(logs|traces)$", "", endpoint)

    @cached_property
    def _tls(self) -> SSLContext:
        return httpx.create_ssl_context()

    async def export(self, signal: str, request: Message) -> None:
        """Return once it is accepted, or raise OtlpRefused or httpx.HTTPError."""
        async with httpx.AsyncClient(verify=self._tls, trust_env=False, timeout=30) as client:
            reply = await client.post(
                f"{self._base}/v1/{signal}",
                content=request.SerializeToString(),
                headers={"content-type": "application/x-protobuf"},
            )
        if not reply.is_success:
            raise OtlpRefused(reply.status_code)


class OtlpReporter:
    def __init__(self, client: OtlpClient) -> None:
        self._client = client

    def wants(self, record: Record) -> bool:
        return is_of_real_traffic(record)

    async def report(self, records: Sequence[Record]) -> None:
        request = ExportLogsServiceRequest()
        for of_service in by_service(records):
            logs = request.resource_logs.add()
            logs.resource.attributes.extend(key_values({"service.name": of_service[0].subject.service}))
            logs.scope_logs.add(scope={"name": "skyeval"}, log_records=map(_event, of_service))
        try:
            await self._client.export("logs", request)
        except OtlpRefused as refused:
            if refused.status == httpx.codes.REQUEST_ENTITY_TOO_LARGE and (half := len(records) // 2):
                await self.report(records[:half])
                await self.report(records[half:])
            elif refused.status in (httpx.codes.BAD_REQUEST, httpx.codes.REQUEST_ENTITY_TOO_LARGE):
                metrics.UNREPORTED.labels("otlp").inc(len(records))  # trying again would hold up the rest
            else:
                raise


def key_values(attributes: Attributes) -> list[KeyValue]:
    return [_key_value(key, value) for key, value in attributes.items() if value not in (None, "")]


def _key_value(key: str, value: str | int | float | None) -> KeyValue:
    pair = KeyValue(key=key)
    if isinstance(value, str):
        pair.value.string_value = value
    elif isinstance(value, int):
        pair.value.int_value = value
    elif isinstance(value, float):
        pair.value.double_value = value
    return pair


def _event(record: Record) -> LogRecord:
    subject, ref, level = record.subject, record.subject.ref, severity(record)
    attributes: dict[str, str | int | float | None] = {
        "gen_ai.evaluation.name": record.task,
        "gen_ai.evaluation.score.value": None if record.ppm is None else record.ppm / PPM,
        "gen_ai.evaluation.score.label": _label(record),
        "gen_ai.evaluation.explanation": record.reason,
        "gen_ai.provider.name": subject.provider,
        "gen_ai.response.model": subject.model,
        "gen_ai.conversation.id": subject.session,
        "skyeval.judge.model": record.judge_model,
        "skyeval.evaluator.version": record.evaluator_version,
        "skyeval.scope": subject.kind.value,
        "skyeval.source": record.source.value,
        "skyeval.run": record.run,
        "skyeval.marks": ",".join(sorted(record.marks)),
        "skyeval.sample_rate": float(record.sample_rate),
    }
    event = LogRecord(
        event_name="gen_ai.evaluation.result",
        time_unix_nano=max(0, min(subject.end_ms * 1_000_000, 2**63 - 1)),
        observed_time_unix_nano=time.time_ns(),
        severity_text=level,
        severity_number=_SEVERITY_NUMBERS[level],
    )
    if re.fullmatch(r"[0-9a-fA-F]{1,32} [0-9a-fA-F]{1,16}", f"{ref.trace_id} {ref.span_id or ''}"):
        event.trace_id = bytes.fromhex(ref.trace_id.zfill(32))
        event.span_id = bytes.fromhex((ref.span_id or "").zfill(16))
    else:  # SkyWalking's ids do not fit OpenTelemetry's fields
        attributes["sw8.trace_id"] = ref.trace_id
        attributes["sw8.segment_id"] = ref.segment_id
        attributes["sw8.span_id"] = ref.span_id or ref.span_index
    event.attributes.extend(key_values(attributes))
    return event


def _label(record: Record) -> str:
    if not record.applies:
        return "not_applicable"
    if record.value_type is ValueType.BOOLEAN:
        return "pass" if record.ppm else "fail"
    return record.level if record.text is None else record.text
