"""Rules on a running server: what the examples in the docs do not show."""

import httpx

from tests.support.judge import ScriptedJudge
from tests.support.segments import genai_segment, send_segments
from tests.support.service import Service, eventually
from tests.support.spans import Sent, chat, otlp_protobuf


def post(service, span):
    headers = {"Content-Type": "application/x-protobuf"}
    httpx.post(
        f"{service.url}/v1/traces", content=otlp_protobuf([span]), headers=headers, trust_env=False
    ).raise_for_status()


def test_a_trace_is_gathered_across_requests_and_a_restart(tmp_path):
    root = Sent("POST /ask", {}, end_ms=chat().end_ms - 100)
    search = {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.retrieval.query.text": "opening hours",
        "gen_ai.retrieval.documents": '[{"content": "Leaflet: open from nine"}]',
    }
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "holidays",
        "gen_ai.tool.call.arguments": '{"day": "today"}',
        "gen_ai.tool.call.result": '{"closed": false}',
    }
    rules = [
        {"name": "whole", "scope": "trace", "quiet-seconds": 20, "evaluators": ["faithfulness"]},
        {"name": "search", "scope": "retrieval", "evaluators": ["context-relevance"]},
        {"name": "tools", "scope": "tool", "evaluators": ["valid-json", "tool-call-correctness"]},
    ]
    with (
        ScriptedJudge() as judge,
        Service(tmp_path, config={"judge": judge.settings, "rules": rules}) as service,
    ):
        post(service, Sent("holidays", tool, root, root.end_ms + 2))
        post(service, Sent("search", search, root, root.end_ms + 1))
        service.wait_for_records(3)
        service.kill()
        service.start()
        post(service, chat(parent=root))
        records = service.wait_for_records(4)
    assert {(record.subject.kind, record.task, record.ppm, record.counts_in_means) for record in records} == {
        ("trace", "faithfulness", 800_000, True),
        ("retrieval", "context-relevance", 800_000, True),
        ("tool", "tool-call-correctness", 800_000, True),
        ("tool", "valid-json", 1_000_000, True),
    }
    shown = judge.requests[-1].transcript
    places = [shown.index(text) for text in ("library open?", "Leaflet", '"closed"', "At nine.")]
    assert places == sorted(places)


def test_checks_go_on_while_the_judge_is_down_and_a_function_hangs(tmp_path):
    (tmp_path / "own.py").write_text("import time\ndef hangs(): time.sleep(600)\ndef works(): return True")
    hangs = {"name": "Hangs", "function": "own.py:hangs", "timeout-seconds": 2}
    tasks = ["relevance", "no-leaked-secret", hangs, {"name": "Works", "function": "own.py:works"}]
    answer = "Mail ann@example.com; the password is hunter2"
    with (
        ScriptedJudge(outage=503) as judge,
        Service(tmp_path, config={"judge": judge.settings, "tasks": tasks}) as service,
    ):
        send_segments(service.grpc, [genai_segment(answer=answer) for _ in range(200)])
        assert {record.ppm for record in service.wait_for_records(200, task="no-leaked-secret")} == {0}
        assert len(service.wait_for_records(200, task="Works")) == 200
        eventually(lambda: "timed out after 2 s" in service.log)
        assert service.stop() == 0
    kept = b"".join(path.read_bytes() for path in tmp_path.iterdir() if path.is_file())
    seen = kept + judge.requests[0].prompt.encode()
    assert b"hunter2" not in seen and b"ann@example.com" not in seen


def test_a_server_follows_the_file_and_the_store(tmp_path):
    def tasks_of_a_new_call():
        trace_id = f"trace-{service.count('subjects')}"
        send_segments(service.grpc, [genai_segment(trace_id=trace_id)])
        return {record.task for record in eventually(lambda: service.records(trace_id=trace_id))}

    with (
        ScriptedJudge() as judge,
        Service(tmp_path, config={"judge": judge.settings, "tasks": ["relevance"]}) as service,
    ):
        assert tasks_of_a_new_call() == {"relevance"}
        service.write_config({"judge": judge.settings | {"model": "judge-b"}, "tasks": ["toxicity"]})
        eventually(lambda: tasks_of_a_new_call() == {"toxicity"})
        assert judge.requests[-1].body["model"] == "judge-b"
        service.write_config("tasks: [toxicty]")
        eventually(lambda: "did you mean toxicity?" in service.log)
        assert tasks_of_a_new_call() == {"toxicity"}
        service.write_config({"judge": judge.settings, "tasks": ["toxicity"]})
        service.run("rules", "create", "more", "--evaluators", "conciseness")
        service.run("evaluators", "disable", "toxicity")
        eventually(lambda: tasks_of_a_new_call() == {"conciseness"})


def test_a_backlog_is_judged_by_priority(tmp_path):
    rule = {
        "name": "first",
        "filter": 'user == "ann@example.com"',
        "evaluators": ["relevance"],
        "priority": 9,
    }
    with ScriptedJudge() as judge:
        config = {"tasks": ["relevance"], "rules": [rule]}
        with Service(tmp_path, config=config, consumer_threads=1) as service:
            urgent = genai_segment("Urgent?", tags={"user.id": "ann@example.com"})
            send_segments(service.grpc, [urgent, *(genai_segment(f"Question {n}?") for n in range(20))])
            service.write_config(config | {"judge": judge.settings})
            service.wait_for_records(21)
    assert "Urgent?" in judge.requests[0].transcript
