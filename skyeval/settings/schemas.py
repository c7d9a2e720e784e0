"""Users' JSON Schemas, which never fetch anything and match patterns in linear time."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from skyeval.settings.patterns import compiled, utf8


def _pattern(validator: Any, pattern: str, instance: object, schema: object) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not compiled(pattern).search(utf8(instance)):
        yield ValidationError("does not match")


@lru_cache(maxsize=256)
def validator_for(schema_json: str) -> Any:
    """Raises ValueError for a schema that is not valid or could not be used."""
    schema = json.loads(schema_json)
    draft: Any = validators.validator_for(schema, default=Draft202012Validator)
    try:
        draft.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise ValueError(f"not a valid JSON Schema at {error.json_path}: {error.message}") from None
    _check(schema, Registry().resolver_with_root(DRAFT202012.create_resource(schema)))
    extended = validators.extend(draft, {"pattern": _pattern})  # type: ignore[no-untyped-call]
    return extended(schema, registry=Registry(), format_checker=FormatChecker())


def _check(part: object, resolver: Any) -> None:
    if isinstance(part, list):
        for item in part:
            _check(item, resolver)
    if not isinstance(part, dict):
        return
    part.pop("$schema", None)  # jsonschema would switch to its own pattern matching on meeting one
    if "patternProperties" in part:
        raise ValueError("patternProperties is not supported: use propertyNames with a pattern")
    if isinstance(part.get("pattern"), str):
        compiled(part["pattern"])
    if isinstance(part.get("$ref"), str):
        try:
            resolver.lookup(part["$ref"])
        except Unresolvable:
            raise ValueError(f"$ref {part['$ref']} is not in this schema: put it under $defs") from None
    _check([inner for key, inner in part.items() if key not in ("const", "enum", "default")], resolver)
