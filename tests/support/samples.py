"""Ready-made values for tests."""

import time
import uuid
from pathlib import Path

from skyeval.model import Call, Content, Evaluator, Record, SpanRef, Subject, TraceType, ValueType

DATA = Path(__file__).parent.parent / "data"
FAITHFULNESS = Evaluator("Faithfulness", ValueType.SCORE, "Is it supported?", "Grade the exchange.")
TASK_COMPLETION = Evaluator("TaskCompletion", ValueType.BOOLEAN, "Was it done?", "Grade the exchange.")


def subject(trace_id=None, **fields):
    ref = SpanRef(TraceType.SKYWALKING_NATIVE, trace_id or uuid.uuid4().hex, uuid.uuid4().hex, 1)
    now = int(time.time() * 1000)
    usual = {"ref": ref, "service": "shop", "provider": "openai", "model": "gpt-4o", "operation": "chat"}
    return Subject(**usual | {"start_ms": now - 500, "end_ms": now} | fields)


def call(question="When does the library open?", answer="At nine.", **fields):
    return Call(subject(**fields), Content.of(question, answer))


def record(ppm=800_000, **fields):
    usual = {"subject": subject(), "task": "Faithfulness", "value_type": ValueType.SCORE, "level": "good"}
    return Record(**usual | {"ppm": ppm, "reason": "Matches the notes.", "judge_model": "judge-a"} | fields)
