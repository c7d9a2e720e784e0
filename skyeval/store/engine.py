"""Connects to SQLite or PostgreSQL and brings the schema up to date."""

from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import DBAPIError, OperationalError

from skyeval.model import UserError
from skyeval.store.sql import exclusive

MIGRATIONS = Path(__file__).parent / "migrations"

_SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",  # an acknowledged span must outlive a power cut too
    "foreign_keys=ON",
    "secure_delete=ON",  # erased and expired text must not linger in free pages
    "wal_autocheckpoint=8000",
    "journal_size_limit=67108864",
    "cache_size=-8000",
)


class StoreUnavailable(UserError):
    """The database is down, locked or full. The same thing may succeed later."""


def connect(database_url: str) -> Engine:
    url = make_url(database_url)
    try:
        engine = (
            _sqlite(Path(url.database or "")) if url.drivername == "sqlite" else _postgresql(database_url)
        )
        migrate(engine)
    except (OSError, DBAPIError) as error:
        cause = str(getattr(error, "orig", error)).strip()
        kind = StoreUnavailable if isinstance(error, OperationalError) else UserError
        raise kind(f"Cannot open the store at {url} (SW_AI_EVALUATION_DATABASE_URL): {cause}") from None
    return engine


def begin_writing(connection: Connection) -> None:
    """SQLite fails, and does not wait, when a transaction that has read goes on to write after another."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def _sqlite(path: Path) -> Engine:
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)  # it holds conversations
    engine = create_engine(
        make_url("sqlite://").set(database=str(path)),
        connect_args={"timeout": 5, "isolation_level": None},
        hide_parameters=True,
    )
    # Each step of a statement gives up the GIL and has to win it back, so take many rows a step.
    engine.dialect.use_insertmanyvalues_wo_returning = True

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(database_url: str) -> Engine:
    try:
        return create_engine(
            make_url(database_url).set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": 5, "tcp_user_timeout": 15_000},
            hide_parameters=True,
            pool_pre_ping=True,
        )
    except ModuleNotFoundError:
        raise UserError("PostgreSQL needs skyeval's postgres extra: pip install '.[postgres]'") from None


def migrate(engine: Engine) -> None:
    revisions = sorted(path.name.partition("_")[0] for path in MIGRATIONS.glob("versions/*.py"))
    with engine.connect() as connection:
        if inspect(connection).has_table("alembic_version"):
            current = connection.scalar(text("SELECT version_num FROM alembic_version"))
            if current == revisions[-1]:
                return  # the usual case, which is spared Alembic's import
            if current not in revisions:
                raise UserError(f"A newer skyeval wrote this store (schema {current}): upgrade skyeval.")

        from alembic import command
        from alembic.config import Config

        begin_writing(connection)
        exclusive(connection, "migration")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "head")
        connection.commit()
