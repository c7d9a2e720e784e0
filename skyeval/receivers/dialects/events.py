"""Messages sent as log records or as events on the span, one or all of a call's in each."""

from skyeval.receivers.dialects import otel
from skyeval.receivers.dialects.keys import first
from skyeval.receivers.dialects.reading import Reading
from skyeval.receivers.dialects.shapes import parts_if_any
from skyeval.receivers.dialects.text import load
from skyeval.receivers.span import Attributes, Event

_TEXTS = ("content", "message")
_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}


def read(event: Event, reading: Reading) -> None:
    attributes = event.attributes
    body = event.body or load(attributes.get("gen_ai.event.content"))[0]
    if not body:  # an event on a span has attributes only, and they cannot nest
        body = attributes | {key: parts_if_any(attributes[key]) for key in _TEXTS if key in attributes}
    fields = loaded if type(loaded := load(body)[0]) is dict else {"content": body}
    if event.name == "gen_ai.choice":
        if fields.get("index") in (None, 0, "0"):
            message = fields.get("message", fields)
            message = message if type(message) is dict else {"content": message}
            message = {"tool_calls": fields.get("tool_calls")} | message  # OpenLLMetry puts them outside
            reading.add_output(
                [message | {"role": "assistant", "finish_reason": fields.get("finish_reason")}]
            )
    elif role := _ROLES.get(event.name):
        reading.add_input([fields | {"role": fields.get("role") or role}], role)
    else:
        otel.read_messages(fields | attributes, reading)
        read_whole_prompt(attributes, reading)


def read_whole_prompt(attributes: Attributes, reading: Reading) -> None:
    """The convention's first form: the prompt in one attribute and the completion in another."""
    if not reading.input and (prompt := first(attributes, "gen_ai.prompt", "gen_ai.prompt_json")):
        reading.add_input(prompt)
    if not reading.output and (answer := first(attributes, "gen_ai.completion", "gen_ai.completion_json")):
        reading.add_output(answer)
