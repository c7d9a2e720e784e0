"""skyeval move-store"""

from pathlib import Path

import click

from skyeval.cli.output import json_option, print_json
from skyeval.model import UserError


@click.command()
@click.argument("target")
@click.option(
    "--from",
    "source",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The SQLite file. The default is the one that `skyeval serve` would use.",
)
@json_option
def move_store(target: str, source: Path | None, as_json: bool) -> None:
    """Copy a SQLite store into an empty PostgreSQL database.

    TARGET is postgresql://USER@HOST/DATABASE, with the password in it or in PGPASSWORD. Stop the server
    first. Waiting jobs and unsent reports move too. The SQLite store is only read, and a move that
    fails leaves the target empty.
    """
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    from skyeval.settings.environment import load_settings, variable
    from skyeval.store.moving import move

    try:
        is_postgresql = make_url(target).get_backend_name() in ("postgres", "postgresql")
    except (ArgumentError, ValueError):
        is_postgresql = False
    if not is_postgresql:
        raise click.BadParameter("write postgresql://USER@HOST/DATABASE", param_hint="TARGET")
    if source is None:
        current = make_url(load_settings().database_url)
        if current.drivername != "sqlite":
            raise UserError(f"{variable('database_url')} names PostgreSQL: give the SQLite file with --from.")
        source = Path(current.database or "").expanduser()

    counts: dict[str, int] = {}

    def copied(table: str, rows: int) -> None:
        counts[table] = rows
        if not as_json:
            click.echo(f"{table:20} {rows:>12,}")

    move(source, target, copied)
    if as_json:
        print_json({"source": str(source), "rows": counts})
    else:
        click.echo(
            f"\nMoved {sum(counts.values()):,} rows, and every table's count agrees.\n"
            f"Set {variable('database_url')} to the new store and start skyeval. Then delete {source}:"
            " it holds conversations that retention and `skyeval forget` no longer reach."
        )
