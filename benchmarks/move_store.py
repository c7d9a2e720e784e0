"""Moves a store, and one ten times its size, to PostgreSQL: python -m benchmarks.move_store [CALLS]"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from skyeval.moments import HOUR_MS
from skyeval.store.database import open_database
from tests.support.history import fill
from tests.support.postgres import Postgres

# A child's own figure, since getrusage would give this process's peak if that is higher.
MOVE = """
import sys
from skyeval.cli.main import main
main(["move-store", "--json", *sys.argv[1:]], standalone_mode=False)
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line), file=sys.stderr)
"""


async def build(path, calls):
    async with open_database(f"sqlite:///{path}") as database:
        await fill(database, calls, 6 * HOUR_MS)


def main(largest=50_000):
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        for calls in (largest // 10, largest):
            path = Path(folder) / f"{calls}.db"
            asyncio.run(build(path, calls))
            command = [sys.executable, "-c", MOVE, "--from", path, postgres.new_database()]
            started = time.monotonic()
            moved = subprocess.run(command, capture_output=True, text=True, check=True)
            seconds, rows = time.monotonic() - started, sum(json.loads(moved.stdout)["rows"].values())
            print(
                f"{rows:,} rows, {path.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s,"
                f" {int(moved.stderr) / 1024:.0f} MB of memory (target: the same for both)"
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
