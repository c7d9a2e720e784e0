"""The captured payloads in tests/data/spans, and the calls that each must give."""

import json

from skyeval.model import Mark
from tests.support.samples import DATA
from tests.support.spans import JSON, PROTOBUF

FOLDER = DATA / "spans"
ENTRIES = next(
    part for part in json.loads((FOLDER / "manifest.json").read_text()).values() if type(part) is list
)
HTTP = {
    "otlp-traces-protobuf": ("/v1/traces", PROTOBUF),
    "otlp-traces-json": ("/v1/traces", JSON),
    "otlp-logs-protobuf": ("/v1/logs", PROTOBUF),
    "zipkin-v2-json": ("/api/v2/spans", JSON),
    "skywalking-segment-json": ("/v3/segment", JSON),
}


def assert_calls(calls, expected):
    """Each of `calls` has a subject and a content."""

    def span_id(ref):
        return ref.span_id or ref.span_index

    found = {(call.subject.ref.trace_id, span_id(call.subject.ref)): call for call in calls}
    assert len(calls) == len(expected)
    for wanted in expected:
        call = found[wanted["trace_id"], wanted["span_id"]]
        subject, content = call.subject, call.content
        for name in ("service", "provider", "model", "operation", "request_model"):
            assert getattr(subject, name) == wanted[name]
        assert subject.ref.segment_id == wanted.get("segment_id")
        assert subject.session == wanted.get("session_id", subject.session)
        assert (Mark.QUESTION_MISSING in content.marks) == wanted.get("input_lost", False)
        assert content.question == (wanted["last_user_text"] or "")
        assert next((tool.name for tool in content.tool_calls()), None) == wanted["tool_call_name"]
        system = "".join(message.text for message in content.input if message.role == "system")
        if wanted.get("truncated"):
            assert {Mark.INPUT_TRUNCATED, Mark.OUTPUT_TRUNCATED} <= content.marks
            assert len(system) > 900
            assert wanted["sent_system_text"].startswith(system)
            assert len(content.answer) > 900
        else:
            assert (system, content.answer) == (wanted["system_text"] or "", wanted["output_text"] or "")
        assert "iVBORw0" not in repr(content)
        for text in filter(None, (content.question, content.answer, system[:8])):
            assert text not in repr(content.attributes)
