"""Bounds the text of a call, so that a huge one costs little to mask and to keep."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from msgspec.structs import replace

from skyeval.model import Content, Mark, Message, Part, Text, ToolCall, ToolResult

SHORTENED = "skyeval.shortened_from"  # an attribute: how many characters were sent
USUAL_LIMIT = 2**19  # characters of input, and of output: more than a model can write in one answer

_MARGIN = 8192  # longer than any secret
_OVERHEAD = 32  # of a part, so that very many empty ones count too
_CUT = " [...cut...] "

Mask = Callable[[str], str]


def _text_of(part: Part) -> str:
    if isinstance(part, Text):
        return part.text
    if isinstance(part, ToolCall):
        return part.arguments
    return part.result if isinstance(part, ToolResult) else ""


def _length(messages: Sequence[Message]) -> int:
    return sum([len(_text_of(part)) + _OVERHEAD for message in messages for part in message.parts])


def length_of(content: Content) -> int:
    beside = sum([len(evidence.text) for evidence in content.context]) + sum(map(len, content.tools))
    return _length(content.input) + _length(content.output) + beside


def shortened(content: Content, limit: int, mask: Mask) -> Content:
    """The input and the output each keep about `limit` characters: far more than a judge is shown."""
    given, answer = _shortened(content.input, limit, mask), _shortened(content.output, limit, mask)
    tools = content.tools
    if sum(map(len, tools)) > limit:
        ends = accumulate(map(len, tools))
        tools = tuple(tool for tool, end in zip(tools, ends, strict=True) if end <= limit)
    marks = {
        mark
        for mark, kept, sent in (
            (Mark.INPUT_TRUNCATED, given, content.input),
            (Mark.INPUT_TRUNCATED, tools, content.tools),
            (Mark.OUTPUT_TRUNCATED, answer, content.output),
        )
        if kept is not sent
    }
    if not marks:
        return content
    attributes = content.attributes | {SHORTENED: str(length_of(content))}
    return replace(
        content, input=given, output=answer, tools=tools, marks=content.marks | marks, attributes=attributes
    )


def _shortened(messages: tuple[Message, ...], limit: int, mask: Mask) -> tuple[Message, ...]:
    """The question and the system prompt come first, then the opening, then the latest parts."""
    if _length(messages) <= limit:
        return messages
    places = [(turn, at) for turn, message in enumerate(messages) for at in range(len(message.parts))]
    asked = [turn for turn, message in enumerate(messages) if message.role == "user" and message.text]
    question = [place for place in places if [place[0]] == asked[-1:]]
    system = [place for place in places if messages[place[0]].role == "system"]
    opening = [place for place in places if [place[0]] == asked[:1]]

    kept: dict[tuple[int, int], Part] = {}
    room, share = limit, limit // 4
    for group, most in ((question, share), (system, share), (opening, share // 4), (places[::-1], limit)):
        floor = max(0, room - most)
        for turn, at in group:
            if room <= floor:
                break
            if (turn, at) not in kept:
                kept[turn, at] = part = _cut(messages[turn].parts[at], min(most, share), mask)
                room -= len(_text_of(part)) + _OVERHEAD
    turns: dict[int, list[Part]] = {}
    for turn, at in sorted(kept):
        turns.setdefault(turn, []).append(kept[turn, at])
    return tuple(Message(messages[turn].role, tuple(parts)) for turn, parts in turns.items())


def _cut(part: Part, length: int, mask: Mask) -> Part:
    text, half = _text_of(part), length // 2
    if len(text) <= length + 2 * _MARGIN:
        return part
    # Half of a secret is no longer recognised, so each end is masked with a margin that then goes.
    text = mask(text[: half + _MARGIN])[:-_MARGIN] + _CUT + mask(text[-half - _MARGIN :])[_MARGIN:]
    if isinstance(part, ToolCall):
        return replace(part, arguments=text)
    return replace(part, result=text) if isinstance(part, ToolResult) else Text(text)
