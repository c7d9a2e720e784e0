"""skyeval retry"""

from typing import TYPE_CHECKING

import click

from skyeval.cli.filters import Moment
from skyeval.cli.output import json_option, print_json, print_table
from skyeval.cli.running import with_database

if TYPE_CHECKING:
    from skyeval.store.database import Database


@click.command()
@click.option("--reason", help="Only this error or detail, such as timeout or content_filter.")
@click.option("--service", help="Only this calling service.")
@click.option("--trace-id", help="Only this trace.")
@click.option("--since", "since_ms", type=Moment(), help="Only failures since an age such as 2h, or a date.")
@click.option("--dry-run", is_flag=True, help="Count them and change nothing.")
@click.option("--yes", "-y", is_flag=True, expose_value=False, hidden=True)  # as other commands take it
@json_option
def retry(
    reason: str | None,
    service: str | None,
    trace_id: str | None,
    since_ms: int | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Put failed and expired evaluations back in the queue.

    Only the tasks that have no verdict are judged again, by `skyeval serve` and within the daily cap.
    """
    from skyeval.moments import now_ms
    from skyeval.store import retries

    failed = retries.Failed(reason, service, trace_id, since_ms)

    async def work(database: "Database") -> tuple[list[tuple[str, str, int]], int]:
        found, started_ms, requeued = await database.read(retries.count, failed), now_ms(), 0
        while not dry_run and (moved := await database.write(retries.requeue, failed, started_ms, now_ms())):
            requeued += moved
        return found, requeued

    found, requeued = with_database(work)
    if as_json:
        failures = [{"reason": error, "detail": detail, "count": count} for error, detail, count in found]
        print_json({"requeued": requeued, "failures": failures})
    elif found:
        print_table(["Reason", "Detail", "Jobs"], found)
        click.echo("Nothing was changed." if dry_run else f"Requeued: {requeued}")
    else:
        click.echo("No failed evaluation matches.")
