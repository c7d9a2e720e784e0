"""Review by keyboard in a real browser, and comparison, on a real server. Screenshots land in tmp_path."""

import re
from random import Random

import pytest
from playwright.sync_api import expect

from skyeval.moments import DAY_MS, now_ms
from skyeval.settings.file import load_config
from tests.support.console import chromium
from tests.support.docs import CONFIG as CONFIG_FILE
from tests.support.docs import examples
from tests.support.fake_oap import FakeOap
from tests.support.judge import ScriptedJudge, verdicts
from tests.support.segments import genai_segment, send_segments
from tests.support.service import Service, eventually
from tests.support.storing import gold_set
from tests.support.verdicts import CONFIG, numbered, put_scores, write

ANSWERS = {
    "good": "It left our Leeds warehouse today, and arrives on Friday.",
    "rude": "Look it up yourself. <script>document.title = 1</script>",
    "wrong": "It arrived last year.",
}


def kind_of(text):
    return next(kind for kind, answer in ANSWERS.items() if answer[:12] in text)


def misses_rudeness(request):
    taught = "Rude." in request.instructions
    return verdicts(
        request, {"good": 0.9, "wrong": 0.1, "rude": 0.1 if taught else 0.8}[kind_of(request.transcript)]
    )


def orders(kinds, start=0, **fields):
    return [
        genai_segment(f"Where is order {at}?", ANSWERS[kind], **fields)
        for at, kind in enumerate(kinds, start)
    ]


def label_by_keyboard(page, count):
    for done in range(count):
        kind = kind_of(page.locator("#call").inner_text())
        if kind == "rude":
            page.keyboard.press("c")
            page.keyboard.type("Rude. 1 s g")
            page.keyboard.press("Enter")
            page.keyboard.press("g")
        with page.expect_navigation():
            page.keyboard.press("5" if kind == "good" else "1")
        expect(page.locator("#verdict")).to_contain_text("Matches the notes")
        yield done


def test_review_corrects_a_flattering_judge_and_teaches_it(tmp_path):
    with ScriptedJudge(misses_rudeness) as judge, Service(tmp_path, judge, config=CONFIG) as service:
        send_segments(service.grpc, orders(["good", "rude", "good", "wrong", "rude"] * 3))
        service.wait_for_records(15)
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1280, "height": 800})
            complaints = []
            page.on("console", lambda message: complaints.append(message.text))
            page.on("pageerror", lambda error: complaints.append(str(error)))

            def press(key):
                with page.expect_navigation():
                    page.keyboard.press(key)

            page.goto(f"{service.url}/console/review")
            press("d")
            first = page.locator("#call").inner_text()
            assert "Matches the notes" not in page.content()
            page.reload()
            assert page.locator("#call").inner_text() == first
            press("s")
            second = page.locator("#call").inner_text()
            press("3")
            press("u")
            assert page.locator("#call").inner_text() == second
            for done in label_by_keyboard(page, 14):
                if done == 5:
                    page.screenshot(path=tmp_path / "queue.png")
            expect(page.locator("main")).to_contain_text("any label on 1 skipped call")
            page.screenshot(path=tmp_path / "end.png")
            press("a")
            assert page.locator("#call").inner_text() == first
            page.set_viewport_size({"width": 390, "height": 800})
            page.screenshot(path=tmp_path / "narrow.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
            page.set_viewport_size({"width": 1280, "height": 800})
            list(label_by_keyboard(page, 1))
            press("r")
            expect(page.locator(".tile").first).to_contain_text("60%")
            page.screenshot(path=tmp_path / "report.png", full_page=True)

            (sample,) = service.json("labels")[0]["samples"]
            assert sample["corrected"]["mean"] == pytest.approx(0.4) and sample["judgeAlone"][
                "mean"
            ] == pytest.approx(0.7)
            gold = [one.label for one in service.read(gold_set)]
            assert len(gold) == 6 and {(one.note, one.value, one.random) for one in gold} == {
                ("Rude. 1 s g", 0, True)
            }

            page.get_by_role("button", name="Show to the judge").click()
            expect(page).to_have_url(re.compile("/console/evaluators/Helpful"))
            service.run("labels", "judge", "--yes")
            page.goto(f"{service.url}/console/review/tasks/Helpful")
            expect(page.locator(".tile").first).to_contain_text(re.compile("100%.*n=11"))
            page.screenshot(path=tmp_path / "taught.png")
            page.goto(f"{service.url}/console/review")
            page.screenshot(path=tmp_path / "start.png")
            assert not complaints

        example = re.search(r"order (\d+)\?", judge.requests[-1].instructions)[0]
        (taught,) = [one for one in service.read(gold_set) if example in one.call.content.question]
        service.run("forget", "--trace-id", taught.call.subject.ref.trace_id, "--yes")
        numbers = iter(range(1000, 10**6))

        def has_forgotten():
            send_segments(service.grpc, orders(["good"], next(numbers)))
            return example not in judge.requests[-1].prompt

        eventually(has_forgotten)
        service.stop()
        assert not any(example.encode() in path.read_bytes() for path in tmp_path.glob("skyeval.db*"))


def test_compare_gates_live_traffic_and_a_second_judge_reaches_no_oap(tmp_path):
    with (
        FakeOap() as oap,
        ScriptedJudge(misses_rudeness) as judge,
        Service(tmp_path, judge, config=CONFIG, oap_address=oap.address) as service,
    ):
        send_segments(service.grpc, orders(["good"] * 60, model="old"))
        send_segments(service.grpc, orders(["good", "wrong"] * 30, 60, model="new"))
        service.wait_for_records(120)
        assert service.run("compare", "models", "old", "new", check=False).returncode == 20
        assert service.run("compare", "models", "new", "old").stdout.endswith("within the thresholds.\n")
        eventually(lambda: service.count("outbox") == 0)
        means = service.json("scores")

        service.process.kill()  # so that anything meant for the OAP would stay in the outbox
        service.run("compare", "judges", "default", "cheap", "--yes")
        assert len(service.records(judge_model="judge-b")) == 120
        assert service.json("scores") == means and service.count("outbox") == 0


def seed_traffic(folder):
    (path := folder / CONFIG_FILE).write_text("tasks: [relevance]")
    random, scored = Random(1), []
    for model, prompt, mean, days in [
        ("gpt-4o", "v1", 0.8, 10),
        ("gpt-4o", "v2", 0.85, 3),
        ("gpt-4o-mini", "v2", 0.7, 3),
    ]:
        values = [round(min(1, random.gauss(mean, 0.05)), 2) for _ in range(300)]
        scored += numbered(
            values, len(scored), model=model, prompt_version=prompt, end_ms=now_ms() - days * DAY_MS
        )
    write(f"sqlite:///{folder}/skyeval.db", put_scores, load_config(path).evaluator("relevance"), scored)


@pytest.mark.parametrize("example", [*examples("review.md"), *examples("compare.md")], ids=str)
def test_the_example_works(example, tmp_path):
    seed_traffic(tmp_path)
    example.run(tmp_path)
