"""OpenTelemetry's current convention, which OpenLLMetry, pydantic-ai and SkyWalking's agents follow too."""

from skyeval.model import Kind, Reason
from skyeval.receivers.dialects.keys import first
from skyeval.receivers.dialects.reading import Reading
from skyeval.receivers.dialects.text import name_of
from skyeval.receivers.span import Attributes

INPUT, OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_KINDS: dict[str, Kind | Reason] = {
    **dict.fromkeys(("chat", "text_completion", "generate_content", "completion"), Kind.LLM),
    **dict.fromkeys(("embeddings", "embedding", "embed"), Reason.EMBEDDING),
    **dict.fromkeys(("invoke_agent", "invoke_workflow", "agent_step"), Reason.PARENT_SPAN),
    **dict.fromkeys(("retrieval", "retrieve", "vector_db_retrieve"), Kind.RETRIEVAL),
    "execute_tool": Kind.TOOL,
}
_NO_GENERATION = {"create_agent", "execute_task", "rerank", "image", "framework"}


def kind_of(operation: str, attributes: Attributes) -> Kind | Reason | None:
    if kind := _KINDS.get(operation) or _KINDS.get(operation.lower()):
        return kind
    if operation in _NO_GENERATION:
        return None
    if "gen_ai.tool.name" in attributes and OUTPUT not in attributes:
        return Kind.TOOL
    if "embed" in name_of(attributes.get("gen_ai.request.model")):
        return Reason.EMBEDDING
    signs = (INPUT, OUTPUT, "gen_ai.response.model", "gen_ai.request.model")
    return Kind.LLM if first(attributes, *signs) else None


def read(attributes: Attributes, reading: Reading) -> None:
    get = attributes.get
    reading.operation = name_of(get("gen_ai.operation.name"))
    reading.kind = kind_of(reading.operation, attributes)
    if reading.kind is Kind.LLM:
        read_messages(attributes, reading)
    elif reading.kind is Kind.TOOL:
        arguments, result = get("gen_ai.tool.call.arguments"), get("gen_ai.tool.call.result")
        reading.set_tool_run(get("gen_ai.tool.name"), get("gen_ai.tool.call.id"), arguments, result)
    elif reading.kind is Kind.RETRIEVAL:
        query, documents = get("gen_ai.retrieval.query.text"), get("gen_ai.retrieval.documents")
        reading.set_retrieval(get("gen_ai.data_source.id"), query, documents)


def read_messages(attributes: Attributes, reading: Reading) -> None:
    if messages := attributes.get(INPUT):
        reading.add_input(messages)
    if instructions := attributes.get("gen_ai.system_instructions"):
        conversation, reading.input = reading.input, []
        reading.add_input(instructions, "system")
        reading.input = [
            message for message in reading.input if message not in conversation[:8]
        ] + conversation
    if messages := attributes.get(OUTPUT):
        reading.add_output(messages)
    if definitions := attributes.get("gen_ai.tool.definitions"):
        reading.add_tools(definitions)
