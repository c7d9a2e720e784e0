"""Users' regular expressions run on RE2, whose time is linear in the text whatever the pattern."""

from functools import lru_cache
from typing import Annotated, Any

import re2
from pydantic import AfterValidator, Field


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    """The pattern, to be run on `utf8(text)`. Raises ValueError."""
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(utf8(pattern), options)
    except re2.error as error:
        said = error.args[0].decode(errors="replace")
        raise ValueError(
            f"not a valid pattern ({said}). Patterns are RE2's: no lookaround or backreference, "
            "and \\x{4e00} in place of \\u4e00"
        ) from None


def utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _valid(pattern: str) -> str:
    compiled(pattern)
    return pattern


Pattern = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_valid)]
