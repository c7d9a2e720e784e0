"""Small values with an expiry: cached verdicts, and what was learnt about each judge."""

import secrets
from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, delete, select

from skyeval.moments import now_ms
from skyeval.store.database import Database, StoreUnavailable
from skyeval.store.schema import memory
from skyeval.store.sql import Upsert, among

_NEVER_MS = 2**62
_PUT = Upsert.replacing(memory)
_PUT_FIRST = Upsert(memory)
_GET = select(memory.c.key, memory.c.value).where(
    among(memory.c.key, "keys"), memory.c.expires_ms > bindparam("now")
)


def get(connection: Connection, keys: Sequence[str]) -> list[bytes | None]:
    found = dict(connection.execute(_GET, {"keys": keys, "now": now_ms()}).all())
    return [found.get(key) for key in keys]


def put(connection: Connection, entries: Sequence[tuple[str, bytes, int]]) -> None:
    latest = {key: {"key": key, "value": value, "expires_ms": until} for key, value, until in entries}
    _PUT(connection, [latest[key] for key in sorted(latest)])


def drop(connection: Connection, keys: Sequence[str]) -> None:
    if keys:
        connection.execute(delete(memory).where(among(memory.c.key, "keys")), {"keys": keys})


def secret(connection: Connection) -> bytes:
    """The store's own random value, made on first use."""
    _PUT_FIRST(connection, [{"key": "secret", "value": secrets.token_bytes(32), "expires_ms": _NEVER_MS}])
    return bytes(connection.execute(select(memory.c.value).where(memory.c.key == "secret")).scalar_one())


def take_turn(connection: Connection, duty: str, seconds: float) -> bool:
    """True for one replica in each period, for work that need not be done by all."""
    now, key = now_ms(), f"turn:{duty}"
    connection.execute(delete(memory).where(memory.c.key == key, memory.c.expires_ms <= now))
    return bool(
        _CLAIM_TURN(connection, [{"key": key, "value": b"", "expires_ms": now + int(seconds * 1000)}])
    )


_CLAIM_TURN = Upsert(memory, lambda new: new.on_conflict_do_nothing().returning(memory.c.key))


class StoredMemory:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def recall(self, key: str) -> bytes | None:
        try:
            (value,) = await self._database.merge(get, [key])
        except StoreUnavailable:
            return None
        return value

    def remember(self, key: str, value: bytes, seconds: float) -> None:
        self._database.merge_later(put, (key, value, now_ms() + int(seconds * 1000)))
