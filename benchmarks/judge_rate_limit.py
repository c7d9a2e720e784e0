"""Default settings against a judge that allows 20 requests a second, by three kinds of limiter."""

import time

from tests.support.judge_load import (
    distinct_calls,
    evaluated_at,
    evaluated_in_the_end,
    rate_between,
    send,
    serving,
)

CALLS = 720
JUDGES = [
    {"limiter": "window", "latency": 0.05, "retry_after": 1},
    {"limiter": "sliding", "latency": 1},
    {"limiter": "bucket", "latency": 0.2},
]


def main():
    print("Targets: 18 a second after 10 s, under 3% refused (counted from the start), none lost")
    for switches in JUDGES:
        segments = distinct_calls(CALLS)
        with serving(switches | {"rate_limit": 20}) as (judge, service):
            start = time.monotonic()
            send(service, segments)
            rate = rate_between(evaluated_at(service, start, 10), evaluated_at(service, start, 30))
            lost = CALLS - evaluated_in_the_end(service, CALLS)
            stats = judge.stats()
            refused = stats["refused"] / (stats["refused"] + stats["answered"])
            print(f"{switches}: {rate:.1f} a second, {refused:.1%} refused, {lost} of {CALLS} lost")


if __name__ == "__main__":
    main()
