"""Builds encoded SkyWalking segments, and sends them as an agent would."""

import json
import time
import uuid

import grpc

from skyeval.protocol.segment_pb2 import Segment, Segments, SegmentSpan

COLLECT = "/skywalking.v3.TraceSegmentReportService/collect"
COLLECT_IN_SYNC = "/skywalking.v3.TraceSegmentReportService/collectInSync"
HTTP_LAYER, GENAI_LAYER = 3, 7


def _bytes(value):
    return value if isinstance(value, bytes) else str(value).encode()


def span(index, name, tags, end_ms=None, **fields):
    """Span 0 is the entry span, and the parent of the others. A tag of None is left out."""
    end_ms = end_ms or int(time.time() * 1000)
    usual = {"parent_index": 0, "type": "EXIT", "peer": b"backend:443"} if index else {"parent_index": -1}
    pairs = [{"key": _bytes(key), "value": _bytes(value)} for key, value in tags.items() if value is not None]
    given = {"index": index, "name": _bytes(name), "tags": pairs, "start_ms": end_ms - 500, "end_ms": end_ms}
    return SegmentSpan(**usual | {"layer": HTTP_LAYER} | given | fields)


def segment(spans, service="shop", trace_id=None, segment_id=None, instance="shop-1"):
    return Segment(
        trace_id=_bytes(trace_id or uuid.uuid4().hex),
        segment_id=_bytes(segment_id or uuid.uuid4().hex),
        spans=[each.SerializeToString() for each in spans],
        service=_bytes(service),
        instance=_bytes(instance),
    ).SerializeToString()


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}], ensure_ascii=False)


def genai_segment(
    question="When does the library open?",
    answer="At nine.",
    *,
    model="gpt-4o",
    provider="openai",
    endpoint="POST:/ask",
    end_ms=None,
    tags=None,
    **ids,
):
    """An entry span, and an LLM call as span 1. `ids` are service, trace_id, segment_id and instance."""
    usual = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model,
        "gen_ai.response.model": model,
        "gen_ai.input.messages": messages("user", question),
        "gen_ai.output.messages": messages("assistant", answer),
    }
    call = span(1, f"chat {model}", usual | (tags or {}), end_ms, layer=GENAI_LAYER)
    return segment([call, span(0, endpoint, {"http.method": "POST"}, end_ms)], **ids)


def plain_segment(queries=5, **ids):
    """A web request with no LLM call; about 1.2 kB by default."""
    statement = "SELECT id, customer_id, status, total FROM orders WHERE customer_id = ? ORDER BY id"
    tags = {"db.type": "Mysql", "db.instance": "orders", "db.statement": statement}
    spans = [span(index + 1, "Mysql/JDBC/execute", tags, layer=1) for index in range(queries)]
    return segment([*spans, span(0, "GET:/orders", {"url": "http://shop/orders"})], **ids)


def as_json(raw):
    """An encoded segment as an agent would post it to /v3/segment."""
    parsed = Segment.FromString(raw)
    spans = [
        {
            "spanId": each.index,
            "parentSpanId": each.parent_index,
            "startTime": each.start_ms,
            "endTime": each.end_ms,
            "operationName": each.name.decode(),
            "peer": each.peer.decode(),
            "spanType": SegmentSpan.Type.Name(each.type).title(),
            "spanLayer": "Http",
            "isError": each.failed,
            "tags": [{"key": tag.key.decode(), "value": tag.value.decode()} for tag in each.tags],
        }
        for each in map(SegmentSpan.FromString, parsed.spans)
    ]
    ids = {"traceId": parsed.trace_id.decode(), "traceSegmentId": parsed.segment_id.decode()}
    return ids | {
        "service": parsed.service.decode(),
        "serviceInstance": parsed.instance.decode(),
        "spans": spans,
    }


def json_segment(*arguments, **options):
    return as_json(genai_segment(*arguments, **options))


def collection(segments):
    """The request of collectInSync."""
    return Segments(segments=segments).SerializeToString()


def send_segments(address, segments, token=None, timeout=60):
    """Send one `collect` stream and return the reply, or raise grpc.RpcError. It blocks."""
    metadata = [("authentication", token)] if token else []
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        return channel.stream_unary(COLLECT)(iter(segments), metadata=metadata, timeout=timeout)
