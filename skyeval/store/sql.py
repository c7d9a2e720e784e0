"""The few places where the two engines spell things differently, and small helpers for rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import mmh3
from sqlalchemy import Connection, CursorResult, Table, func, select
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def digest(*parts: str) -> int:
    """A 64-bit id for some text, which every replica works out alike."""
    return mmh3.hash64("\0".join(parts).encode())[0]


def chunks(items: Sequence[T], size: int = 500) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class Upsert:
    """An INSERT with an ON CONFLICT clause. Without `clause`, rows that exist are left alone."""

    def __init__(self, table: Table, clause: Callable[[Any], Any] | None = None) -> None:
        inserts: dict[str, Any] = {"sqlite": sqlite.insert(table), "postgresql": postgresql.insert(table)}
        self._statements = {
            engine: clause(insert) if clause else insert.on_conflict_do_nothing()
            for engine, insert in inserts.items()
        }

    @classmethod
    def replacing(cls, table: Table, *key: str) -> "Upsert":
        """Rows that match on `key`, or else on the primary key, take the new values."""
        key = key or tuple(column.name for column in table.primary_key)
        rest = [column.name for column in table.c if column.name not in key and not column.primary_key]
        return cls(
            table,
            lambda new: new.on_conflict_do_update(
                index_elements=key, set_={n: new.excluded[n] for n in rest}
            ),
        )

    def __call__(self, connection: Connection, rows: Sequence[dict[str, Any]]) -> Sequence[Any]:
        """Return the rows of its RETURNING clause, if it has one."""
        if not rows:
            return ()
        result: CursorResult[Any] = connection.execute(self._statements[connection.dialect.name], rows)
        return result.all() if result.returns_rows else ()


def exclusive(connection: Connection, name: str) -> None:
    """Keep other replicas out of the work called `name` until this transaction ends."""
    if connection.dialect.name == "postgresql":  # SQLite has one writer anyway
        connection.execute(select(func.pg_advisory_xact_lock(digest(name))))
