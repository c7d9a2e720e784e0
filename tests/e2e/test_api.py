"""docs/api.md, and the commands, against real processes."""

import json
import re
import subprocess

import grpc
import pytest
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from skyeval.api.rpc.service import SERVICE
from skyeval.client import Client, TraceRef
from tests.support.docs import DOCS, examples
from tests.support.judge import ScriptedJudge, refusal
from tests.support.segments import genai_segment, send_segments
from tests.support.service import COMMAND, Service

PAGE = (DOCS / "api.md").read_text()


@pytest.mark.parametrize("example", examples("api.md"), ids=str)
def test_the_commands_of_the_page(example, tmp_path):
    example.run(tmp_path)


def test_the_python_and_the_requests_of_the_page(tmp_path, capsys):
    with ScriptedJudge() as judge, Service(tmp_path, judge) as service:
        code = "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
        exec(code.replace("127.0.0.1:11810", service.grpc), {})
        printed = capsys.readouterr().out
        assert "Relevance good Matches the notes." in printed and "\n19 0.8\n" in printed

        requests = re.findall(r"-d '(.*)' \\\n.* (\S+)/(\w+)", PAGE)
        assert len(requests) == 2
        with grpc.insecure_channel(service.grpc) as channel:
            for body, name, method in requests:
                request = json_format.Parse(
                    body, GetMessageClass(SERVICE.methods_by_name[method].input_type)()
                )
                assert b"Relevance" in channel.unary_unary(f"/{name}/{method}")(request.SerializeToString())


def test_early_feedback_outlives_a_crash(tmp_path):
    with ScriptedJudge() as judge, Service(tmp_path, judge) as service:
        with Client(service.grpc) as client:
            span = TraceRef(trace_id="t", segment_id="s", span_index=1)
            assert client.submit_feedback(span, "thumbs_up", True).awaiting_span
        service.kill()
        service.start()
        send_segments(service.grpc, [genai_segment(trace_id="t", segment_id="s")])
        assert sorted(record.source for record in service.wait_for_records(5)) == ["external"] + ["judge"] * 4


def test_evaluate_needs_no_server_and_says_what_is_wrong(tmp_path):
    asked = ("evaluate", "-q", "When?", "-a", "At nine.\x1b[2J")
    unconfigured = Service(tmp_path).run(*asked, check=False)
    assert unconfigured.returncode == 1 and "missing endpoint" in unconfigured.stderr

    with ScriptedJudge() as judge:
        service = Service(tmp_path, judge)
        printed = service.json(*asked, "--system", "Be brief.", "--model", "m")
        assert [(r["run"], r["modelName"]) for r in printed["records"]] == [("api", "m")] * 4
        assert "<system>Be brief." in judge.requests[-1].transcript

        judge.reply = lambda _: refusal(401, "Wrong key.")
        partly = service.run(*asked, "-e", "toxicity,valid-json", "--json", check=False)
        assert partly.returncode == 1 and "toxicity" in partly.stderr
        assert [record["taskName"] for record in json.loads(partly.stdout)["records"]] == ["valid-json"]


@pytest.mark.parametrize(
    ("option", "file"), [("--dataset", "calls.csv"), ("--conversation", "records.jsonl")]
)
def test_an_export_is_a_dataset_that_the_judge_sees_as_before(tmp_path, option, file):
    turns = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "tool_calls": [{"id": "1", "name": "weather", "arguments": '{"city":"杭州"}'}]},
        {"role": "tool", "tool_call_id": "1", "content": "rain"},
    ]
    with ScriptedJudge() as judge:
        with Service(tmp_path / "live", judge) as live, Client(live.grpc) as client:
            client.evaluate('=几点, "开门"?', "- 九点\n- 十点", expected="'Nine'")
            client.evaluate("", "Yes.", messages=turns)
            live.run("records", option, "-o", tmp_path / file)
        first = sorted(request.transcript for request in judge.requests)
        judge.requests.clear()
        Service(tmp_path / "elsewhere", judge).run("experiment", "run", tmp_path / file, "--yes")
        assert sorted(request.transcript for request in judge.requests) == first


def test_an_export_stops_quietly_when_its_reader_does(tmp_path):
    with ScriptedJudge() as judge:
        service = Service(tmp_path, judge)
        service.run("evaluate", "-q", "Q", "-a", "word " * 20_000)
    command = [*COMMAND, "records", "--conversation"]
    with subprocess.Popen(command, env=service.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as export:
        assert export.stdout.read(12) == b'{"taskName":'
        export.stdout.close()
        assert export.stderr.read() == b""
