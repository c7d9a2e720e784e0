import pytest

from skyeval.model import Content, Mark, Message, Text, ToolCall, ToolResult
from skyeval.rules.masking import Masker
from skyeval.rules.shortening import SHORTENED, length_of, shortened
from skyeval.settings.privacy import Privacy

MASKER = Masker(Privacy(), b"secret")
LIMIT = 40_000


def said(role, text):
    return Message(role, (Text(text),))


def short(content):
    return MASKER.mask_content(shortened(content, LIMIT, MASKER.mask_text))


def test_a_call_within_the_limit_is_left_alone():
    content = Content.of("q" * 39_000, "a" * 39_000)
    assert shortened(content, LIMIT, MASKER.mask_text) is content


def test_a_long_history_keeps_its_instructions_opening_question_and_latest_turns():
    history = [said(role, f"{role} {n} " + "so " * 99) for n in range(5000) for role in ("user", "assistant")]
    steps = [Message("tool", (ToolResult(f"step {n} " + "so " * 99),)) for n in range(5000)]
    system, question = said("system", "Be brief."), said("user", "And then?")
    sent = Content((system, *history, question, *steps), (said("assistant", "Done."),))
    kept = short(sent)
    assert kept.input[:3] == (system, history[0], question)
    assert (kept.input[-1], kept.output) == (steps[-1], sent.output)
    assert kept.marks == {Mark.INPUT_TRUNCATED}
    assert length_of(kept) < 1.1 * LIMIT < int(kept.attributes[SHORTENED])


@pytest.mark.parametrize("part", [Text, ToolResult, lambda text: ToolCall("search", text)])
def test_a_long_part_keeps_both_ends(part):
    kept = short(Content(output=(Message("assistant", (part("First " + "so " * 10**6 + "last"),)),)))
    assert all(word in str(kept.output) for word in ("First so", "[...cut...]", "so last"))
    assert (kept.marks, length_of(kept) < LIMIT) == ({Mark.OUTPUT_TRUNCATED}, True)


def test_very_many_empty_parts_and_tools_are_bounded_too():
    kept = short(Content((Message("user", (Text(""),) * 50_000),), tools=("search: finds things",) * 50_000))
    assert len(kept.tools) == 2000
    assert len(kept.input[0].parts) < 2000


@pytest.mark.parametrize("shift", range(0, 40, 7))
def test_no_piece_of_a_secret_is_left_at_a_cut(shift):
    text = "x" * shift + " zzzzzzzzzz@example.com 4111 1111 1111 1111, " * 3000 + "x" * shift
    question = short(Content.of(text, "Done.")).question
    assert not [piece for piece in ("zzzz", "@", "example", "111") if piece in question]
