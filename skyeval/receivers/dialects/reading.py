"""What a dialect finds on one span."""

from typing import Any

from skyeval.model import Kind, Mark, Message, Reason, ToolCall, ToolResult
from skyeval.receivers.dialects.keys import Numbered, first
from skyeval.receivers.dialects.shapes import Shapes
from skyeval.receivers.dialects.text import load, name_of
from skyeval.text import clean

_BODIES = ("parts", "contents", "content", "text")
_MESSAGE_KEYS = frozenset(("role", "parts", "message", "kwargs", "finish_reason"))
_MAX_TOOL_LINE = 300


class Reading:
    """Filled in by one dialect. `kind` is a Reason for a span that is never judged."""

    kind: Kind | Reason | None = None
    operation = ""
    finish_reason = ""
    source = ""  # the name of the tool or data source
    last_turn_lost = False

    def __init__(self) -> None:
        self.input: list[Message] = []
        self.output: list[Message] = []
        self.tools: list[str] = []
        self.marks: set[Mark] = set()
        self.names: dict[str, str] = {}  # fields of the subject that no attribute holds by itself

    def add_input(self, value: Any, role: str = "user") -> None:
        items, cut = self._items(value, Mark.INPUT_TRUNCATED)
        messages = Shapes(self.marks, Mark.INPUT_TRUNCATED).messages(items, role)
        self.input += messages
        if role == "user" and items:
            # Some libraries send a turn that has several parts with none at all, and a cut takes the end.
            last = items[-1]
            emptied = type(last) is dict and last.get("role") == "user" and not any(map(last.get, _BODIES))
            self.last_turn_lost = emptied or (cut and (not messages or messages[-1].role == "assistant"))

    def add_output(self, value: Any) -> None:
        """Of several choices, only the first is the answer."""
        items, _ = self._items(value, Mark.OUTPUT_TRUNCATED)
        ends = [at for at, item in enumerate(items) if type(item) is dict and item.get("finish_reason")]
        if ends:
            self.finish_reason = name_of(items[ends[0]]["finish_reason"])
        chosen = items[: ends[0] + 1] if len(ends) > 1 else items
        self.output += Shapes(self.marks, Mark.OUTPUT_TRUNCATED).messages(chosen, "assistant")

    def add_answer(self, text: Any, calls: Any = None) -> None:
        """An answer that is known to be no list of messages, even if it is JSON."""
        self.add_output([{"role": "assistant", "content": text, "tool_calls": calls}])

    def add_tools(self, definitions: Any) -> None:
        definitions = load(definitions)[0]
        for definition in definitions if isinstance(definitions, list) else ():
            tool = load(definition)[0]
            if type(tool) is dict and type(tool := tool.get("function", tool)) is dict:
                self.tools.append(_tool_line(tool))

    def set_tool_run(self, name: Any, call_id: Any, arguments: Any, result: Any) -> None:
        self.kind, self.source, call_id = Kind.TOOL, name_of(name), name_of(call_id)
        sent = Shapes(self.marks, Mark.INPUT_TRUNCATED).data(arguments)
        self.input = [Message("assistant", (ToolCall(self.source, sent, call_id),))]
        if result is not None:
            returned = Shapes(self.marks, Mark.OUTPUT_TRUNCATED).data(result)
            self.output = [Message("tool", (ToolResult(returned, self.source, call_id),))]

    def set_retrieval(self, source: Any, query: Any, documents: Any) -> None:
        """Each document with any text becomes one message of the output."""
        self.kind, self.source = Kind.RETRIEVAL, name_of(source)
        shapes = Shapes(self.marks, Mark.OUTPUT_TRUNCATED)
        if question := shapes.text(query):
            self.input = [Message("user", (question,))]
        documents, cut = load(documents)
        if cut:
            self.marks.add(Mark.OUTPUT_TRUNCATED)
        for item in documents if isinstance(documents, list) else [documents]:
            if type(item) is dict:
                item = first(item, "document", "kwargs", "node") or item
            if type(item) is dict:
                item = first(item, "content", "text", "page_content", "pageContent")
            if text := shapes.text(item):
                self.output.append(Message("tool", (text,)))

    def _items(self, sent: Any, mark: Mark) -> tuple[list[Any], bool]:
        """The messages, still as they were sent, and whether their end was cut off."""
        value, cut = load(sent)
        if cut or (type(value) is Numbered and value.has_gaps):
            self.marks.add(mark)
        if type(value) is dict and type(inner := first(value, "messages", "choices")) is list:
            value = inner
        items = value if isinstance(value, list) else [] if value is None else [value]
        if value is not sent and items and not _may_be_message(items[0], cut):
            return [sent], cut  # plain text that happens to be JSON
        return items, cut


def _may_be_message(item: Any, cut: bool) -> bool:
    if type(item) is list:
        return bool(item) and _may_be_message(item[0], cut)
    if type(item) is not dict:
        return False
    if not _MESSAGE_KEYS.isdisjoint(item) or item.keys() <= {"type", "content"}:
        return True
    return "type" in item and (cut or any(map(item.get, _BODIES)))


def _tool_line(tool: dict[str, Any]) -> str:
    schema = load(first(tool, "parameters", "inputSchema", "input_schema", "parameters_json_schema"))[0]
    properties = schema.get("properties") if type(schema) is dict else None
    line = (
        f"{name_of(first(tool, 'name', 'type'))}({', '.join(properties) if type(properties) is dict else ''})"
    )
    if description := name_of(tool.get("description")):
        line += f": {description}"
    return " ".join(clean(line[:_MAX_TOOL_LINE]).split())
