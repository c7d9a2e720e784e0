"""The real gate against a modelled judge, on an event loop whose clock jumps instead of waiting."""

import asyncio
import random
import selectors
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

from skyeval.judge import gate
from skyeval.judge.pace import LARGEST_WINDOW, Window


class _JumpingSelector(selectors.SelectSelector):
    now = 1000.3
    lateness = float

    def select(self, timeout=None):
        self.now += timeout and timeout + self.lateness()
        return []


@dataclass
class Run:
    answered: list = field(default_factory=list)  # the time, and the latency
    refused: list = field(default_factory=list)

    def rate(self, start, end):
        return sum(start <= at < end for at, _ in self.answered) / (end - start)

    @property
    def refused_share(self):
        return len(self.refused) / (len(self.refused) + len(self.answered))


def simulate(
    seconds,
    latency,
    *,
    admits=None,
    retry_after=None,
    slots=10**6,
    spread=0.0,
    lag=0.0,
    largest=LARGEST_WINDOW,
):
    """`latency` and `admits` are functions of the time since the start. The backlog never ends."""
    clock, run, noise = _JumpingSelector(), Run(), random.Random(1)
    start = clock.now
    clock.lateness = lambda: noise.expovariate(1) * lag
    door, server = gate.Gate(Window(largest, timeout=30)), asyncio.Semaphore(slots)

    async def call():
        async with door.slot():
            sent = await door.turn()
            door.in_flight += 1
            load = door.in_flight
            await asyncio.sleep(noise.uniform(0.001, 0.004))
            if passed := not admits or admits(clock.now - start):
                async with server:
                    await asyncio.sleep(latency(sent - start) * noise.lognormvariate(0, spread))
                run.answered.append((clock.now - start, clock.now - sent))
            door.in_flight -= 1
            if passed:
                door.window.answered(clock.now - sent, max(load, door.in_flight + 1))
            else:
                run.refused.append(clock.now - start)
                door.rate.refused(sent, clock.now, retry_after)

    async def work():
        calls = set()
        while clock.now < start + seconds:
            calls = {each for each in calls if not each.done()}
            calls |= {asyncio.create_task(call()) for _ in range(door.capacity - len(calls))}
            await asyncio.sleep(0.05)

    def new_loop():
        loop = asyncio.SelectorEventLoop(clock)
        loop.time = lambda: clock.now
        return loop

    with (
        mock.patch.object(gate, "time", SimpleNamespace(monotonic=lambda: clock.now)),
        asyncio.Runner(loop_factory=new_loop) as runner,
    ):
        runner.run(work())
    return run
