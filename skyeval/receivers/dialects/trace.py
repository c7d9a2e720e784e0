"""How the spans of one trace bear on each other: what a model was shown, and which spans only repeat."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from skyeval.model import (
    Arrival,
    Call,
    Evidence,
    Kind,
    Mark,
    Message,
    Reason,
    Skipped,
    Subject,
    Text,
    ToolResult,
    Unjoined,
)
from skyeval.receivers.dialects.text import name_of
from skyeval.receivers.limits import MAX_CONTEXT_LENGTH, MAX_CONTEXT_SPANS, MAX_NESTING
from skyeval.receivers.span import Span

Parents = dict[str, str | None]  # by span_key
_WHO = ("session", "user", "prompt_version")


def ancestors(call: Call, parents: Parents) -> Iterator[str]:
    key = parents.get(call.subject.ref.span_key)
    for _ in range(MAX_NESTING):  # ids that form a ring never reach a root
        if key is None:
            return
        yield key
        key = parents.get(key)


def repeats(calls: list[Call], parents: Parents, names: dict[str, str]) -> dict[str, Call]:
    """With a framework and its client library both instrumented, one request has a span inside a span.

    Maps the key of each outer span to the inner call. Some frameworks make the two siblings.
    """
    found: dict[str, Call] = {}
    latest: dict[tuple[str, ...], Call] = {}
    for inner in sorted(calls, key=lambda call: (call.subject.start_ms, -call.subject.end_ms)):
        said = (inner.content.question, inner.content.answer, *(t.name for t in inner.content.tool_calls()))
        outer, latest[said] = latest.get(said), inner
        if outer is None or outer.subject.ref == inner.subject.ref:
            continue
        if inner.subject.ref.span_key in ancestors(outer, parents):  # they began in the same millisecond
            outer, inner = inner, outer
        key = outer.subject.ref.span_key
        if key in ancestors(inner, parents) or _is_twin(outer.subject, inner.subject, names):
            found[key] = inner
    return found


def _is_twin(outer: Subject, inner: Subject, names: dict[str, str]) -> bool:
    """Equal requests made side by side are no twins, and one library gives their spans one name."""
    around = outer.end_ms >= inner.end_ms and outer.model == inner.model
    return around and outer.ref.span_id is not None and names[outer.key] != names[inner.key]


class Sources:
    """The tool and retrieval spans of a trace."""

    def __init__(self, sources: list[tuple[str, Call]], parents: Parents) -> None:
        self._sources = sorted(sources, key=lambda named: named[1].subject.start_ms)
        self._starts = [source.subject.start_ms for _, source in self._sources]
        self._parents = parents

    def add_to(self, call: Call) -> Call:
        """Give the call the latest results that its model could have seen and its messages do not hold."""
        stop = bisect_right(self._starts, call.subject.end_ms)
        seen = [
            named
            for named in self._sources[max(0, stop - MAX_CONTEXT_SPANS) : stop]
            if self._saw(call, named[1])
        ]
        if not seen:
            return call
        content = call.content
        shown = "\n".join(_texts(content.input))
        answered = {
            p.id for message in content.input for p in message.parts if type(p) is ToolResult and p.id
        }
        context: dict[str, Evidence] = {}
        marks, room = set(content.marks), MAX_CONTEXT_LENGTH
        for name, source in reversed(seen):
            if _call_id(source) in answered:
                continue
            for text in reversed([*_texts(source.content.output)]):
                if room <= 0:
                    marks.add(Mark.INPUT_TRUNCATED)
                    break
                kept = text[:room]
                if text not in context and not _holds(shown, kept):
                    context[text] = Evidence(name, kept)
                    room -= len(kept)
                    if len(kept) < len(text) or Mark.OUTPUT_TRUNCATED in source.content.marks:
                        marks.add(Mark.INPUT_TRUNCATED)
                    marks |= source.content.marks & {Mark.MEDIA_OMITTED}
        found = tuple(reversed(context.values()))
        return Call(call.subject, replace(content, context=found, marks=frozenset(marks)))

    def _saw(self, call: Call, source: Call) -> bool:
        model, other = call.subject, source.subject
        if other.kind is Kind.TOOL and not call.content.answer:
            asked = {tool.id or tool.name for tool in call.content.tool_calls()}
            if (tool := next(iter(_results(source)), None)) and (tool.id in asked or tool.name in asked):
                return other.end_ms < model.start_ms  # else this call is the one that asked for it
        if other.ref.span_key in ancestors(call, self._parents):
            return False
        if model.ref.segment_id is not None and model.ref.segment_id == other.ref.segment_id:
            # A segment is one thread, whose spans are numbered in the order they began.
            earlier = (other.ref.span_index or 0) < (model.ref.span_index or 0)
            return earlier or (other.end_ms <= model.end_ms and other.start_ms < model.end_ms)
        inside = other.end_ms <= model.end_ms and model.ref.span_key in ancestors(source, self._parents)
        return inside or other.end_ms <= model.start_ms


def _holds(shown: str, text: str) -> bool:
    """A result as short as `7` or `true` may be in the messages by chance."""
    return text in shown if len(text) > 12 else f"\n{text}\n" in f"\n{shown}\n"


def _texts(messages: tuple[Message, ...]) -> Iterator[str]:
    for message in messages:
        for part in message.parts:
            if text := part.text if type(part) is Text else part.result if type(part) is ToolResult else "":
                yield text.strip()


def _results(source: Call) -> list[ToolResult]:
    return [part for message in source.content.output for part in message.parts if type(part) is ToolResult]


def _call_id(source: Call) -> str:
    return next((result.id for result in _results(source)), "")


def relate(arrivals: list[Arrival], sources: list[tuple[str, Call]], spans: list[Span]) -> list[Arrival]:
    """One trace's arrivals, with repeats set aside and context added. Each source comes with its name."""
    calls = {
        call.subject.key: call for call in arrivals if type(call) is Call and call.subject.kind is Kind.LLM
    }
    parents = {name_of(span.ref.span_key): span.parent_key for span in spans}
    names = defaultdict(str, {span.ref.span_key: span.name for span in spans})
    inner_calls = repeats([*calls.values()], parents, names) if len(calls) > 1 else {}
    outer_calls = {inner.subject.key: calls[key] for key, inner in inner_calls.items()}
    evidence = Sources(sources, parents)

    def related(arrival: Arrival) -> Arrival:
        if type(arrival) is Unjoined:
            subject = arrival.call.subject
            parent = calls.get(parents.get(subject.key) or "")
            if parent and parent.subject.model == subject.model:  # a client's own span, which has no text
                return Skipped(subject, Reason.DUPLICATE)
            return Unjoined(evidence.add_to(arrival.call))
        if type(arrival) is not Call or arrival.subject.kind is not Kind.LLM:
            return arrival
        if arrival.subject.key in inner_calls:
            return Skipped(arrival.subject, Reason.PARENT_SPAN)
        if outer := outer_calls.get(arrival.subject.key):  # only the framework knows who asked
            known = {name: getattr(arrival.subject, name) or getattr(outer.subject, name) for name in _WHO}
            arrival = Call(replace(arrival.subject, **known), arrival.content)
        return evidence.add_to(arrival)

    return list(map(related, arrivals))
