"""Fetches many rows at the price of one.

SQLite's driver gives up the GIL for every row, and while spans pour in it waits a millisecond to get
it back each time. So the rows come as one JSON array.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Double, LargeBinary, Select, func, select

Rows = Sequence[Sequence[Any]]


class AtOnce:
    """A query whose rows fit in memory together. They keep their order, and lose their names."""

    def __init__(self, query: Select[*tuple[Any, ...]]) -> None:
        columns = query.subquery().c
        self._query = query
        self._packed = select(func.json_group_array(func.json_array(*map(_as_json, columns))))
        self._blobs = [at for at, column in enumerate(columns) if isinstance(column.type, LargeBinary)]

    def __call__(self, connection: Connection, parameters: Mapping[str, Any] | None = None) -> Rows:
        if connection.dialect.name != "sqlite":
            return connection.execute(self._query, parameters).all()
        rows: list[list[Any]] = msgspec.json.decode(connection.execute(self._packed, parameters).scalar_one())
        for at in self._blobs:
            for row in rows:
                row[at] = bytes.fromhex(row[at])
        return rows


def _as_json(column: ColumnElement[Any]) -> ColumnElement[Any]:
    if isinstance(column.type, Double):  # which would otherwise be cut to 15 digits
        return func.json(func.nullif(func.quote(column), "NULL"))
    return func.hex(column) if isinstance(column.type, LargeBinary) else column
