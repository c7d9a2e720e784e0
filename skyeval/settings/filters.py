"""Compiles rules' filters, which are written in CEL: typed, free of side effects, and sure to end."""

import ast
import re
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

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
NAMED_ATTRIBUTES = "namedAttrs"  # as long as `attributes`, so that columns in errors stay right

_STRING = r"""[rR](?:"[^"\n]*"|'[^'\n]*')|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_TOKEN = re.compile(
    rf"""//[^\n]*
    | \bhas\(\s*attributes\.\w+\s*\)
    | \battributes(?P<lookup>\s*\[\s*(?P<key>{_STRING})\s*\] | \.(?P<field>\w++)(?!\s*\())
    | \.matches\(\s*(?P<pattern>{_STRING})\s*\)
    | (?P<string>{_STRING})
    | (?P<word>\w+)""",
    re.VERBOSE,
)


@cache
def _environment() -> Any:
    from cel_expr_python import cel  # type: ignore[import-untyped]
    from cel_expr_python.ext import ext_strings  # type: ignore[import-untyped]

    tags = cel.Type.Map(cel.Type.STRING, cel.Type.STRING)
    variables = dict.fromkeys(FIELDS, cel.Type.STRING) | {"attributes": tags, NAMED_ATTRIBUTES: tags}
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])


def program(source: str) -> Any:
    return _environment().compile(source)


def _text(literal: str) -> str:
    try:
        return str(ast.literal_eval(literal))
    except SyntaxError:
        return literal  # CEL refuses it too, with the column


class Expression:
    """A filter made ready to compile, and what it reads.

    CEL fails on a key that a map lacks, so attributes named outright are read from a map that has them all.
    """

    def __init__(self, text: str, stored_as: Callable[[str], str] = str) -> None:
        self.variables: set[str] = set()
        self.attributes: set[str] = set()
        self.patterns: list[str] = []
        self._stored_as = stored_as
        self.source = _TOKEN.sub(self._read, text)

    def _read(self, token: re.Match[str]) -> str:
        if token["lookup"]:
            self.attributes.add(token["field"] or _text(token["key"]))
            return NAMED_ATTRIBUTES + token["lookup"]
        if token["pattern"]:
            self.patterns.append(_text(token["pattern"]))
        elif token["string"]:
            literal = _text(token["string"])
            if (stored := self._stored_as(literal)) != literal:
                return repr(stored)
        elif token["word"] in FIELDS:
            self.variables.add(token["word"])
        elif token["word"] == "attributes" or token[0].startswith("has("):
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
    for pattern in expression.patterns:
        compiled(pattern)
    return text


Filter = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000), AfterValidator(checked)]
