"""Whether a large experiment runs in flat memory and at the judge's pace.

python -m benchmarks.experiment [ROWS] [--slots N] [--latency SECONDS]

The judge serves SLOTS calls at once, so its pace is SLOTS / LATENCY. A tenth of the rows runs first.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.pipeline import prose
from tests.support.judge import JudgeProcess
from tests.support.service import COMMAND, Service


def measure(rows, slots, latency):
    dice = random.Random(rows)
    with tempfile.TemporaryDirectory() as folder, JudgeProcess(slots=slots, latency=latency) as judge:
        with (Path(folder) / "rows.jsonl").open("w") as file:
            for _ in range(rows):
                row = {"input": prose(dice, 25), "output": prose(dice, 60), "expected": prose(dice, 10)}
                print(json.dumps(row), file=file)
        service = Service(folder, judge, daily_tokens=10**12)
        command = [*COMMAND, "experiment", "run", "rows.jsonl", "--yes"]
        began = time.monotonic()
        with (Path(folder) / "log").open("w") as log:
            process = subprocess.Popen(command, env=service.env, cwd=folder, stdout=log, stderr=log)
        first = last = None
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            answered = judge.stats()["answered"]
            first = first or (answered and time.monotonic())
            last = last or (answered >= rows and time.monotonic())
            time.sleep(0.1)
        _, status, usage = ended
        assert status == 0, (Path(folder) / "log").read_text()[-2000:]
        assert judge.stats()["answered"] == rows == service.count("experiment_rows")
        now = time.monotonic()
    pace, cpu_ms = rows / ((last or now) - first), 1000 * (usage.ru_utime + usage.ru_stime) / rows
    print(
        f"{rows:>8,} rows: {pace:.0f} a second, {pace * latency / slots:.0%} of the judge's pace; "
        f"{now - began:.0f} s in all, {first - began:.0f} s of it to check and price; "
        f"{cpu_ms:.2f} ms of CPU a row; peak {usage.ru_maxrss / 1024:.0f} MB"
    )
    return usage.ru_maxrss


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", type=int, default=20_000)
    parser.add_argument("--slots", type=int, default=64)
    parser.add_argument("--latency", type=float, default=0.25)
    given = parser.parse_args()
    print(f"Target: flat memory, and the judge's pace: {given.slots / given.latency:.0f} a second")
    small, large = (measure(rows, given.slots, given.latency) for rows in (given.rows // 10, given.rows))
    print(f"Ten times the rows take {large / small:.2f} times the memory")
