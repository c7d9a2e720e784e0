"""How soon default settings reach full speed against a judge that takes 1 s and has no limit."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import psutil

from tests.support.judge_load import distinct_calls, evaluated_at, rate_between, send, serving

CALLS = 14_000


def main():
    segments = distinct_calls(CALLS)
    with serving({"latency": 1}) as (judge, service), ThreadPoolExecutor(1) as agent:
        start = time.monotonic()
        sending = agent.submit(send, service, segments)
        samples = [evaluated_at(service, start, second) for second in range(0, 16, 3)]
        sending.result()
        server = psutil.Process(service.process.pid)
        memory, cpu = server.memory_info().rss, sum(server.cpu_times()[:2])
        rates = [rate_between(*pair) for pair in pairwise(samples)]
        print("Evaluations a second, over each 3 s:", ", ".join(f"{rate:.0f}" for rate in rates))
        print(f"Within 15 s: {max(rates):.0f} a second (target: 400)")
        print(f"Server CPU: {cpu:.1f} s for its start, {CALLS} arrivals and {samples[-1][0]} evaluations")
        print(f"Most calls at once: {judge.stats()['most_in_flight']}; memory: {memory / 2**20:.0f} MB")


if __name__ == "__main__":
    main()
