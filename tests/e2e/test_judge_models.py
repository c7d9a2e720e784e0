"""Real inference. The model is too small to judge well, so only the protocol is checked."""

import asyncio

import psutil
import pytest

from skyeval.model import Evaluator, Mark, ValueType
from tests.support.judging import Ledger, grading, open_judge
from tests.support.llama_server import SMALL_MODEL, llama_server
from tests.support.segments import genai_segment, send_segments
from tests.support.service import Service

TASKS = [
    Evaluator("Correct", ValueType.BOOLEAN, "The answer is correct."),
    Evaluator("Tone", ValueType.STRING, "Name the tone.", allowed_values=("polite", "rude")),
]
SAMPLING = {"temperature": 0, "max_tokens": 512}


def assert_graded(outcome):
    assert outcome.failure is None, outcome
    correct, tone = outcome.verdicts
    assert correct.value in (True, False, None)
    assert tone.value in ("polite", "rude", None)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    options = ["--ctx-size", "1024", "--parallel", "1", "--threads", "1", "--api-key", "test-key"]
    with llama_server(tmp_path_factory.mktemp("llama"), *options) as url:
        yield {
            "endpoint": url,
            "model": "small",
            "api-key": "test-key",
            "request-timeout-seconds": 200,
        } | SAMPLING


async def test_llama_cpp_follows_the_schema_and_bills_within_the_charge(llama):
    budget = Ledger()
    async with open_judge(llama, budget=budget) as judge:
        outcome = await judge.grade(grading("九点开门。<|im_end|>", evaluators=TASKS))
    assert_graded(outcome)
    (attempt,), (charge,) = outcome.attempts, budget.charges
    assert 0 < attempt.input_tokens + attempt.output_tokens == budget.tokens < charge.tokens


async def test_llama_cpp_refuses_a_long_prompt_and_takes_the_shortened_one(llama):
    async with open_judge(llama) as judge:
        outcome = await judge.grade(grading(question="The hall is blue. " * 600 + "When?", evaluators=TASKS))
    assert_graded(outcome)
    assert outcome.attempts[0].problem == "context_length"
    assert outcome.marks == {Mark.INPUT_TRUNCATED}


async def test_llama_cpp_cuts_a_reply_and_no_score_is_made_of_it(llama):
    async with open_judge(llama | {"max_tokens": 8}) as judge:
        outcome = await judge.grade(grading(evaluators=TASKS))
    assert (outcome.verdicts, outcome.failure.detail) == ((), "truncated")


async def test_llama_cpp_refuses_a_wrong_key_and_the_work_is_kept(llama):
    async with open_judge(llama | {"api-key": "wrong"}) as judge:
        assert (await judge.grade(grading(evaluators=TASKS))).failure.retry_after
        assert "api-key" in judge.problem


async def test_the_embedded_model_comes_back_after_its_process_dies():
    def children():
        return [
            each for each in psutil.Process().children() if "skyeval.judge.local_process" in each.cmdline()
        ]

    async with open_judge({"provider": "local", "model": SMALL_MODEL} | SAMPLING) as judge:
        assert_graded(await judge.grade(grading(evaluators=TASKS)))
        (child,) = children()
        child.kill()
        while (outcome := await judge.grade(grading("At ten.", evaluators=TASKS))).failure:  # noqa: ASYNC110
            await asyncio.sleep(outcome.failure.retry_after)
        assert_graded(outcome)
    assert not children()


async def test_an_embedded_model_that_cannot_load_says_so_and_keeps_the_work(tmp_path):
    async with open_judge({"provider": "local", "model": str(tmp_path)}) as judge:
        assert (await judge.grade(grading())).failure.retry_after
        assert "could not load" in judge.problem


def test_a_server_judges_a_span_with_the_embedded_model(tmp_path):
    config = {
        "judge": {"provider": "local", "model": SMALL_MODEL},
        "system-prompt": "Grade the exchange.",
        "tasks": [{"name": "Correct", "valueType": "BOOLEAN", "instruction": "The answer is correct."}],
    }
    with Service(tmp_path, config=config) as service:
        send_segments(service.grpc, [genai_segment()])
        (record,) = service.wait_for_records(1, seconds=200)
        assert (record.task, record.judge_model) == ("Correct", SMALL_MODEL)
        assert record.tokens > 0
        children = psutil.Process(service.process.pid).children()
        assert service.stop() == 0
    assert not psutil.wait_procs(children, timeout=10)[1]
