"""A subject's content as the judge reads it: tagged, escaped, and cut to a length."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from skyeval.model import Content, Frozen, Mark, Media, Message, Text, ToolCall
from skyeval.text import clean

_OUR_TAGS = "system|user|assistant|answer|tool_call|tool_result|tools|context|expected|data|note|example"
# Model servers read a chat template's control tokens even inside a message.
_CONTROL_TAGS = r"think(?:ing)?|thought|reasoning|(?:start|end)_of_turn|[be]os|s(?=>)|<SYS"
_TAG_START = re.compile(
    rf"[<＜](?=[|｜]|[\s/\u200b-\u200f\u2060\ufeff]*+(?:{_OUR_TAGS}|{_CONTROL_TAGS})(?![\w-]))", re.IGNORECASE
)
_BRACKET_START = re.compile(r"\[(?=/?(?:INST|SYSTEM_PROMPT)\])")
_ROLE_TAGS = {"system": "system", "developer": "system", "assistant": "assistant", "tool": "tool_result"}
_REPLACED_PARTS = ("input", "output", "context", "expected")
_SHORTEST_USEFUL = 200
_CUT = " [...cut...] "


class Transcript(Frozen, frozen=True):
    text: str
    marks: frozenset[Mark]


class _Block(NamedTuple):
    tag: str
    text: str
    turn: int = -1  # the place of its message

    def __str__(self) -> str:
        return f"<{self.tag}>{self.text}</{self.tag}>"

    @property
    def size(self) -> int:
        return len(self.text) + self.overhead

    @property
    def overhead(self) -> int:
        return 2 * len(self.tag) + len("<></>\n")


def escape(text: str) -> str:
    """Disarm only what could pass for a delimiter, so that code and markup stay readable."""
    text = clean(text)
    if "<" in text or "＜" in text:
        text = _TAG_START.sub("&lt;", text)
    return _BRACKET_START.sub("&#91;", text)


def render(
    content: Content, variables: Mapping[str, str], max_length: int, show_tools: bool = False
) -> Transcript:
    """`max_length` bounds the input with its evidence, and the answer, each on its own."""
    marks = set(content.marks)
    inputs, outputs = content.input, content.output
    if "input" in variables:
        inputs = (Message("user", (Text(variables["input"]),)),)
        marks.discard(Mark.QUESTION_MISSING)
    if "output" in variables:
        outputs = (Message("assistant", (Text(variables["output"]),)),)
        marks.discard(Mark.ANSWER_MISSING)
    if any(isinstance(part, Media) for message in inputs + outputs for part in message.parts):
        marks.add(Mark.MEDIA_OMITTED)
    if not inputs:
        marks.add(Mark.QUESTION_MISSING)
    if not outputs:
        marks.add(Mark.ANSWER_MISSING)

    before = [*_message_blocks(inputs), *_evidence_blocks(content, variables, show_tools)]
    if _size(before) > max_length:
        before = _fit_input(before, max_length)
        marks.add(Mark.INPUT_TRUNCATED)
    answer = list(_message_blocks(outputs))
    if _size(answer) > max_length:
        answer = list(_with_gaps(_fit(dict(enumerate(answer)), max_length), len(answer)))
        marks.add(Mark.OUTPUT_TRUNCATED)

    said = "\n".join(block.text if block.tag == "assistant" else str(block) for block in answer)
    lines = [*map(str, before), *_notes(marks), f"<answer>{said}</answer>"]
    return Transcript("\n".join(lines), frozenset(marks))


def _notes(marks: set[Mark]) -> Iterator[str]:
    unseen = {
        Mark.INPUT_TRUNCATED: "part of the input",
        Mark.OUTPUT_TRUNCATED: "part of the answer",
        Mark.MEDIA_OMITTED: "the media",
        Mark.QUESTION_MISSING: "the question",
    }
    if parts := [part for mark, part in unseen.items() if mark in marks]:
        yield f"<note>Cut from this record, through no fault of the answer: {', '.join(parts)}.</note>"


def _message_blocks(messages: Sequence[Message]) -> Iterator[_Block]:
    tool_names: dict[str, str] = {}
    for turn, message in enumerate(messages):
        words = [
            part.text if isinstance(part, Text) else f"[{part.media_type}]"
            for part in message.parts
            if isinstance(part, Text | Media)
        ]
        if said := "\n".join(words).strip():
            yield _Block(_ROLE_TAGS.get(message.role, "user"), escape(said), turn)
        for part in message.parts:
            if isinstance(part, ToolCall):
                tool_names[part.id] = part.name if part.id else ""
                yield _Block("tool_call", escape(f"{part.name} {part.arguments}"), turn)
            elif not isinstance(part, Text | Media):
                yield _Block(
                    "tool_result", _named(part.name or tool_names.get(part.id, ""), part.result), turn
                )


def _evidence_blocks(content: Content, variables: Mapping[str, str], show_tools: bool) -> Iterator[_Block]:
    if show_tools and content.tools:
        yield _Block("tools", escape("\n".join(content.tools)))
    if "context" in variables:
        yield _Block("context", escape(variables["context"]))
    else:
        yield from (_Block("context", _named(evidence.source, evidence.text)) for evidence in content.context)
    for name, value in variables.items():
        if name not in _REPLACED_PARTS:
            yield _Block("data", _named("{{" + name + "}}", value))
    if (expected := variables.get("expected", content.expected)) is not None:
        yield _Block("expected", escape(expected))


def _named(name: str, text: str) -> str:
    return escape(f"{name}: {text}" if name else text)


def _size(blocks: Iterable[_Block]) -> int:
    return sum(block.size for block in blocks)


def _fit_input(blocks: list[_Block], room: int) -> list[_Block]:
    """The system prompt and the question come first, then this turn's evidence, then earlier turns."""
    question = max((block.turn for block in blocks if block.tag == "user"), default=-1)
    core, evidence, history = {}, {}, {}
    for place, block in enumerate(blocks):
        if block.tag in ("system", "expected") or (block.tag == "user" and block.turn == question):
            core[place] = block
        elif 0 <= block.turn < question:
            history[place] = block
        else:
            evidence[place] = block

    kept = _fit(core, room - min(_size(evidence.values()), room // 4))
    kept |= _fit(evidence, room - _size(kept.values()))
    room -= _size(kept.values())
    places = list(history)
    if places and history[places[0]].size <= room // 4:  # the opening often states the goal
        places.append(places.pop(0))
    for place in reversed(places):
        if room < min(_SHORTEST_USEFUL, history[place].size):
            break
        kept[place] = _shorten(history[place], room)
        room -= kept[place].size
    return list(_with_gaps(kept, len(blocks)))


def _fit(blocks: dict[int, _Block], room: int) -> dict[int, _Block]:
    """Short blocks stay whole and long ones share the rest. Of too many, the middle ones go."""
    places, kept, needed = list(blocks), [], 0
    for step in range(len(places)):
        place = places[step // 2] if step % 2 else places[-1 - step // 2]
        needed += min(blocks[place].size, _SHORTEST_USEFUL)
        if needed > room and step >= 2:
            break
        kept.append(place)
    fitted = {}
    for done, place in enumerate(sorted(kept, key=lambda place: blocks[place].size)):
        fitted[place] = _shorten(blocks[place], room // (len(kept) - done))
        room -= fitted[place].size
    return fitted


def _shorten(block: _Block, size: int) -> _Block:
    if block.size <= size:
        return block
    half = max(1, (size - block.overhead - len(_CUT)) // 2)
    return block._replace(text=block.text[:half] + _CUT + block.text[-half:])


def _with_gaps(kept: dict[int, _Block], count: int) -> Iterator[_Block]:
    expected = 0
    for place in [*sorted(kept), count]:
        if place > expected:
            yield _Block("note", f"{place - expected} cut")
        if place < count:
            yield kept[place]
        expected = place + 1
