"""Lets calls through to a judge at the pace that it can take."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from skyeval.judge.pace import Rate, Window

_TIMER_SLACK = 0.005  # a late timer may be made up for, so high rates need no timer for each call


class Gate:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.rate = Rate()
        self.in_flight = 0
        self._taken = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._line = asyncio.Lock()
        self._last_turn = self._last_spread = -math.inf

    @property
    def capacity(self) -> int:
        """Enough to refill the slots as they free up, and no more than can leave in about a second."""
        return int(min(2 * self.window.size, 2 + self.rate.per_second * (1 + (self.window.latency or 1))))

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        granted = asyncio.get_running_loop().create_future()
        self._waiting.append(granted)
        self._grant()
        try:
            await granted
            yield
        finally:
            if granted.done() and not granted.cancelled():
                self._taken -= 1
                self._grant()

    async def turn(self) -> float:
        """Wait until the next call may leave, and return that time."""
        # Spreading a window's calls lets the first refusal come back before the rest have left.
        spread = min((self.window.latency or 0) / (3 * self.window.size), 0.02)
        self._last_spread = max(self._last_spread + spread, time.monotonic() - _TIMER_SLACK)
        if (delay := self._last_spread - time.monotonic()) > _TIMER_SLACK:
            await asyncio.sleep(delay)
        # A lock passes one call for each pass of the event loop, so only calls that must wait take it.
        if self._due() - time.monotonic() > 0.001:
            async with self._line:
                while (delay := self._due() - time.monotonic()) > 0.001:  # noqa: ASYNC110
                    await asyncio.sleep(delay)
        now = time.monotonic()
        self._last_turn = max(self._due(), now - max(_TIMER_SLACK, 0.5 / self.rate.per_second))
        self.rate.sent(now)
        return now

    def _due(self) -> float:
        return max(self._last_turn + 1 / self.rate.per_second, self.rate.held_until)

    def _grant(self) -> None:
        while self._waiting and self._taken < self.window.size:
            if not (granted := self._waiting.popleft()).cancelled():
                self._taken += 1
                granted.set_result(None)
