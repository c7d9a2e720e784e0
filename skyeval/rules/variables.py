"""The values of a call that rubrics and rules can name."""

import json
from typing import Any

from skyeval.model import Call, Content, Message, ToolCall, ToolResult
from skyeval.settings.rules import ATTRIBUTE, Mapped


def _results(messages: tuple[Message, ...]) -> list[str]:
    return [part.result for message in messages for part in message.parts if isinstance(part, ToolResult)]


def answer_of(content: Content) -> str:
    """A tool's answer is its result."""
    if content.output and content.output[0].role == "tool":
        return content.answer or "\n".join(_results(content.output))
    return content.answer


def question_of(content: Content) -> str:
    """A tool's question is its arguments."""
    parts = content.input[0].parts if len(content.input) == 1 else ()
    return content.question or "\n".join(part.arguments for part in parts if isinstance(part, ToolCall))


def context_of(content: Content) -> list[str]:
    return [evidence.text for evidence in content.context] + _results(content.input)


def _compact(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def tool_calls_of(content: Content) -> list[dict[str, Any]]:
    return [{"name": call.name, "arguments": _parsed(call.arguments)} for call in content.tool_calls()]


def value_of(name: str, call: Call) -> str:
    content = call.content
    match name:
        case "input":
            return question_of(content)
        case "output":
            return answer_of(content)
        case "context":
            return "\n\n".join(context_of(content))
        case "tool_calls":
            return _compact(tool_calls_of(content) or "")
        case "tools":
            return "\n".join(content.tools)
        case "expected":
            return content.expected or ""
    if name.startswith(ATTRIBUTE):
        return content.attributes.get(name.removeprefix(ATTRIBUTE), "")
    return str(getattr(call.subject, name))


def mapped_value(mapped: Mapped, call: Call) -> str:
    """Empty where the call lacks it."""
    text = value_of(mapped.source, call)
    if not mapped.path:
        return text
    import jmespath

    try:
        picked = jmespath.search(mapped.path, _parsed(text))
        return "" if picked is None else _compact(picked)
    except (ValueError, TypeError, RecursionError):
        return ""
