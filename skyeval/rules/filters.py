"""Tests many filters against a call at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

from skyeval.model import Call
from skyeval.settings.filters import NAMED_ATTRIBUTES, Expression, program

_BATCH = 24  # CEL limits the size of one program
_LONGEST_REMEMBERED = 1000


class _Batch:
    """Filters that run as one program: entering CEL costs ten times what a comparison does."""

    def __init__(self, expressions: dict[int, Expression]) -> None:
        self._expressions = expressions
        read = {name for expression in expressions.values() for name in expression.variables}
        self._whole_map = "attributes" in read
        self._fields = sorted(read - {"attributes"})
        self._keys = sorted({key for expression in expressions.values() for key in expression.attributes})
        self._together = list(expressions)
        self._alone: dict[int, object] = {}
        self._program = self._compile()
        self._remembered = lru_cache(maxsize=1024)(self._run)

    def _compile(self) -> object:
        return program("[" + ",".join(f"({self._expressions[at].source}\n)" for at in self._together) + "]")

    def matching(self, call: Call) -> list[int]:
        subject, attributes = call.subject, call.content.attributes
        values = [getattr(subject, field) for field in self._fields]
        values += [attributes.get(key, "") for key in self._keys]
        if self._whole_map or sum(map(len, values)) > _LONGEST_REMEMBERED:
            return self._run(tuple(values), attributes)
        return self._remembered(tuple(values))

    def _run(self, values: tuple[str, ...], attributes: dict[str, str] | None = None) -> list[int]:
        data: dict[str, object] = dict(zip(self._fields, values, strict=False))
        data[NAMED_ATTRIBUTES] = dict(zip(self._keys, values[len(self._fields) :], strict=True))
        data["attributes"] = attributes or {}
        results = _evaluate(self._program, data)
        if not isinstance(results, list):
            # One filter's error, such as int("x"), fails the list. From now on that filter runs alone.
            singles = {at: program(self._expressions[at].source) for at in self._together}
            answers = {at: _evaluate(single, data) for at, single in singles.items()}
            self._alone |= {at: singles[at] for at in singles if not isinstance(answers[at], bool)}
            self._together = [at for at in singles if at not in self._alone]
            self._program = self._compile()
            results = [answers[at] for at in self._together]
        matched = [at for at, result in zip(self._together, results, strict=True) if result]
        return matched + [at for at, single in self._alone.items() if _evaluate(single, data) is True]


def _evaluate(compiled: object, data: dict[str, object]) -> object:
    try:
        return compiled.eval(data=data).plain_value()  # type: ignore[attr-defined]
    except (RuntimeError, ValueError):  # past CEL's limit on iterations, or text that is not Unicode
        return None


class Filters:
    """`stored_as` is the masker's, so that user == "ann@example.com" matches though that is not stored."""

    def __init__(self, filters: Sequence[str], stored_as: Callable[[str], str] = str) -> None:
        self._always = [at for at, text in enumerate(filters) if not text]
        # Filters on things that repeat, such as services and models, are kept apart: their answers do too.
        alike: dict[tuple[bool, ...], list[tuple[int, Expression]]] = defaultdict(list)
        for at, text in enumerate(filters):
            if text:
                expression = Expression(text, stored_as)
                read = expression.variables
                key = (bool(read & {"user", "session"}), bool(expression.attributes), "attributes" in read)
                alike[key].append((at, expression))
        self._batches = [
            _Batch(dict(group[start : start + _BATCH]))
            for group in alike.values()
            for start in range(0, len(group), _BATCH)
        ]

    def matching(self, call: Call) -> list[int]:
        """The positions of the filters that are true. One that fails on this call is not."""
        return sorted([*self._always, *(at for batch in self._batches for at in batch.matching(call))])
