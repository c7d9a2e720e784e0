"""From spans to `skyeval scores`, through a real server."""

import pytest

from tests.support.judge import ScriptedJudge, verdicts
from tests.support.segments import genai_segment, send_segments
from tests.support.service import Service


def test_scores_have_intervals_that_cached_verdicts_do_not_narrow(tmp_path, database_url):
    def reply(request):
        return verdicts(request, score=0.3 if "wrong" in request.transcript else 0.9)

    def calls(model, questions, repeats):
        return [
            genai_segment(f"Question {number} for {model}?", "wrong" if number % 2 else "right", model=model)
            for _ in range(repeats)
            for number in range(questions)
        ]

    with ScriptedJudge(reply) as judge, Service(tmp_path, judge, database_url=database_url) as service:
        send_segments(service.grpc, calls("varied", 120, repeats=1) + calls("repetitive", 6, repeats=20))
        service.wait_for_records(240 * 4)
        live = service.json("scores", "--task", "Relevance")
        service.kill()
        assert service.json("scores", "--task", "Relevance") == live

    repetitive, varied = live
    for row in live:
        assert (row["count"], row["mean"]) == (120, pytest.approx(0.6))
    assert 0.1 < varied["high"] - varied["low"] < 0.16  # Student's is 0.108, and sketches err wide
    assert repetitive["high"] - repetitive["low"] > 0.3
