"""Where pydantic-ai departs from the convention: the layouts of its first two instrumentation versions."""

from skyeval.model import Kind, Reason
from skyeval.receivers.dialects import events
from skyeval.receivers.dialects.reading import Reading
from skyeval.receivers.dialects.text import load
from skyeval.receivers.span import Attributes, Event


def amend(attributes: Attributes, reading: Reading) -> None:
    get = attributes.get
    if "pydantic_ai.all_messages" in attributes or "all_messages_events" in attributes:
        reading.kind = Reason.PARENT_SPAN
    elif reading.kind is Kind.TOOL and "tool_arguments" in attributes:
        name, call_id = get("gen_ai.tool.name"), get("gen_ai.tool.call.id")
        reading.set_tool_run(name, call_id, get("tool_arguments"), get("tool_response"))
    elif reading.kind is Kind.LLM and not reading.output and type(sent := load(get("events"))[0]) is list:
        for body in sent:
            if type(body) is dict:
                events.read(Event(str(body.get("event.name")), {}, body), reading)
