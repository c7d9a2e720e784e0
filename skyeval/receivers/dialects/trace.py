"""How the spans of one trace bear on each other: which only repeat another, and which give context."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from skyeval.model import (
    Arrival,
    Call,
    Kind,
    Reason,
    Skipped,
    Subject,
    Unjoined,
)
from skyeval.receivers.dialects.evidence import Sources
from skyeval.receivers.dialects.text import name_of
from skyeval.receivers.limits import MAX_NESTING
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


def relate(arrivals: list[Arrival], sources: list[tuple[str, Call]], spans: list[Span]) -> list[Arrival]:
    """One trace's arrivals, with repeats set aside and context added. Each source comes with its name."""
    calls = {
        call.subject.key: call for call in arrivals if type(call) is Call and call.subject.kind is Kind.LLM
    }
    parents = {name_of(span.ref.span_key): span.parent_key for span in spans}
    names = defaultdict(str, {span.ref.span_key: span.name for span in spans})
    inner_calls = repeats([*calls.values()], parents, names) if len(calls) > 1 else {}
    outer_calls = {inner.subject.key: calls[key] for key, inner in inner_calls.items()}
    evidence = Sources(sources, lambda call: frozenset(ancestors(call, parents)))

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
