"""Compiles rules' filters, which are written in CEL: typed, free of side effects, and sure to end."""

import ast
import hashlib
import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, StringConstraints

from skyeval.settings.mistakes import suggest
from skyeval.settings.patterns import compiled

FIELDS = (
    "service",
    "instance",
    "endpoint",
    "provider",
    "model",
    "request_model",
    "operation",
    "session",
    "user",
    "prompt_version",
)
NAMED_ATTRIBUTES = "namedAttrs"
MATCHED_PATTERNS = "matchedPatterns"

_STRING = r"""[rR](?:"[^"\n]*"|'[^'\n]*')|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_TOKEN = re.compile(
    rf"""//[^\n]*
    | \bhas\(\s*attributes\.\w+\s*\)
    | (?: \battributes(?P<lookup>\s*\[\s*(?P<key>{_STRING})\s*\] | \.(?P<bare_key>\w++)(?!\s*\())
        | \b(?P<field>{"|".join(FIELDS)})\b | (?=\.matches\(\s*(?:{_STRING})\s*\)) )
      (?: \.matches\(\s*(?P<pattern>{_STRING})\s*\) )?
    | (?P<string>{_STRING})
    | \w+""",
    re.VERBOSE,
)


@cache
def _environment() -> Any:
    from cel_expr_python import cel  # type: ignore[import-untyped]
    from cel_expr_python.ext import ext_strings  # type: ignore[import-untyped]

    tags = cel.Type.Map(cel.Type.STRING, cel.Type.STRING)
    variables = dict.fromkeys(FIELDS, cel.Type.STRING) | {"attributes": tags, NAMED_ATTRIBUTES: tags}
    variables[MATCHED_PATTERNS] = cel.Type.Map(cel.Type.STRING, cel.Type.BOOL)
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])


def program(source: str) -> Any:
    return _environment().compile(source)


def _text(literal: str) -> str:
    try:
        return str(ast.literal_eval(literal))
    except SyntaxError:
        return literal  # CEL refuses it too, with the column


class Search(NamedTuple):
    """A pattern to look for in a field, or else in an attribute."""

    field: str
    attribute: str
    pattern: str

    @property
    def name(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]


class Expression:
    """A filter made ready to compile, and what it reads. Raises ValueError for a bad pattern.

    CEL fails on a key that a map lacks, so attributes named outright are read from a map that has them all.
    It also compiles a pattern anew on each use, so those are searched for beforehand.
    """

    def __init__(self, text: str, stored_as: Callable[[str], str] = str) -> None:
        self.variables: set[str] = set()
        self.attributes: set[str] = set()
        self.searches: set[Search] = set()
        self._stored_as = stored_as
        self._may_shadow = re.search(r"\.(all|exists|exists_one|map|filter)\s*\(", text)
        self.source = _TOKEN.sub(self._read, text)

    def _read(self, token: re.Match[str]) -> str:
        key = token["bare_key"] or (_text(token["key"]) if token["key"] else "")
        if token["pattern"]:
            compiled(pattern := _text(token["pattern"]))
            if (token["field"] or key) and not self._may_shadow:
                self.searches.add(search := Search(token["field"] or "", key, pattern))
                return f'("{search.name}" in {MATCHED_PATTERNS})'
        if token["lookup"]:
            self.attributes.add(key)
            return NAMED_ATTRIBUTES + token[0].removeprefix("attributes")
        if token["string"] and (stored := self._stored_as(_text(token[0]))) != _text(token[0]):
            return repr(stored)
        if token["field"]:
            self.variables.add(token["field"])
        elif token[0] == "attributes" or token[0].startswith("has("):
            self.variables.add("attributes")
        return token[0]


def _explained(said: str) -> str:
    found = re.search(r"<input>:(-?\d+):(-?\d+): (.*)", said)
    if not found:
        return "the filter is too long or nested too deep: split it, or use `in` with a list"
    line, column, cause = found.groups()
    if unknown := re.match(r"undeclared reference to '([\w.]+)'", cause):
        known = suggest(unknown[1], (*FIELDS, "attributes"))
        cause = f"{unknown[1]} is not a field or function (text goes in quotes): {known}"
    elif "select operation" in cause:
        cause = 'write an attribute whose name has dots as attributes["app.tier"]'
    elif "overload" in cause:
        cause += ': fields and attributes are text, so compare with "1", or convert with int() or double()'
    elif "Syntax error" in cause:
        cause += '. Write ==, &&, || and !, with plain quotes: service == "shop" && user != ""'
    return f"at column {column}{'' if line == '1' else f' of line {line}'}: {cause}"


def checked(text: str) -> str:
    """The filter, or ValueError with the column and the cause."""
    if not text:
        return text
    try:
        program(text)
        expression = Expression(text)
        gives = str(program(f"({expression.source}\n)").return_type())
        program(f"[({expression.source}\n)]")  # as it will run, among others
    except RuntimeError as error:
        raise ValueError(_explained(str(error))) from None
    if gives != "BOOL":
        raise ValueError('a filter must be true or false, such as service == "shop"')
    return text


Filter = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000), AfterValidator(checked)]
