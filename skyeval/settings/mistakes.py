"""Turns what a user wrote into a Section, or into mistakes that each have a place and a fix."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from skyeval.model import UserError
from skyeval.settings.section import Section

Place = tuple[str | int, ...]
SectionT = TypeVar("SectionT", bound=Section)

_FIXES = {
    "missing": "this key is required: add it",
    "model_type": "write keys and values here, indented, with a space after each colon",
    "dict_type": "write keys and values here, indented, with a space after each colon",
    "tuple_type": "write a list here: [a, b], or one item a line after a dash",
    "string_type": "write text here, in quotes if it holds a colon or starts with a bracket",
    "string_too_short": "this cannot be empty",
    "float_parsing": "write a plain number, such as 0.5",
    "int_parsing": "write a whole number, such as 30",
}


class Mistake(NamedTuple):
    place: Place
    fix: str

    def __str__(self) -> str:
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.place)
        return f"{key.removeprefix('.')}: {self.fix}" if key else self.fix


class Mistakes(UserError):
    def __init__(self, *mistakes: Mistake) -> None:
        super().__init__("\n".join(map(str, mistakes)))
        self.mistakes = mistakes


def suggest(given: str, known: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    near = difflib.get_close_matches(given.lower(), by_lower, n=1, cutoff=0.7)
    return f"did you mean {by_lower[near[0]]}?" if near else f"choose from {', '.join(by_lower.values())}"


def validated(section: type[SectionT], data: Any, as_typed: Mapping[Place, str] | None = None) -> SectionT:
    """`as_typed` has the spelling of values that look like numbers or booleans, for where text is wanted."""
    while True:
        try:
            return section.model_validate(data)
        except ValidationError as invalid:
            errors = invalid.errors()
        if not [error for error in errors if _mend(data, error, as_typed or {})]:
            raise Mistakes(*_explain(section, errors))


def _mend(data: Any, error: ErrorDetails, as_typed: Mapping[Place, str]) -> bool:
    """A key with no value is a key left out, and `name: 1.10` is the text 1.10."""
    place, given = error["loc"], error["input"]
    if not place or error["type"] == "extra_forbidden":
        return False
    try:
        for part in place[:-1]:
            data = data[part]
        if given is None and isinstance(data, dict):
            del data[place[-1]]
            return True
        if error["type"] == "string_type" and not isinstance(data[place[-1]], str):
            data[place[-1]] = as_typed[place]
            return True
    except (LookupError, TypeError):
        pass
    return False


def _explain(section: type[Section], errors: list[ErrorDetails]) -> Iterator[Mistake]:
    misspelt = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    inner = {error["loc"][:-1] for error in errors}
    for error in errors:
        place, kind = error["loc"], error["type"]
        if kind == "extra_forbidden":
            yield Mistake(place, f"no such key: {suggest(str(place[-1]), _keys_at(section, place[:-1]))}")
        elif not (kind == "missing" and place[:-1] in misspelt) and not (
            kind == "too_short" and place in inner
        ):
            said = error["msg"].removeprefix("Value error, ").replace("Input should", "it should", 1)
            yield Mistake(place, _FIXES.get(kind, said.replace("Tuple", "the list")))


def _keys_at(section: type[Section], place: Place) -> list[str]:
    for part in place:
        for name, field in section.model_fields.items():
            if part in (name, field.alias):
                section = next(_sections_in(field.annotation), section)
    return [field.alias or name for name, field in section.model_fields.items()]


def _sections_in(annotation: Any) -> Iterator[type[Section]]:
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in get_args(annotation):
        yield from _sections_in(argument)
