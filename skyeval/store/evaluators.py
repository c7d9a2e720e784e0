"""Every version of every evaluator that was ever in force. Jobs and records name these."""

from collections.abc import Iterable

import msgspec
from sqlalchemy import Connection, select

from skyeval.model import Evaluator
from skyeval.moments import now_ms
from skyeval.store.schema import evaluators
from skyeval.store.sql import Upsert

_INSERT = Upsert(evaluators)

# A version is a hash of the definition, so an entry here is right for every store and for ever.
_known: dict[str, Evaluator] = {}


def keep(connection: Connection, definitions: Iterable[Evaluator]) -> None:
    rows = [
        {
            "version": version,
            "name": one.name,
            "definition": msgspec.msgpack.encode(one),
            "created_ms": now_ms(),
        }
        for version, one in sorted({one.version: one for one in definitions}.items())
    ]
    _INSERT(connection, rows)


def get(connection: Connection, version: str) -> Evaluator:
    if version not in _known:
        query = select(evaluators.c.definition).where(evaluators.c.version == version)
        _known[version] = msgspec.msgpack.decode(connection.execute(query).scalar_one(), type=Evaluator)
    return _known[version]
