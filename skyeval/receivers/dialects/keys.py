"""Which attribute keys show a GenAI span, which hold its conversation, and how flat keys nest."""

import re
from functools import lru_cache
from typing import Any

from skyeval.receivers.dialects.text import MAX_NAME, compact, without_base64
from skyeval.receivers.limits import MAX_ATTRIBUTE_LENGTH, MAX_ATTRIBUTES, MAX_NESTING
from skyeval.receivers.span import Attributes
from skyeval.text import clean

# `gen_ai.`, `ai.operationId` or `.span.kind`. Starting at the dot that they share makes it one quick scan.
_MARKER = re.compile(rb"\.(?:(?<=gen_ai\.)|operationId|span\.kind)")

_CONVERSATION = re.compile(
    r"""(?:
      gen_ai\.(?: input | output\.messages | system_instructions | event\.content | choice
                | completion(?:_json)? | prompt(?:_json)?(?!\.(?:name|version)$)
                | (?:system|user|assistant|tool)\.message | retrieval\.(?:query|documents)
                | tool\.(?:definitions|call\.arguments|call\.result|arguments|result|input|output)
                | task\.(?:input|output) | request\.structured_output_schema )
    | llm\.(?: input_messages | output_messages | prompts | choices | tools | function_call
             | invocation_parameters | request\.functions | prompt_template\.(?:template|variables) )
    | ai\.(?: prompt | values? | embeddings? | documents | schema | toolCall\.(?:args|result|input|output)
            | (?:response|result)\.(?:text|toolCalls|object|reasoning|providerMetadata|files) )
    | traceloop\.(?: entity\.(?:input|output) | prompt\.template(?:_variables)? )
    | (?:input|output)\.(?:value|images) | retrieval\.documents | reranker\.(?:query|\w+_documents)
    | embedding\.(?:embeddings|invocation_parameters) | tool\.parameters
    | pydantic_ai\.all_messages | logfire\.(?:msg|json_schema)
    | spring\.ai\.(?: tool\.call\.(?:arguments|result) | chat\.client\.(?:user|system) )
    | db\.vector\.query\.(?:content|response) | db\.query\.(?:result|embeddings)
    | langfuse\.(?:observation|trace)\.(?:input|output)
    )(?:\.|$)
    | (?: events | all_messages_events | final_result | model_request_parameters | tool_arguments
        | tool_response | inputs | embeddings | request_data | response_data )$""",
    re.VERBOSE,
)

# Applications can tag the span of a request, but not the one that a library makes for the LLM call. So
# that span inherits their tags: not instrumentation's own, which can hold cookies and request bodies,
# nor those that describe another call.
INSTRUMENTATION_KEYS = (
    *("http.", "url", "server.", "network.", "net.", "thread.", "client.address", "client.port"),
    *("user_agent.", "status_code", "rpc.", "mq.", "messaging.", "db.", "transmission.", "x-le"),
    *("error", "exception.", "otel.", "code."),
)
_OWN = (*INSTRUMENTATION_KEYS, "gen_ai.", "llm.", "ai.", "openinference.", "embedding.", "tool.")
_SHARED = ("gen_ai.conversation.id", "gen_ai.prompt.version")


def mentions_genai(raw: bytes) -> bool:
    """False for bytes that hold no span or log record that any dialect reads."""
    return _MARKER.search(raw) is not None


def holds_conversation(key: str) -> bool:
    """Whether a GenAI span's attribute has prompts, answers, documents or tool traffic in it."""
    return _CONVERSATION.match(key) is not None


@lru_cache(maxsize=4096)
def _plain_key(key: str) -> str:
    return "" if holds_conversation(key) else clean(key)


def plain_attributes(attributes: Attributes) -> dict[str, str]:
    """The attributes that are not the conversation, as bounded strings."""
    plain = {}
    for sent, value in attributes.items():
        if key := _plain_key(sent[:MAX_NAME]):
            if type(value) is not str:
                value = str(value) if type(value) is int else compact(value)
            if len(value) > MAX_NAME or not value.isprintable() or ";base64," in value:
                value = clean(without_base64(value)[:MAX_ATTRIBUTE_LENGTH])
            plain[key] = value
    return plain if len(plain) <= MAX_ATTRIBUTES else dict(list(plain.items())[:MAX_ATTRIBUTES])


def application_tags(attributes: Attributes) -> dict[str, str]:
    """What an LLM span inherits from a span above it."""
    tags = {key: value for key, value in attributes.items() if not key.startswith(_OWN) or key in _SHARED}
    return plain_attributes(tags) if tags else tags


def first(source: dict[str, Any], *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    for key in keys:
        value = source.get(key)
        if value is not None and value != "":
            return value
    return None


class Numbered(list[Any]):
    """Items that were sent under numbered keys."""

    has_gaps = False  # an SDK drops attributes beyond its limit, 128 by default


def unflatten(attributes: Attributes, prefix: str) -> Numbered:
    """Turn `PREFIX.0.a.b` and its like into a list of nested values."""
    prefix += "."
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            *path, leaf = clean(key[len(prefix) :]).split(".", MAX_NESTING)
            node = tree
            for step in path:
                if type(node.get(step)) is not dict:
                    node[step] = {}
                node = node[step]
            node.setdefault(leaf, clean(value) if type(value) is str else value)
    indexes = _indexes(tree)
    items = Numbered(_with_lists(tree[index]) for index in indexes)
    items.has_gaps = bool(indexes) and int(indexes[-1]) >= len(indexes)
    return items


def _indexes(node: dict[str, Any]) -> list[str]:
    return sorted((key for key in node if key.isdecimal() and len(key) < 10), key=int)


def _with_lists(node: Any) -> Any:
    if type(node) is not dict:
        return node
    if next(iter(node), "").isdecimal():
        return [_with_lists(node[index]) for index in _indexes(node)]
    return {key: _with_lists(value) for key, value in node.items()}
