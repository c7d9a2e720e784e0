from skyeval.model import Call, Content, SpanRef, Subject, TraceType


def call_of(
    question="When do you open?", answer="At nine.", *, trace="t", attributes=None, content=None, **fields
):
    fields = {"service": "shop", "end_ms": 1000, "model": "gpt-4o"} | fields
    subject = Subject(SpanRef(TraceType.OTLP, trace, span_id=f"s{fields['end_ms']}"), **fields)
    return Call(subject, content or Content.of(question, answer, attributes=attributes or {}))
