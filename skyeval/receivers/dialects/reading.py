"""What a dialect finds on one span, and the shapes of message that all dialects share.

Libraries pass on much of what the application gave them, so any dialect may hold messages in the
shape of OpenTelemetry, OpenAI (chat or Responses), Anthropic, Gemini, Bedrock, LangChain or Vercel.
"""

import re
from typing import Any

from skyeval.model import Kind, Mark, Media, Message, Part, Reason, Text, ToolCall, ToolResult
from skyeval.receivers.dialects.keys import Numbered, first
from skyeval.receivers.dialects.text import clean, compact, data_url_type, load, name_of, without_base64

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "chatbot", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython"), "tool"),
}
_TEXTS = {"text", "input_text", "output_text", "refusal", "error-text"}
_THOUGHTS = {"reasoning", "thinking", "redacted_thinking", "reasoning_text", "summary_text", "compaction"}
_CALLS = {"tool_call", "tool-call", "tool_use", "function", "function_call", "custom_tool_call"}
_CALLS |= {"server_tool_call", "server_tool_use"}
_RESULTS = {"tool_call_response", "tool-result", "tool_result", "function_call_output"}
_RESULTS |= {"custom_tool_call_output", "server_tool_call_response"}
_MEDIA = re.compile(r"(?:input_|output_)?(image|audio|video|document|file|blob|uri|binary|media)(?:[_-]\w+)?")
_MEDIA_TYPE_KEYS = ("mime_type", "mediaType", "media_type", "mimeType")
# Gemini and Bedrock name a part by its only key.
_TYPE_BY_KEY = {
    **dict.fromkeys(("function_call", "functionCall", "toolUse", "tool_call"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), "tool_result"),
    **dict.fromkeys(("inline_data", "inlineData", "file_data", "fileData"), "file"),
    **{key: key for key in ("image", "video", "document")},
    "reasoningContent": "reasoning",
}
_BODIES = ("parts", "contents", "content", "text")
_MAX_TOOL_LINE = 300


class Reading:
    """Filled in by one dialect. `kind` is a Reason for a span that is never judged."""

    def __init__(self) -> None:
        self.kind: Kind | Reason | None = None
        self.input: list[Message] = []
        self.output: list[Message] = []
        self.tools: list[str] = []
        self.marks: set[Mark] = set()
        self.finish_reason = self.request_model = self.operation = self.source = ""
        self.last_turn_lost = False
        self._cut = Mark.INPUT_TRUNCATED  # the mark for the side being read

    def add_input(self, value: Any, role: str = "user") -> None:
        self._cut = Mark.INPUT_TRUNCATED
        items = self._items(value)
        messages = self._messages(items, role)
        self.input += messages
        if role == "user" and items:
            # Some libraries send a turn that has an image with no parts at all, and a cut takes the end.
            last = items[-1]
            emptied = type(last) is dict and last.get("role") == "user" and not any(map(last.get, _BODIES))
            cut_short = self._cut in self.marks and type(value) is str
            self.last_turn_lost = emptied or (
                cut_short and (not messages or messages[-1].role == "assistant")
            )

    def add_output(self, value: Any) -> None:
        """Of several choices, only the first is the answer."""
        self._cut = Mark.OUTPUT_TRUNCATED
        items = self._items(value)
        ends = [at for at, item in enumerate(items) if type(item) is dict and item.get("finish_reason")]
        if ends:
            self.finish_reason = name_of(items[ends[0]]["finish_reason"])
        self.output += self._messages(items[: ends[0] + 1] if len(ends) > 1 else items, "assistant")

    def add_answer(self, text: Any) -> None:
        """An answer that is known to be no list of messages, even if it is JSON."""
        if part := self._text(text):
            self.output.append(Message("assistant", (part,)))

    def add_tools(self, definitions: Any) -> None:
        definitions = load(definitions)[0]
        for definition in definitions if isinstance(definitions, list) else ():
            tool = load(definition)[0]
            if type(tool) is dict and type(tool := tool.get("function", tool)) is dict:
                self.tools.append(_tool_line(tool))

    def set_tool_run(self, name: Any, call_id: Any, arguments: Any, result: Any) -> None:
        self.kind, self.source, call_id = Kind.TOOL, name_of(name), name_of(call_id)
        self._cut = Mark.INPUT_TRUNCATED
        self.input = [Message("assistant", (ToolCall(self.source, self._data(arguments), call_id),))]
        if result is not None:
            self._cut = Mark.OUTPUT_TRUNCATED
            self.output = [Message("tool", (ToolResult(self._data(result), self.source, call_id),))]

    def set_retrieval(self, source: Any, query: Any, documents: Any) -> None:
        """Each document with any text becomes one message of the output."""
        self.kind, self.source = Kind.RETRIEVAL, name_of(source)
        if question := self._text(query):
            self.input = [Message("user", (question,))]
        self._cut = Mark.OUTPUT_TRUNCATED
        for item in self._items(documents):
            if type(item) is dict:
                item = first(item, "document", "kwargs", "node") or item
            if type(item) is dict:
                item = first(item, "content", "text", "page_content", "pageContent")
            if text := self._text(item):
                self.output.append(Message("tool", (text,)))

    def _items(self, value: Any) -> list[Any]:
        value, cut = load(value)
        if cut or (type(value) is Numbered and value.has_gaps):
            self.marks.add(self._cut)
        if isinstance(value, list):
            return value
        if type(value) is dict and type(inner := first(value, "messages", "choices")) is list:
            return inner
        return [] if value is None else [value]

    def _messages(self, items: list[Any], usual_role: str) -> list[Message]:
        messages: list[Message] = []
        for item in items:
            if type(item) is list:  # LangChain sends a batch of one
                messages += self._messages(item, usual_role)
                continue
            role, parts = self._message(item, usual_role)
            if parts:
                messages.append(Message(role, tuple(parts)))
        return messages

    def _message(self, item: Any, role: str) -> tuple[str, list[Part]]:
        if type(item) is not dict:
            return role, self._parts(item)
        sent = item.get("role")
        if sent is None:
            if type(inner := first(item, "message", "kwargs")) is dict:
                return self._message(inner, role)
            sent = item.get("type")
            if type(sent) is not str or sent not in _ROLES or sent == "function":
                if sent is not None or not item.keys() & {"parts", "content", "contents", "tool_calls"}:
                    parts = self._parts(item) if item and "index" not in item else []
                    return _speaker(role, parts), parts
        if type(sent) is str:
            role = _ROLES.get(sent) or _ROLES.get(sent.lower(), role)
        body = item.get("parts")
        if body is None:
            body = first(item, "contents", "content", "text", "refusal")
        parts = self._parts(body)
        if len(item) > 2 or body is None:
            if calls := first(item, "tool_calls", "toolCalls", "function_call"):
                self._add_calls(parts, load(calls)[0])
            if type(audio := item.get("audio")) is dict:
                parts += self._parts([{"type": "audio"}, audio.get("transcript")])
        if role == "tool":
            call_id, name = name_of(first(item, "tool_call_id", "id")), name_of(item.get("name"))
            parts = [ToolResult(self._data(p.text), name, call_id) if type(p) is Text else p for p in parts]
        elif parts and type(parts[0]) is ToolResult:
            role = _speaker(role, parts)
        return role, parts

    def _add_calls(self, parts: list[Part], calls: Any) -> None:
        known = {part.id for part in parts if type(part) is ToolCall and part.id}
        found = (
            self._call(call) for call in (calls if type(calls) is list else [calls]) if type(call) is dict
        )
        parts += [call for call in found if call.id not in known]

    def _parts(self, body: Any) -> list[Part]:
        parts = []
        for item in body if type(body) is list else (body,):
            if part := self._part(item) if type(item) is dict else self._text(item):
                parts.append(part)
        return parts

    def _part(self, item: dict[str, Any]) -> Part | None:
        kind = item.get("type")
        if type(kind) is not str:
            key = next((key for key in item if key in _TYPE_BY_KEY and type(item[key]) is dict), None)
            if key:
                kind, item = _TYPE_BY_KEY[key], item[key]
            elif item.get("thought") is True or not item:
                return None
            else:
                kind = "text" if type(item.get("text")) is str else ""
        if kind in _TEXTS:
            text = item.get("content") or first(item, "text", "refusal", "value")
            return self._media(item, "") if type(text) is bytes else self._text(text)
        if kind in _CALLS:
            return self._call(item)
        if kind in _RESULTS:
            return self._result(item)
        if kind in _THOUGHTS:
            return None
        if media := _MEDIA.fullmatch(kind):
            if kind != "file_search":
                return self._media(item, media[1])
        # A cut leaves the start of a part, with none of its text yet.
        return None if self._cut in self.marks and len(item) == 1 and kind else self._text(item)

    def _text(self, value: Any) -> Text | Media | None:
        if type(value) is bytes:
            return self._media({}, "file")
        text = clean(value) if type(value) is str else compact(value)
        return Text(self._readable(text)) if text and not text.isspace() else None

    def _readable(self, text: str) -> str:
        readable = without_base64(text)
        if len(readable) != len(text):
            self.marks.add(Mark.MEDIA_OMITTED)
        return readable

    def _call(self, item: dict[str, Any]) -> ToolCall:
        if type(inner := first(item, "tool_call", "server_tool_call")) is dict:
            item = item | inner
        function = inner if type(inner := first(item, "function", "custom")) is dict else item
        arguments = self._data(first(function, "arguments", "input", "args"))
        name = name_of(first(function, "name", "toolName"))
        return ToolCall(name, arguments, name_of(first(item, "call_id", "toolCallId", "toolUseId", "id")))

    def _result(self, item: dict[str, Any]) -> ToolResult:
        result = first(item, "response", "result", "output", "content", "server_tool_call_response")
        if type(result) is dict and result.keys() == {"type", "value"}:
            result = result["value"]
        call_id = first(item, "call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
        return ToolResult(self._data(result), name_of(first(item, "name", "toolName")), name_of(call_id))

    def _data(self, sent: Any) -> str:
        """A tool's arguments or result, often JSON inside a string, with no escapes or media left."""
        if type(sent) is str and sent.startswith('"'):
            inner, cut = load(f"[{sent}]")
            sent = inner[0] if type(inner) is list and len(inner) == 1 and not cut else sent
        value, cut = load(sent)
        if cut:
            self.marks.add(self._cut)
        if type(value) is list and value and all(map(_is_content_block, value)):
            parts = self._parts(value)
            return "\n".join(
                f"[{p.media_type}]" if type(p) is Media else getattr(p, "text", "") for p in parts
            )
        return self._readable(compact(value))

    def _media(self, item: dict[str, Any], word: str) -> Media:
        self.marks.add(Mark.MEDIA_OMITTED)
        vague = word in ("", "blob", "uri", "binary", "media")
        return Media(_media_type(item, 3) or name_of(item.get("modality")) or ("file" if vague else word))


def _speaker(role: str, parts: list[Part]) -> str:
    """Results are the tool's words and calls the assistant's, whatever role they were sent under."""
    if parts and all(type(part) is ToolResult for part in parts):
        return "tool"
    return "assistant" if parts and type(parts[0]) is ToolCall else role


def _is_content_block(item: Any) -> bool:
    if type(item) is not dict or type(kind := item.get("type")) is not str:
        return False
    if kind in _TEXTS:
        return item.keys() <= {"type", "text", "content", "annotations", "cache_control"}
    carries_bytes = item.keys() & {"data", "source", "image_url", "file_data", "modality"}
    return bool(carries_bytes and _MEDIA.fullmatch(kind))


def _media_type(item: dict[str, Any], depth: int) -> str:
    if named := name_of(first(item, *_MEDIA_TYPE_KEYS)):
        return named
    for value in item.values():
        if found := _media_type(value, depth - 1) if type(value) is dict and depth else data_url_type(value):
            return found
    return ""


def _tool_line(tool: dict[str, Any]) -> str:
    schema = load(first(tool, "parameters", "inputSchema", "input_schema", "parameters_json_schema"))[0]
    properties = schema.get("properties") if type(schema) is dict else None
    line = (
        f"{name_of(first(tool, 'name', 'type'))}({', '.join(properties) if type(properties) is dict else ''})"
    )
    if description := name_of(tool.get("description")):
        line += f": {description}"
    return " ".join(clean(line[:_MAX_TOOL_LINE]).split())
