"""Tests many filters against a call at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import re2

from skyeval.model import Call
from skyeval.settings.filters import MATCHED_PATTERNS, NAMED_ATTRIBUTES, Expression, Search, program
from skyeval.settings.patterns import compiled, utf8

_BATCH = 24  # CEL limits the size of one program
_LONGEST_REMEMBERED = 1000


class _Searches:
    """Patterns that look at the same field or attribute."""

    def __init__(self, searches: Sequence[Search]) -> None:
        self._field, self._attribute, _ = searches[0]
        self._patterns = [(search.name, compiled(search.pattern)) for search in searches]
        self._set: Any = re2.Set.SearchSet()
        try:
            for search in searches:
                self._set.Add(utf8(search.pattern))
            self._set.Compile()
        except re2.error:  # too large together
            self._set = None

    def found(self, call: Call) -> Iterable[str]:
        attributes = call.content.attributes
        text = utf8(
            getattr(call.subject, self._field) if self._field else attributes.get(self._attribute, "")
        )
        if self._set is None:
            return [name for name, pattern in self._patterns if pattern.search(text)]
        return [self._patterns[at][0] for at in self._set.Match(text) or ()]


class _Programs(NamedTuple):
    together: Any
    positions: list[int]
    alone: dict[int, Any]


class _Batch:
    """Filters that run as one program: entering CEL costs ten times what a comparison does."""

    def __init__(self, expressions: dict[int, Expression]) -> None:
        self._sources = {at: expression.source for at, expression in expressions.items()}
        read = {name for expression in expressions.values() for name in expression.variables}
        self._whole_map = "attributes" in read
        self._fields = sorted(read - {"attributes"})
        self._keys = sorted({key for expression in expressions.values() for key in expression.attributes})
        by_place = defaultdict(list)
        for search in {search for expression in expressions.values() for search in expression.searches}:
            by_place[search.field, search.attribute].append(search)
        self._searches = [_Searches(searches) for searches in by_place.values()]
        self._programs = self._compile({})
        self._remembered = lru_cache(maxsize=1024)(self._run)

    def _compile(self, alone: dict[int, Any]) -> _Programs:
        positions = [at for at in self._sources if at not in alone]
        try:
            return _Programs(program(f"[{','.join(map(self._bracketed, positions))}]"), positions, alone)
        except RuntimeError:  # too large together
            return self._compile({at: program(source) for at, source in self._sources.items()})

    def _bracketed(self, at: int) -> str:
        return f"({self._sources[at]}\n)"  # it may end in a comment

    def matching(self, call: Call) -> list[int]:
        subject, attributes = call.subject, call.content.attributes
        values = [getattr(subject, field) for field in self._fields]
        values += [attributes.get(key, "") for key in self._keys]
        found = tuple([name for searches in self._searches for name in searches.found(call)])
        if self._whole_map or sum(map(len, values)) > _LONGEST_REMEMBERED:
            return self._run(tuple(values), found, attributes)
        return self._remembered(tuple(values), found)

    def _run(
        self, values: tuple[str, ...], found: tuple[str, ...], attributes: dict[str, str] | None = None
    ) -> list[int]:
        data: dict[str, object] = dict(zip(self._fields, values, strict=False))
        data[NAMED_ATTRIBUTES] = dict(zip(self._keys, values[len(self._fields) :], strict=True))
        data[MATCHED_PATTERNS] = dict.fromkeys(found, True)
        data["attributes"] = attributes or {}
        together, positions, alone = self._programs
        results = _evaluate(together, data)
        if not isinstance(results, list):
            # One filter's error, such as int("x"), fails the list. From now on that filter runs alone.
            singles = {at: program(self._sources[at]) for at in positions}
            results = [_evaluate(single, data) for single in singles.values()]
            failed = [
                at for at, result in zip(positions, results, strict=True) if not isinstance(result, bool)
            ]
            self._programs = self._compile(alone | {at: singles[at] for at in failed or positions})
        matched = [at for at, result in zip(positions, results, strict=True) if result is True]
        return matched + [at for at, single in alone.items() if _evaluate(single, data) is True]


def _evaluate(compiled_program: Any, data: dict[str, object]) -> object:
    try:
        return compiled_program.eval(data=data).plain_value()
    except (RuntimeError, ValueError):  # past CEL's limit on iterations, or text that is not Unicode
        return None


class Filters:
    """`stored_as` is the masker's, so that user == "ann@example.com" matches though that is not stored."""

    def __init__(self, filters: Sequence[str], stored_as: Callable[[str], str] = str) -> None:
        self._always = [at for at, text in enumerate(filters) if not text]
        # Filters that read the same things go together, so that an answer can be remembered for longer.
        alike: dict[tuple[bool, ...], list[tuple[int, Expression]]] = defaultdict(list)
        for at, text in enumerate(filters):
            if text:
                expression = Expression(text, stored_as)
                read = expression.variables
                personal, converts = (
                    not read.isdisjoint({"user", "session"}),
                    "int(" in text or "double(" in text,
                )
                alike[personal, converts, bool(expression.attributes), "attributes" in read].append(
                    (at, expression)
                )
        self._batches = [
            _Batch(dict(group[start : start + _BATCH]))
            for group in alike.values()
            for start in range(0, len(group), _BATCH)
        ]

    def matching(self, call: Call) -> list[int]:
        """The positions of the filters that are true. One that fails on this call is not."""
        return sorted([*self._always, *(at for batch in self._batches for at in batch.matching(call))])
