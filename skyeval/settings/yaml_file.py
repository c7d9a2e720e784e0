"""Reads a YAML file that people write, and remembers the line of every key."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from skyeval.model import UserError
from skyeval.settings.mistakes import Mistake, Mistakes, Place

MAX_BYTES = 2**20
MAX_VALUES = 100_000
MAX_DEPTH = 40

# YAML 1.1 would also read `no`, `12:30`, `007` and dates as something other than text.
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,17})")
_FRACTION = re.compile(r"-?(\d*\.\d+|\d+\.)([eE][-+]?\d{1,2})?")
_LOOK_ALIKE = re.compile(r"[ \w-]*(?:：|:?[\u00a0\u3000])", re.ASCII)
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}


class YamlFile:
    def __init__(self, path: Path, raw: bytes | None = None) -> None:
        """With `raw`, the path only names it in messages."""
        self.path = path
        self.as_typed: dict[Place, str] = {}
        self._lines: dict[Place, int] = {}
        try:
            if raw is None:
                with path.open("rb") as file:
                    raw = file.read(MAX_BYTES + 1)
            if len(raw) > MAX_BYTES:
                raise UserError(f"{path} is over 1 MiB: is it the right file?")
            root = yaml.compose(raw, yaml.SafeLoader)
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}") from None
        except yaml.reader.ReaderError as error:
            fix = "it is not text, or holds a control character: save it as UTF-8"
            line = (raw or b"")[: error.position].count(b"\n") + 1
            raise UserError(f"{path}:{line}: {fix}") from None
        except yaml.MarkedYAMLError as error:
            raise UserError(self._syntax(error, raw or b"")) from None
        except RecursionError:
            raise UserError(f"{path} is nested more than {MAX_DEPTH} deep") from None
        with self.placing_mistakes():
            self.data: Any = None if root is None else self._value(root, ())

    @contextmanager
    def placing_mistakes(self) -> Iterator[None]:
        """Adds the file and line to the Mistakes raised inside."""
        try:
            yield
        except Mistakes as found:
            lines = (f"{self.path}:{self._line(mistake.place)}: {mistake}" for mistake in found.mistakes)
            raise UserError("\n".join(lines)) from None

    def _line(self, place: Place) -> int:
        while place and place not in self._lines:
            place = place[:-1]
        return self._lines.get(place, 1)

    def _syntax(self, error: yaml.MarkedYAMLError, raw: bytes) -> str:
        """Leaves out PyYAML's excerpt of the line, which may hold a key."""
        problem, mark, start = error.problem or "", error.problem_mark, error.context_mark
        fix = "check the indentation, and put text that holds a colon or a quote in quotes"
        if "'\\t'" in problem:
            fix = "indent with spaces, not tabs"
        elif "escape" in problem:
            fix = "put text that holds a backslash in single quotes"
        elif "another document" in problem:
            fix = "keep one document in the file"
        elif "'`'" in problem:
            fix = "remove the code fence, and put text that starts with ` in quotes"
        for number, line in enumerate(raw.decode(errors="replace").splitlines(), 1):
            if mark and abs(number - 1 - mark.line) <= 1 and _LOOK_ALIKE.match(line):
                fix = f"line {number} has a non-breaking or full-width space or colon: type a plain one"
        if start and mark and start.line != mark.line:
            problem += f" ({error.context} from line {start.line + 1})"
        return f"{self.path}:{mark.line + 1 if mark else 1}: this is not valid YAML: {problem}: {fix}"

    def _value(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(place) > MAX_DEPTH or len(self._lines) > MAX_VALUES:
            raise Mistakes(Mistake(place[:1], f"over {MAX_VALUES} values, or nested over {MAX_DEPTH} deep"))
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*place, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        text = unicodedata.normalize("NFC", node.value)
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise Mistakes(Mistake(place, "put text that starts with ! in quotes"))
        if getattr(node, "style", None):
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins \u pairs
        self.as_typed[place] = text
        if _WHOLE.fullmatch(text):
            return int(text)
        if place[-1:] == ("model",):
            return text  # the model 4.10 is not 4.1
        return float(text) if _FRACTION.fullmatch(text) else _WORDS.get(text.lower(), text)

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise Mistakes(Mistake(place, "put text that starts with {{ in quotes"))
            inner = (*place, key.value)
            self._lines[inner] = key.start_mark.line + 1
            if key.value in own:
                raise Mistakes(Mistake(inner, "this key is here twice: keep one"))
            own[key.value] = self._value(value, inner)
        shared = own.pop("<<", [])
        for mapping in shared if isinstance(shared, list) else [shared]:
            if not isinstance(mapping, dict):
                raise Mistakes(Mistake((*place, "<<"), "name an anchor that holds keys and values"))
            merged = mapping | merged
        return merged | own
