"""Changes to evaluators and rules that were not made in the file, and the versions of each evaluator."""

from collections.abc import Callable

import msgspec
from sqlalchemy import Boolean, Column, Connection, Table, Text, delete, select

from skyeval.model import Evaluator
from skyeval.settings.changes import Change, Key
from skyeval.store import evaluators
from skyeval.store.schema import evaluators as versions
from skyeval.store.schema import metadata
from skyeval.store.sql import Upsert, exclusive

catalog_changes = Table(
    "catalog_changes",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("definition", Text),
    Column("pinned_version", Text),
    Column("enabled", Boolean),
)

_PUT = Upsert.replacing(catalog_changes)


def changes(connection: Connection) -> list[Change]:
    rows = connection.execute(select(catalog_changes).order_by(*catalog_changes.primary_key)).all()
    return [
        Change(kind, name, definition, version and evaluators.get(connection, version), enabled)
        for kind, name, definition, version, enabled in rows
    ]


def amend(connection: Connection, key: Key, decide: Callable[[list[Change]], Change]) -> None:
    """`decide` sees the changes so far, with other replicas kept out, and gives the one for `key`."""
    exclusive(connection, "catalog")
    change = decide(changes(connection))
    if change.defines or change.enabled is not None:
        version = change.pinned and change.pinned.version
        values = (*key, change.definition, version, change.enabled)
        _PUT(connection, [dict(zip(catalog_changes.c.keys(), values, strict=True))])
    else:
        same = catalog_changes.c.kind == key[0], catalog_changes.c.name == key[1]
        connection.execute(delete(catalog_changes).where(*same))


def history(connection: Connection, name: str) -> list[tuple[Evaluator, int]]:
    """Each version with when it was first in force, newest first."""
    query = select(versions.c.definition, versions.c.created_ms).where(versions.c.name == name)
    rows = connection.execute(query.order_by(versions.c.created_ms.desc()))
    return [(msgspec.msgpack.decode(definition, type=Evaluator), since_ms) for definition, since_ms in rows]
