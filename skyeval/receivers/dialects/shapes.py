"""The shapes of message that all dialects share.

Libraries pass on much of what the application gave them, so any dialect may hold messages in the
shape of OpenTelemetry, OpenAI (chat or Responses), Anthropic, Gemini, Bedrock, LangChain or Vercel.
"""

import re
from typing import Any

from skyeval.model import Mark, Media, Message, Part, Text, ToolCall, ToolResult
from skyeval.receivers.dialects.keys import first
from skyeval.receivers.dialects.text import compact, data_url_type, load, name_of, without_base64
from skyeval.text import clean

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot", "chatbot", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython"), "tool"),
}
_SPEAKERS = ("user", "assistant", "system")
_TEXTS = {"text", "input_text", "output_text", "refusal", "error-text"}
_THOUGHTS = {"reasoning", "thinking", "redacted_thinking", "reasoning_text", "summary_text", "compaction"}
_CALLS = {"tool_call", "tool-call", "tool_use", "function", "function_call", "custom_tool_call"}
_CALLS |= {"server_tool_call", "server_tool_use"}
_RESULTS = {"tool_call_response", "tool-result", "tool_result", "function_call_output"}
_RESULTS |= {"custom_tool_call_output", "server_tool_call_response"}
_KNOWN = _TEXTS | _THOUGHTS | _CALLS | _RESULTS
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
_BODIES = {"parts", "content", "contents", "tool_calls"}


class Shapes:
    """Reads one side of a call. `cut` is the mark to add where its text was cut."""

    def __init__(self, marks: set[Mark], cut: Mark) -> None:
        self._marks, self._cut = marks, cut

    def messages(self, items: list[Any], usual_role: str) -> list[Message]:
        messages: list[Message] = []
        for item in items:
            if message := self._usual_message(item):
                messages.append(message)
                continue
            if type(item) is list:  # LangChain sends a batch of one
                messages += self.messages(item, usual_role)
                continue
            role, parts = self._message(item, usual_role)
            if parts:
                messages.append(Message(role, tuple(parts)))
        return messages

    def _usual_message(self, item: Any) -> Message | None:
        """One text in OpenTelemetry's shape, as nearly all messages are, read without the general search."""
        try:
            role, (part,) = item["role"], item["parts"]
            if role in _SPEAKERS and part["type"] == "text" and "tool_calls" not in item:
                return Message(role, (text,)) if (text := self.text(part["content"])) else None
        except (KeyError, TypeError, ValueError):
            pass
        return None

    def _message(self, item: Any, role: str) -> tuple[str, list[Part]]:
        if type(item) is not dict:
            return role, self._parts(item)
        sent = item.get("role")
        if sent is None:
            if type(inner := first(item, "message", "kwargs")) is dict:
                return self._message(inner, role)
            sent = item.get("type")
            typed_by_role = type(sent) is str and sent in _ROLES and sent != "function"  # as LangChain does
            if not typed_by_role and (sent is not None or not item.keys() & _BODIES):
                parts = self._parts(item) if item.keys() - {"index", "finish_reason"} else []
                return _speaker(role, parts), parts
        if type(sent) is str:
            role = _ROLES.get(sent) or _ROLES.get(sent.lower(), role)
        body = item.get("parts")
        if body is None:
            body = first(item, "contents", "content", "text", "refusal")
        parts = self._parts(body)
        if len(item) > 2 or not parts:
            if calls := first(item, "tool_calls", "toolCalls", "function_call"):
                self._add_calls(parts, load(calls)[0])
            if type(audio := item.get("audio")) is dict:
                parts += self._parts([{"type": "audio"}, audio.get("transcript")])
        if role == "tool":
            call_id, name = name_of(first(item, "tool_call_id", "id")), name_of(item.get("name"))
            parts = [ToolResult(self.data(p.text), name, call_id) if type(p) is Text else p for p in parts]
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
            if part := self._part(item) if type(item) is dict else self.text(item):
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
            return self.text(text)
        if kind in _CALLS:
            return self._call(item)
        if kind in _RESULTS:
            return self._result(item)
        if kind in _THOUGHTS:
            return None
        if (media := _MEDIA.fullmatch(kind)) and kind != "file_search":
            return self._media(item, media[1])
        # A cut leaves the start of a part, with none of its text yet.
        return None if self._cut in self._marks and item.keys() == {"type"} else self.text(item)

    def text(self, value: Any) -> Text | Media | None:
        if type(value) is bytes:
            return self._media({}, "file")
        text = clean(value) if type(value) is str else compact(value)
        return Text(self._readable(text)) if text and not text.isspace() else None

    def _readable(self, text: str) -> str:
        readable = without_base64(text)
        if len(readable) != len(text):
            self._marks.add(Mark.MEDIA_OMITTED)
        return readable

    def _call(self, item: dict[str, Any]) -> ToolCall:
        if type(inner := first(item, "tool_call", "server_tool_call")) is dict:
            item = item | inner
        function = inner if type(inner := first(item, "function", "custom")) is dict else item
        arguments = self.data(first(function, "arguments", "input", "args"))
        name = name_of(first(function, "name", "toolName"))
        return ToolCall(name, arguments, name_of(first(item, "call_id", "toolCallId", "toolUseId", "id")))

    def _result(self, item: dict[str, Any]) -> ToolResult:
        result = first(item, "response", "result", "output", "content", "server_tool_call_response")
        if type(result) is dict and result.keys() == {"type", "value"}:
            result = result["value"]
        call_id = first(item, "call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
        return ToolResult(self.data(result), name_of(first(item, "name", "toolName")), name_of(call_id))

    def data(self, sent: Any) -> str:
        """A tool's arguments or result, often JSON inside a string, with no escapes or media left."""
        if type(sent) is str and sent.startswith('"'):
            inner, cut = load(f"[{sent}]")
            sent = inner[0] if type(inner) is list and len(inner) == 1 and not cut else sent
        value, cut = load(sent)
        if cut:
            self._marks.add(self._cut)
        if type(value) is list and value and all(map(_is_content_block, value)):
            parts = self._parts(value)
            return "\n".join(
                f"[{p.media_type}]" if type(p) is Media else getattr(p, "text", "") for p in parts
            )
        return self._readable(compact(value))

    def _media(self, item: dict[str, Any], word: str) -> Media:
        self._marks.add(Mark.MEDIA_OMITTED)
        vague = word in ("blob", "uri", "binary", "media")
        return Media(_media_type(item, 3) or name_of(item.get("modality")) or ("file" if vague else word))


def _speaker(role: str, parts: list[Part]) -> str:
    """Results are the tool's words and calls the assistant's, whatever role they were sent under."""
    if parts and all(type(part) is ToolResult for part in parts):
        return "tool"
    return "assistant" if parts and type(parts[0]) is ToolCall else role


def parts_if_any(content: Any) -> Any:
    """Some libraries send several parts as JSON, with nothing to tell it from JSON that a user typed."""
    parts = load(content)[0]
    return parts if type(parts) is list and parts and all(map(_is_part, parts)) else content


def _is_part(item: Any) -> bool:
    if type(item) is not dict:
        return False
    if type(kind := item.get("type")) is str:
        return kind in _KNOWN or _MEDIA.fullmatch(kind) is not None
    return len(item) == 1 and item.keys() <= {"text", *_TYPE_BY_KEY}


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
