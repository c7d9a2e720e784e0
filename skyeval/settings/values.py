"""Kinds of value that several sections share."""

import unicodedata
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BeforeValidator, StringConstraints

T = TypeVar("T")


def _one_line(name: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Zl", "Zp") for character in name):
        raise ValueError("write the name on one line, with no control characters")
    return name


def _listed(value: object) -> object:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=512), AfterValidator(_one_line)
]
Several = Annotated[tuple[T, ...], BeforeValidator(_listed)]  # `a, b` is the list [a, b]
AnyCase = Annotated[T, BeforeValidator(_lower)]
