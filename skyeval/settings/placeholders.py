"""SkyWalking's ${NAME:default} placeholders, which it fills under `judge` only."""

import os
import re
from collections.abc import Mapping
from typing import Any

# A default may hold other placeholders, so the innermost are filled first.
_INNERMOST = re.compile(r"\$\{([^{}:]*)(?::((?:[^{}$]|\$(?!\{)|\{[^{}]*\})*+))?\}")
_MAX_NESTING = 8


def filled(value: Any, siblings: Mapping[str, Any]) -> Any:
    """A name is looked up in the environment, then among the section's other keys. Unset is empty."""
    if isinstance(value, dict):
        return {key: filled(inner, value) for key, inner in value.items()}
    if isinstance(value, list):
        return [filled(inner, siblings) for inner in value]
    if not isinstance(value, str):
        return value

    def look_up(found: re.Match[str]) -> str:
        name, default = found[1], found[2] or ""
        sibling = siblings.get(name)
        return os.environ.get(name, default if sibling in (None, value) else str(sibling))

    text = value
    for _ in range(_MAX_NESTING):
        text = _INNERMOST.sub(look_up, text)
    # SkyWalking reads the result as YAML, so ${KEY:""} is empty.
    quoted = re.fullmatch(r"""(["'])(.*)\1""", text) if text != value else None
    return quoted[2] if quoted else text
