"""OpenInference: messages under numbered keys, beside the raw request and response."""

from typing import Any

from skyeval.model import Kind, Mark, Reason
from skyeval.receivers.dialects.keys import Numbered, first, unflatten
from skyeval.receivers.dialects.reading import Reading
from skyeval.receivers.dialects.text import load, name_of
from skyeval.receivers.span import Attributes

KIND = "openinference.span.kind"
_HIDDEN = "__REDACTED__"  # what its privacy settings leave
_NEARLY_FULL = 100
_METADATA = {"session": "session_id", "user": "user_id", "prompt_version": "prompt_version"}


def read(attributes: Attributes, reading: Reading) -> None:
    attributes = {key: value for key, value in attributes.items() if value != _HIDDEN}
    sent, returned = attributes.get("input.value"), attributes.get("output.value")
    if metadata := _object(attributes.get("metadata")):
        reading.names = {field: name_of(metadata.get(key)) for field, key in _METADATA.items()}
    match name_of(attributes.get(KIND)).upper():
        case "LLM":
            _read_generation(attributes, reading)
        case "EMBEDDING":
            reading.kind, reading.operation = Reason.EMBEDDING, "embeddings"
        case "AGENT":
            reading.kind = Reason.PARENT_SPAN
        case "TOOL":
            call_id = first(attributes, "tool.id", "tool_call.id")
            message = load(returned)[0]
            if type(message) is dict and message.get("type") == "tool":  # LangChain's ToolMessage
                message = message["data"] if type(message.get("data")) is dict else message
                returned, call_id = message.get("content"), message.get("tool_call_id")
            reading.set_tool_run(attributes.get("tool.name"), call_id, sent, returned)
        case "RETRIEVER":
            reading.set_retrieval("", sent, unflatten(attributes, "retrieval.documents"))


def _read_generation(attributes: Attributes, reading: Reading) -> None:
    reading.kind, reading.operation = Kind.LLM, "chat"
    parameters = _object(attributes.get("llm.invocation_parameters"))
    reading.names["request_model"] = name_of(first(parameters, "model", "model_name"))
    reading.names["user"] = reading.names.get("user") or name_of(parameters.get("user"))
    tools = [_inside(tool, "tool", "json_schema") for tool in unflatten(attributes, "llm.tools")]
    reading.add_tools(tools or parameters.get("tools"))

    # A long conversation overflows the SDK's limit on attributes, but the raw request is only one.
    crowded = len(attributes) >= _NEARLY_FULL
    messages = _messages(attributes, "llm.input_messages")
    if (crowded or not messages or messages.has_gaps) and not _read_request(attributes, reading):
        prompts = [_inside(prompt, "prompt", "text") for prompt in unflatten(attributes, "llm.prompts")]
        reading.add_input(messages or prompts or first(attributes, "llm.prompts", "input.value"))
    elif not reading.input:
        reading.add_input(messages)

    if choices := _messages(attributes, "llm.output_messages"):
        reading.add_output(choices if parameters.get("n") in (None, 1) else choices[:1])
    elif choices := unflatten(attributes, "llm.choices"):
        reading.add_answer(_inside(choices[0], "completion", "text"))
    if not reading.output:
        _read_response(attributes.get("output.value"), reading)
    reading.finish_reason = name_of(attributes.get("llm.finish_reason")) or reading.finish_reason


def _read_request(attributes: Attributes, reading: Reading) -> bool:
    request, cut = load(attributes.get("input.value"))
    if type(request) is not dict or not (messages := first(request, "messages", "input")):
        return False
    reading.add_input(first(request, "system", "instructions"), "system")
    reading.add_input(messages)
    if cut:
        reading.marks.add(Mark.INPUT_TRUNCATED)
        reading.last_turn_lost = True
    return True


def _read_response(raw: Any, reading: Reading) -> None:
    response, cut = load(raw)
    if type(response) is not dict:
        reading.add_answer(raw)
    elif type(items := first(response, "choices", "generations", "output")) is list:
        reading.add_output(items)
    elif response.get("role") == "assistant":
        reading.add_output([response])
    else:
        reading.add_answer(raw)
    if cut:
        reading.marks.add(Mark.OUTPUT_TRUNCATED)


def _messages(attributes: Attributes, prefix: str) -> Numbered:
    messages = unflatten(attributes, prefix)
    for at, wrapped in enumerate(messages):
        message = messages[at] = _inside(wrapped, "message")
        if type(message) is not dict:
            continue
        if type(contents := message.get("contents")) is list:
            parts = [
                {"tool_call": call}
                if (call := _inside(part, "tool_call"))
                else _inside(part, "message_content")
                for part in contents
            ]
            whole = message.get("content")
            repeated = any(_inside(part, "text") == whole for part in parts)
            message["contents"] = parts if repeated else [whole, *parts]
        if name := message.get("function_call_name"):
            arguments = message.get("function_call_arguments_json")
            message["function_call"] = {"name": name, "arguments": arguments}
    return messages


def _object(sent: Any) -> dict[str, Any]:
    value = load(sent)[0]
    return value if type(value) is dict else {}


def _inside(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value
