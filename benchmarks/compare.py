"""The CPU time and peak memory of `skyeval compare` and of drawing a sample, on a small and a large store.

    python -m benchmarks.compare [--records N] [--database-url URL]

The large store is that of benchmarks.million. One that is named by its URL is filled once and kept.
"""

import argparse
import asyncio
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor

from tests.support.service import COMMAND, Service

TARGET_MB = 250
COMMANDS = (
    "compare models model-0 model-4",
    "compare prompts v1 v4",
    "compare periods 8d..84h 84h..now",
    "labels draw Faithfulness",
)


def fill(database_url, records):
    from benchmarks.million import filled

    asyncio.run(filled(database_url, records))


def measure(service, command):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, *command.split()], env=service.env, **quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, 10, 20), process.stderr.read()
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--database-url")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for records, url in ((10_000, None), (options.records, options.database_url)):
            service = Service(folder, database_url=url or f"sqlite:///{folder}/{records}.db")
            with ProcessPoolExecutor(1) as apart:  # a child's peak memory starts at its parent's
                apart.submit(fill, service.database_url, records).result()
            print(f"{records:,} records (target: under {TARGET_MB} MB)")
            for command in COMMANDS:
                print(
                    "  {:36} {:5.1f} s of CPU {:5.0f} MB".format(command, *measure(service, command)),
                    flush=True,
                )


if __name__ == "__main__":
    main()
