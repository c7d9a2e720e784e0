"""The part of `doctor` that looks at the store and the work waiting in it."""

import shutil
from pathlib import Path

from skyeval.pipeline.flow import Pipeline
from skyeval.settings.environment import variable
from skyeval.store import retention, retries, tallies
from skyeval.store.tallies import Level
from skyeval.workflows.findings import Finding, Status

_MB = 2**20
_LOW_DISK_BYTES = 500 * _MB


async def check_store(pipeline: Pipeline) -> list[Finding]:
    database = pipeline.database
    url = database.engine.url
    used, levels = await database.read(retention.used_bytes), await database.read(tallies.levels)
    limit, waiting = pipeline.settings.max_store_size, levels[Level.QUEUED_JOBS]
    detail = f"{url}: {used / _MB:,.1f} of {limit / _MB:,.0f} MB, {waiting:,} jobs waiting"
    findings = [Finding("Store", Status.OK, detail)]

    if (
        url.drivername == "sqlite"
        and (free := shutil.disk_usage(Path(str(url.database)).parent).free) < _LOW_DISK_BYTES
    ):
        fix = f"free some space, or move the store with {variable('database_url')}"
        findings.append(Finding("Disk", Status.WARNING, f"{free / _MB:,.0f} MB free", fix))
    if waiting >= pipeline.settings.buffer_size:
        fix = f"mend or speed up the judge, or raise {variable('buffer_size')}"
        findings.append(Finding("Queue", Status.PROBLEM, "it is full, so new calls are dropped", fix))
    if failed := await database.read(retries.count, retries.Failed()):
        detail = ", ".join(f"{count:,} {detail or reason}" for reason, detail, count in failed)
        findings.append(
            Finding("Failed evaluations", Status.WARNING, detail, "mend the cause, then run `skyeval retry`")
        )
    return findings
