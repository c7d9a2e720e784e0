"""Copies a SQLite store into an empty PostgreSQL database, whole or not at all.

The target is built at the source's schema revision and its tables are then reflected, so every table
is copied without being named here, and a store from an older release need not be migrated first.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Connection,
    Integer,
    MetaData,
    NullPool,
    Table,
    cast,
    create_engine,
    exists,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import DBAPIError

from skyeval.model import UserError
from skyeval.store.engine import begin_changing_schema, postgresql, schema_revision, upgrade

_LAST_ID = text("SELECT seq FROM sqlite_sequence WHERE name = :table")


def move(source_path: Path, target_url: str, copied: Callable[[str, int], None]) -> None:
    """`copied` hears of each table's row count, once the two sides agree on it."""
    with _source(source_path) as (source, revision), _target(target_url) as target:
        begin_changing_schema(target)
        _refuse_unless_empty(target, revision)
        upgrade(target, revision)
        tables = _tables(target)
        if strangers := set(inspect(source).get_table_names()) - {"alembic_version", *tables}:
            raise UserError(
                f"{source_path} has tables that are not skyeval's: {', '.join(sorted(strangers))}."
            )
        for name, table in tables.items():
            copied(name, _copy(source, target, table))
        upgrade(target, "head")
        target.exec_driver_sql("ANALYZE " + ", ".join(f'"{name}"' for name in _tables(target)))
        target.commit()


@contextmanager
def _source(path: Path) -> Iterator[tuple[Connection, str]]:
    def alone() -> sqlite3.Connection:
        # This lock is refused while any other process has the file open, even an idle server.
        connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=rw", uri=True, timeout=1)
        connection.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA query_only=ON")
        return connection

    if not path.is_file():
        raise UserError(f"There is no store at {path}.")
    with create_engine("sqlite://", creator=alone, poolclass=NullPool).connect() as connection:
        try:
            revision = schema_revision(connection)
        except DBAPIError as error:
            if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise UserError(f"{path} is in use. Stop the server, and then move it.") from None
            raise UserError(f"Cannot read {path}: {error.orig}") from None
        if revision is None:
            raise UserError(f"{path} is not a skyeval store.")
        yield connection, revision


@contextmanager
def _target(url: str) -> Iterator[Connection]:
    engine = postgresql(url)
    try:
        with engine.connect() as connection:
            yield connection
    except DBAPIError as error:
        shown = make_url(url).difference_update_query(["password"])
        raise UserError(f"Nothing was moved to {shown}: {str(error.orig).strip()}") from None
    finally:
        engine.dispose()


def _tables(connection: Connection) -> dict[str, Table]:
    """Each comes after those that it refers to."""
    reflected = MetaData()
    reflected.reflect(connection)
    return {table.name: table for table in reflected.sorted_tables if table.name != "alembic_version"}


def _refuse_unless_empty(target: Connection, revision: str) -> None:
    found = schema_revision(target)
    tables = _tables(target)
    if found == revision:  # tables with no rows will do, if nothing can add any meanwhile
        target.exec_driver_sql("LOCK " + ", ".join(f'"{name}"' for name in tables))
        tables = {
            name: one for name, one in tables.items() if target.scalar(select(exists().select_from(one)))
        }
    if tables:
        raise UserError(
            f"The target is not empty: it has {', '.join(sorted(tables))}. Stores are not merged,"
            " so create a new database, and start no server on it before the move."
        )


def _copy(source: Connection, target: Connection, table: Table) -> int:
    import psycopg

    # SQLite keeps a fraction that is put in an integer column.
    columns = [cast(one, Integer) if isinstance(one.type, Integer) else one for one in table.c]
    rows = str(select(*columns).compile(source))
    names = ", ".join(f'"{one.name}"' for one in table.c)
    reading: Any = source.connection.driver_connection
    writing: Any = target.connection.driver_connection
    try:
        with writing.cursor().copy(f'COPY "{table.name}" ({names}) FROM STDIN') as copy:
            for row in reading.execute(rows):
                copy.write_row(row)
    except (psycopg.Error, sqlite3.Error) as error:
        cause = str(error).partition("\n")[0]  # the lines after it quote the row
        raise UserError(f"Nothing was moved, since {table.name} could not be copied: {cause}") from None

    had, has = (
        side.execute(select(func.count()).select_from(table)).scalar_one() for side in (source, target)
    )
    if had != has:
        raise UserError(f"Nothing was moved, since {has} of the {had} rows of {table.name} arrived.")
    _continue_numbering(source, target, table)
    return has


def _continue_numbering(source: Connection, target: Connection, table: Table) -> None:
    """The ids of erased rows stay used, as they were in SQLite: links may name them."""
    if (key := table.autoincrement_column) is not None:
        last = source.scalar(_LAST_ID, {"table": table.name}) or source.scalar(select(func.max(key)))
        if last:
            target.execute(
                select(func.setval(func.pg_get_serial_sequence(f'"{table.name}"', key.name), last))
            )
