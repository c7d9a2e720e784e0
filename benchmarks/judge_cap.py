"""What a judge bills against the daily cap, at several concurrencies and across kill -9 in mid-flight."""

import tempfile
import time

from skyeval.moments import now_ms
from skyeval.store.budget import released_share
from tests.support.judge import Response, ScriptedJudge, completion, verdicts
from tests.support.judge_load import distinct_calls, send
from tests.support.service import Service, eventually

CAP = 1_000_000
CALLS = 2500


def greedy(request):
    """The most a judge could bill: a token for each byte, and the whole reply limit."""
    usage = len(request.prompt.encode()), request.body["max_tokens"]
    return Response(200, completion(verdicts(request), "stop", *usage))


def billed(concurrency, kills):
    """Counted on arrival, since a judge also bills a caller that has gone."""
    limit = {"consumer_threads": concurrency} if concurrency else {}
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedJudge(greedy, latency=0.005 if concurrency == 1 else 0.2, hang=True) as judge,
        Service(folder, judge, daily_tokens=CAP, **limit) as service,
    ):
        send(service, distinct_calls(CALLS))
        judge.hang = False
        for _ in range(kills):
            eventually(lambda before=judge.answered: judge.answered >= before + 20)
            service.kill()
            service.start()
        seen = -1
        while seen < (seen := len(judge.requests)):
            time.sleep(3)
        tokens = sum(greedy(request).body["usage"]["total_tokens"] for request in judge.requests)
        return tokens, judge.most_in_flight


def main():
    print(f"Target: never above the cap of {CAP:,}; the calls sent would cost over twice that")
    for concurrency, kills in [(1, 0), (64, 0), (None, 0), (None, 2)]:
        tokens, at_once = billed(concurrency, kills)
        print(
            f"Concurrency {concurrency or 'adaptive'} ({at_once} seen), {kills} kills: {tokens:,} billed,"
            f" with {CAP * released_share(now_ms()):,.0f} released at this hour"
        )


if __name__ == "__main__":
    main()
