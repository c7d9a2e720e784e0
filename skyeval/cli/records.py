"""skyeval records"""

import click
from msgspec.structs import replace

from skyeval.cli.filters import record_filters
from skyeval.cli.output import json_option, local_time, print_json, print_table
from skyeval.cli.running import with_database
from skyeval.model import RecordQuery
from skyeval.record_json import record_json, shown_value


@click.command()
@record_filters
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@json_option
def records(query: RecordQuery, limit: int, as_json: bool) -> None:
    """List verdicts, newest first."""
    from skyeval.store.records import find

    found = with_database(lambda database: database.read(find, replace(query, limit=limit)))
    if as_json:
        print_json([record_json(record) for record in found])
    elif found:
        print_table(
            ["Time", "Service", "Model", "Task", "Value", "Level", "Reason", "Trace"],
            [
                (
                    local_time(r.subject.end_ms),
                    r.subject.service,
                    r.subject.model,
                    r.task,
                    shown_value(r),
                    r.level,
                    r.reason,
                    r.subject.ref.trace_id,
                )
                for r in found
            ],
        )
    else:
        click.echo("No records match. `skyeval doctor` says what has arrived.", err=True)
