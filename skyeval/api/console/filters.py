"""Reads what is typed into the pages' filters. Each mistake names its field."""

from collections.abc import Mapping, Sequence
from typing import Any

from skyeval.model import PPM, RecordQuery, Source, UserError
from skyeval.moments import parse_moment

ORDERS = ("newest", "oldest", "worst", "best")
_NAMES = ("service", "provider", "model", "task", "level", "judge_model", "evaluator_version", "run")
_TYPED = ("trace_id", "session", "user", "prompt_version")

Fields = Mapping[str, str]


def chosen(fields: Fields, name: str, choices: Sequence[str]) -> str:
    """The first choice is the default."""
    text = fields.get(name) or choices[0]
    if text not in choices:
        raise UserError(f"{name}: {text!r} is not one of {', '.join(choices)}")
    return text


def whole(fields: Fields, name: str, allowed: range) -> int | None:
    text = fields.get(name, "").strip()
    if text and not (text.isdecimal() and len(text) < 20 and int(text) in allowed):
        raise UserError(f"{name}: write a whole number from {allowed[0]:,} to {allowed[-1]:,}")
    return int(text) if text else None


def times(fields: Fields) -> tuple[int | None, int | None]:
    since, until = (_moment(fields, name) for name in ("since", "until"))
    if since is not None and until is not None and since > until:
        raise UserError("since: it is later than until, so nothing can match")
    return since, until


def _moment(fields: Fields, name: str) -> int | None:
    try:
        return parse_moment(fields[name]) if fields.get(name, "").strip() else None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def _ppm(fields: Fields, name: str) -> int | None:
    if not (text := fields.get(name, "").strip()):
        return None
    try:
        if 0 <= (score := float(text)) <= 1:
            return round(score * PPM)
    except ValueError:
        pass
    raise UserError(
        f"{name.replace('_', ' ')}: {text!r} is not a score: write a number from 0 to 1, such as 0.5"
    )


def record_query(fields: Fields) -> RecordQuery:
    order = chosen(fields, "order", ORDERS)
    low, high = _ppm(fields, "min_score"), _ppm(fields, "max_score")
    if low is not None and high is not None and low > high:
        raise UserError("min score: it is above max score, so nothing can match")
    exact: dict[str, Any] = {name: fields.get(name) or None for name in _NAMES}
    exact |= {name: fields.get(name, "").strip() or None for name in _TYPED}
    return RecordQuery(
        *times(fields),
        source=Source(chosen(fields, "source", list(Source))) if fields.get("source") else None,
        min_ppm=low,
        max_ppm=high,
        traffic_only=bool(fields.get("traffic")),
        by_score=order in ("worst", "best"),
        ascending=order in ("oldest", "worst"),
        **exact,
    )
