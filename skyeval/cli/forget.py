"""skyeval forget"""

from typing import TYPE_CHECKING

import click

from skyeval.cli.output import json_option, print_json, printable, yes_option
from skyeval.cli.running import with_pipeline
from skyeval.model import UserError

if TYPE_CHECKING:
    from skyeval.pipeline.flow import Pipeline

REMAINS = (
    "An OAP keeps its own copy of these traces, and the verdict logs and span events reported to it,"
    " until its retention (recordDataTTL) removes them. Its score metrics hold no text."
    " The judge's provider, an OTLP backend and your backups may hold copies too."
)


@click.command()
@click.option("--trace-id", "--trace", help="Erase this trace.")
@click.option("--session", help="Erase this session's calls.")
@click.option("--user", help="Erase this user's calls.")
@yes_option
@json_option
def forget(trace_id: str | None, session: str | None, user: str | None, yes: bool, as_json: bool) -> None:
    """Erase a trace, session or user from every table.

    Give the id as the application sent it. The tags that hold session and user ids are set under
    `privacy` in ai-evaluation.yml.
    """
    from skyeval.store import erasure

    if sum(value is not None for value in (trace_id, session, user)) != 1 or not (
        trace_id or session or user
    ):
        raise click.UsageError("Give one of --trace-id, --session and --user.")

    async def work(pipeline: "Pipeline") -> tuple[erasure.Match, int]:
        database, identity = pipeline.database, pipeline.catalog.masker.identity
        wanted = trace_id, session and identity(session), user and identity(user)
        matched = await database.read(erasure.match, *wanted)
        if not matched.trace_ids:
            raise UserError(f"Nothing was erased: no call matches {printable(trace_id or session or user)}.")
        if not yes:
            click.confirm(
                f"Erase {len(matched.subject_ids)} calls in {len(matched.trace_ids)} traces?",
                abort=True,
                err=True,
            )
            matched = await database.read(erasure.match, *wanted)  # more may have come while it waited
        erased = await database.write(pipeline.results.forget, matched)
        await database.read(erasure.clear_journal)
        return matched, erased

    matched, erased = with_pipeline(work)
    if as_json:
        print_json(
            {
                "calls": len(matched.subject_ids),
                "records": erased,
                "traceIds": matched.trace_ids,
                "remains": REMAINS,
            }
        )
        return
    click.echo(f"Erased {len(matched.subject_ids)} calls and {erased} records.\n{REMAINS}")
    more = len(matched.trace_ids) - 20
    click.echo(
        printable("Traces: " + ", ".join(matched.trace_ids[:20]))
        + f" and {more} more (see --json)" * (more > 0)
    )
