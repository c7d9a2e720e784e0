"""Lets Horizon find a model's scores on an OAP before 11.1.

Such an OAP files every meter under a normal service, while Horizon asks for a model under a virtual one.
"""

import re
from collections.abc import Iterator

from graphql import (
    BooleanValueNode,
    FieldNode,
    GraphQLError,
    Location,
    ObjectValueNode,
    OperationDefinitionNode,
    StringValueNode,
)

from skyeval.api.graphql import SCORE_METRIC
from skyeval.api.graphql.documents import read

_NAMES_METRIC = re.compile(rf"\b{SCORE_METRIC}\b")


def with_normal_entity(text: str) -> str:
    """The same text, but for `normal: true` in the entity of each expression that names the score."""
    try:
        operations = [d for d in read(text, 20_000).definitions if isinstance(d, OperationDefinitionNode)]
    except (GraphQLError, RecursionError):
        return text
    fields = [node for each in operations for node in each.selection_set.selections]
    places = [place for field in fields if isinstance(field, FieldNode) for place in _flags(field)]
    for place in reversed(places):
        text = f"{text[: place.start]}true{text[place.end :]}"
    return text


def _flags(field: FieldNode) -> Iterator[Location]:
    given = {argument.name.value: argument.value for argument in field.arguments or ()}
    match field.name.value, given.get("expression"), given.get("entity"):
        case "execExpression", StringValueNode(value=expression), ObjectValueNode(fields=entity):
            for item in entity if _NAMES_METRIC.search(expression) else ():
                if (
                    item.name.value == "normal"
                    and isinstance(item.value, BooleanValueNode)
                    and item.value.loc
                ):
                    yield item.value.loc
