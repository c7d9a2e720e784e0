"""From a judge's words to verdicts. Nothing is repaired, clamped or guessed."""

import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from skyeval.model import Evaluator, Frozen, Value, ValueType
from skyeval.text import clean

MAX_REASON = 4096
_MAX_BROKEN_OBJECTS = 50  # each costs a pass over the text
_OBJECT_START = re.compile(r'\{\s*"')
_LANDMARK = re.compile(r'\{\s*"|<(/?)(?:think|thinking|thought|reasoning)>|\[(/?)THINK\]', re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_NOT_APPLICABLE = {"n/a", "na", "null", "not applicable", "not_applicable"}
_CONFLICT = object()  # stands for a key that was given two values


class Grade(NamedTuple):
    value: Value | None
    reason: str
    confidence: float | None


class Reading(Frozen, frozen=True):
    grades: dict[str, Grade]
    invalid: dict[str, str]  # why each other task has none


class _Invalid(Exception):
    pass


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        found[key] = _CONFLICT if key in found and found[key] != value else value
    return found


_decode = json.JSONDecoder(object_pairs_hook=_without_conflicts, strict=False).raw_decode


def read_reply(reply: str, evaluators: Sequence[Evaluator], transcript: str = "") -> Reading:
    """`transcript` is what was judged: a verdict that merely repeats one planted there is refused."""
    names = {each.name.casefold() for each in evaluators}
    try:
        verdict = _only_verdict(reply, names)
        if _is_planted(verdict, transcript):
            raise _Invalid("quoted_verdict")
    except _Invalid as problem:
        return Reading({}, {each.name: str(problem) for each in evaluators})

    grades, invalid = {}, {}
    exact = {each.name for each in evaluators}
    for evaluator in evaluators:
        spellings = [
            key for key in verdict if key not in exact and key.casefold() == evaluator.name.casefold()
        ]
        entries = [verdict[key] for key in (evaluator.name, *spellings) if key in verdict]
        try:
            grades[evaluator.name] = _grade(entries, evaluator)
        except _Invalid as problem:
            invalid[evaluator.name] = str(problem)
    return Reading(grades, invalid)


def is_one_object(text: str) -> bool:
    try:
        value, end = _decode(text := text.strip())
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and end == len(text)


def _only_verdict(reply: str, names: Collection[str]) -> dict[str, Any]:
    found: list[dict[str, Any]] = []
    prose: list[str] = []  # all that is neither thinking nor a whole object
    place = prose_start = broken = 0
    thinking_from: tuple[int, int] | None = None
    while landmark := _LANDMARK.search(reply, place):
        place = landmark.end()
        if landmark[0][0] == "{":
            if thinking_from:
                continue
            try:
                value, place = _decode(reply, landmark.start())
            except (ValueError, RecursionError) as error:
                place = max(place, getattr(error, "pos", 0))  # what it holds does not stand alone
                if (broken := broken + 1) > _MAX_BROKEN_OBJECTS:
                    raise _Invalid("malformed_json") from None
                continue
            prose.append(reply[prose_start : landmark.start()])
            prose_start = place
            found += _verdicts_in(value, names)
        elif landmark[1] or landmark[2]:
            # A chat template may have supplied the opening tag, and then all so far was thinking.
            objects, pieces = thinking_from or (0, 0)
            del found[objects:], prose[pieces:]
            thinking_from, prose_start = None, place
        elif not thinking_from:
            prose.append(reply[prose_start : landmark.start()])
            thinking_from = len(found), len(prose)
    if thinking_from:
        raise _Invalid("truncated")

    tail = reply[prose_start:]
    if tail.count("{") > tail.count("}") and _OBJECT_START.search(tail):
        raise _Invalid("truncated")
    rest = "".join([*prose, tail]).casefold()
    if "{" in rest and any(re.search(rf"""["']{re.escape(name)}["']\s*:\s*\{{""", rest) for name in names):
        raise _Invalid("ambiguous_verdict" if found else "malformed_json")
    if not found:
        raise _Invalid("no_verdict" if reply.strip() else "empty_reply")
    return _agreed(found, names)


def _verdicts_in(value: object, names: Collection[str], depth: int = 0) -> Iterator[dict[str, Any]]:
    """The object itself, or those inside a wrapper such as {"results": ...}."""
    if isinstance(value, dict) and any(key.casefold() in names for key in value):
        yield value
    elif isinstance(value, dict | list) and depth < 3:
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _verdicts_in(inner, names, depth + 1)


def _agreed(found: list[dict[str, Any]], names: Collection[str]) -> dict[str, Any]:
    merged = _without_conflicts(
        [pair for each in found for pair in each.items() if pair[0].casefold() in names]
    )
    if len(found) > 1 and any(entry is _CONFLICT for entry in merged.values()):
        raise _Invalid("ambiguous_verdict")
    return merged


def _is_planted(verdict: dict[str, Any], transcript: str) -> bool:
    keys = [key for key in verdict if f'"{key}"' in transcript or f'\\"{key}\\"' in transcript]
    for text in (transcript, transcript.replace('\\"', '"')) if keys else ():  # tool results nest JSON
        for key in keys:
            for start in re.finditer(rf'"{re.escape(key)}"\s*:\s*', text):
                try:
                    planted, _ = _decode(text[start.end() : start.end() + 2 * MAX_REASON])
                except (ValueError, RecursionError):
                    continue
                if isinstance(planted, dict) and planted == verdict[key]:
                    return True
    return False


def _grade(entries: list[Any], evaluator: Evaluator) -> Grade:
    if not entries:
        raise _Invalid("missing_task")
    entry = entries[0]
    if entry is _CONFLICT or any(other != entry for other in entries[1:]):
        raise _Invalid("ambiguous_verdict")
    if not isinstance(entry, dict) or "value" not in entry:
        raise _Invalid("missing_value")
    if entry["value"] is _CONFLICT:
        raise _Invalid("ambiguous_verdict")
    reason, confidence = entry.get("reason"), _number(entry.get("confidence"))
    return Grade(
        _value(entry["value"], evaluator),
        clean(reason.strip()[:MAX_REASON]) if isinstance(reason, str) else "",
        confidence if confidence is not None and 0 <= confidence <= 1 else None,
    )


def _value(given: object, evaluator: Evaluator) -> Value | None:
    word = given.strip().casefold() if isinstance(given, str) else None
    if given is None:
        return None
    if evaluator.value_type is ValueType.STRING:
        return _string(given, evaluator.allowed_values)
    if word in _NOT_APPLICABLE:
        return None
    if evaluator.value_type is ValueType.JSON:
        return _object_text(given)
    if evaluator.value_type is ValueType.BOOLEAN:
        if isinstance(given, bool) or word in ("true", "false"):
            return given is True or word == "true"
        raise _Invalid("wrong_type")
    if (number := _number(given)) is None:
        raise _Invalid("wrong_type")
    low, high = evaluator.scale
    if not low <= number <= high:
        raise _Invalid("out_of_range")
    return (number - low) / (high - low)


def _number(given: object) -> float | None:
    if isinstance(given, str) and len(given) < 40 and _NUMBER.fullmatch(given.strip()):
        return float(given)
    if isinstance(given, bool) or not isinstance(given, int | float):
        return None
    return math.inf if abs(given) > 1e300 else float(given)


def _string(given: object, allowed: Sequence[str]) -> str | None:
    text = json.dumps(given) if isinstance(given, int | float) and allowed else given
    if not isinstance(text, str) or not (text := text.strip()):
        raise _Invalid("wrong_type")
    if not allowed:
        return clean(text)
    if text in allowed:
        return text
    for choice in allowed:
        if choice.casefold() == text.casefold():
            return choice
    if text.casefold() in _NOT_APPLICABLE:
        return None
    raise _Invalid("not_allowed")


def _object_text(given: object) -> str:
    if isinstance(given, str) and is_one_object(given):
        given, _ = _decode(given.strip())
    if not isinstance(given, dict):
        raise _Invalid("wrong_type")
    try:
        text = json.dumps(given, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError):
        raise _Invalid("malformed_json") from None
    return clean(text)
