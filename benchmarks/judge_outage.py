"""A judge that fails for 60 s while calls keep coming: errors, then dropped connections, then silence."""

import time

from tests.support.judge_load import distinct_calls, evaluated, evaluated_in_the_end, send, serving
from tests.support.service import eventually

PER_SECOND = 10
PHASES = [(5, {}), (20, {"outage": 503}), (20, {"outage": "drop"}), (20, {"outage": None, "hang": True})]


def main():
    with serving({"latency": 0.2}) as (judge, service):
        sent = 0
        for seconds, switches in PHASES:
            judge.set(**switches)
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                send(service, distinct_calls(PER_SECOND))
                sent += PER_SECOND
                time.sleep(1)
        before = evaluated(service)
        failed = judge.set(hang=False)["failed"]
        returned = time.monotonic()
        eventually(lambda: evaluated(service) > before)
        print(f"Resumed {time.monotonic() - returned:.1f} s after the judge's return (target: 20)")
        print(f"Lost {sent - evaluated_in_the_end(service, sent)} of {sent} (target: 0)")
        print(f"Requests that met an error during the outage: {failed}")


if __name__ == "__main__":
    main()
