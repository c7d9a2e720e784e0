"""OpenInference: messages under numbered keys, beside the raw request and response."""

from typing import Any

from skyeval.model import Kind, Mark, Reason
from skyeval.receivers.dialects.keys import Numbered, first, unflatten
from skyeval.receivers.dialects.reading import Reading
from skyeval.receivers.dialects.text import load, name_of
from skyeval.receivers.span import Attributes

KIND = "openinference.span.kind"
_HIDDEN = "__REDACTED__"  # what its privacy settings leave


def read(attributes: Attributes, reading: Reading) -> None:
    attributes = {key: value for key, value in attributes.items() if value != _HIDDEN}
    sent, returned = attributes.get("input.value"), attributes.get("output.value")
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
    parameters = load(attributes.get("llm.invocation_parameters"))[0]
    if type(parameters) is dict:
        reading.request_model = name_of(first(parameters, "model", "model_name"))
        reading.add_tools(parameters.get("tools"))
    if tools := [_inside(tool, "tool", "json_schema") for tool in unflatten(attributes, "llm.tools")]:
        reading.tools = []
        reading.add_tools(tools)

    messages = _messages(attributes, "llm.input_messages")
    if messages and not messages.has_gaps:
        reading.add_input(messages)
    else:
        _read_request(attributes, messages, reading)

    if choices := _messages(attributes, "llm.output_messages"):
        several = type(parameters) is dict and parameters.get("n") not in (None, 1)
        reading.add_output(choices[:1] if several else choices)
    elif choices := unflatten(attributes, "llm.choices"):
        reading.add_answer(_inside(choices[0], "completion", "text"))
    else:
        response = load(attributes.get("output.value"))[0]
        if type(response) is dict and "choices" in response:
            reading.add_output(attributes["output.value"])
        else:
            reading.add_answer(attributes.get("output.value"))
    reading.finish_reason = name_of(attributes.get("llm.finish_reason")) or reading.finish_reason


def _read_request(attributes: Attributes, remains: Numbered, reading: Reading) -> None:
    """The raw request is one attribute, so it may be whole where a long conversation lost its keys."""
    raw = attributes.get("input.value")
    request = load(raw)[0]
    if type(request) is dict and "messages" in request:
        reading.add_input(request.get("system"), "system")
        reading.add_input(raw)
    elif remains:
        reading.add_input(remains)
        reading.marks.add(Mark.INPUT_TRUNCATED)
    else:
        prompts = [_inside(prompt, "prompt", "text") for prompt in unflatten(attributes, "llm.prompts")]
        reading.add_input(prompts or attributes.get("llm.prompts") or raw)


def _messages(attributes: Attributes, prefix: str) -> Numbered:
    messages = unflatten(attributes, prefix)
    for at, wrapped in enumerate(messages):
        message = messages[at] = _inside(wrapped, "message")
        if type(message) is not dict:
            continue
        if type(contents := message.get("contents")) is list:
            parts = [_inside(part, "message_content") for part in contents]
            whole = message.get("content")
            repeated = any(type(part) is dict and part.get("text") == whole for part in parts)
            message["contents"] = parts if repeated else [whole, *parts]
        if name := message.get("function_call_name"):
            message["function_call"] = {
                "name": name,
                "arguments": message.get("function_call_arguments_json"),
            }
    return messages


def _inside(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value
