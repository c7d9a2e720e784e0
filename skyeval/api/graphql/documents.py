"""Reads GraphQL documents, and divides one between skyeval and the OAP."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphql import (
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLError,
    GraphQLIncludeDirective,
    GraphQLSkipDirective,
    InlineFragmentNode,
    OperationDefinitionNode,
    OperationType,
    SelectionNode,
    SelectionSetNode,
    VariableNode,
    Visitor,
    get_directive_values,
    get_operation_ast,
    parse,
    separate_operations,
    visit,
)

from skyeval.api.graphql import RECORD_FIELD

MAX_TOKENS = 1000  # Horizon's longest has about 90; validation takes quadratic time

Fragments = Mapping[str, FragmentDefinitionNode]


def read(text: str, max_tokens: int = MAX_TOKENS) -> DocumentNode:
    """Raises GraphQLError, or RecursionError for deep nesting."""
    if len(text) > max_tokens * 50:
        raise GraphQLError(f"The document is longer than {max_tokens * 50} characters")
    return parse(text, max_tokens=max_tokens)


def divide(document: DocumentNode, name: str | None) -> tuple[DocumentNode | None, DocumentNode | None]:
    """skyeval's part of an operation and the OAP's. A part with nothing to ask is None."""
    operation = get_operation_ast(document, name)
    if operation is None:
        return document, None  # running it explains what is wrong
    fragments = {d.name.value: d for d in document.definitions if isinstance(d, FragmentDefinitionNode)}
    roots = list(_root_fields(operation.selection_set, fragments, set()))
    asked = {field.name.value for field, _ in roots}
    if operation.operation is not OperationType.QUERY or RECORD_FIELD not in asked:
        return None, document
    if asked <= {RECORD_FIELD, "__typename"} and len(document.definitions) == len(fragments) + 1:
        return document, None
    ours = [wrapped for field, wrapped in roots if field.name.value == RECORD_FIELD]
    theirs = [wrapped for field, wrapped in roots if field.name.value != RECORD_FIELD]
    return _part(operation, ours, fragments), _part(operation, theirs, fragments) if theirs else None


def _root_fields(
    selections: SelectionSetNode, fragments: Fragments, seen: set[str]
) -> Iterator[tuple[FieldNode, SelectionNode]]:
    """Each field, and the same inside inline fragments that keep the directives around it."""
    for node in selections.selections:
        if isinstance(node, FieldNode):
            yield node, node
        elif inner := _opened(node, fragments, seen):
            for field, wrapped in _root_fields(inner, fragments, seen):
                only = SelectionSetNode(selections=(wrapped,))
                yield field, InlineFragmentNode(directives=node.directives, selection_set=only)


def _opened(node: SelectionNode, fragments: Fragments, seen: set[str]) -> SelectionSetNode | None:
    if isinstance(node, InlineFragmentNode):
        return node.selection_set
    assert isinstance(node, FragmentSpreadNode)
    name = node.name.value
    if name in seen or name not in fragments:
        return None
    seen.add(name)
    return fragments[name].selection_set


def _part(
    operation: OperationDefinitionNode, selections: Sequence[SelectionNode], fragments: Fragments
) -> DocumentNode:
    """A valid document may hold no fragment or variable that it does not use."""
    bare = replace(
        operation, variable_definitions=(), selection_set=SelectionSetNode(selections=(*selections,))
    )
    (part,) = separate_operations(DocumentNode(definitions=(bare, *fragments.values()))).values()
    used = set()

    class Variables(Visitor):
        def enter_variable(self, node: VariableNode, *_: object) -> None:
            used.add(node.name.value)

    visit(part, Variables())
    kept = tuple(d for d in operation.variable_definitions or () if d.variable.name.value in used)
    return DocumentNode(definitions=(replace(bare, variable_definitions=kept), *part.definitions[1:]))


def subfields(
    parents: Sequence[FieldNode], fragments: Fragments, variables: Any
) -> dict[str, list[FieldNode]]:
    """What a valid document asks of an object, by the key of each answer."""
    found: dict[str, list[FieldNode]] = {}
    seen: set[str] = set()

    def collect(selections: SelectionSetNode | None) -> None:
        for node in selections.selections if selections else ():
            assert isinstance(node, FieldNode | FragmentSpreadNode | InlineFragmentNode)
            skip = get_directive_values(GraphQLSkipDirective, node, variables)
            include = get_directive_values(GraphQLIncludeDirective, node, variables)
            if (skip and skip["if"]) or (include and not include["if"]):
                continue
            if isinstance(node, FieldNode):
                found.setdefault((node.alias or node.name).value, []).append(node)
            else:
                collect(_opened(node, fragments, seen))

    for parent in parents:
        collect(parent.selection_set)
    return found
