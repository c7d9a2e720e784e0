"""Tells a failing judge from a poisonous span, and pauses the judge until a probe gets through."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

from skyeval.judge.responses import Cause, Refusal

log = structlog.get_logger()

FIRST_DELAY = 0.5
LONGEST_DELAY = 8.0
_FIXES = {
    "bad_key": "refuses the key: check api-key",
    "forbidden": "forbids the request: check api-key and what the account may use",
    "quota_exhausted": "says that the balance is used up: add credit",
    "not_found": "has no such path or model: check endpoint and model",
    "redirected": "redirects, and a key never follows a redirect: set endpoint to the final URL",
    "unreachable": "cannot be reached: check endpoint and that the server runs",
    "timeout": "does not answer in time: check the server, or raise request-timeout-seconds",
    "throttled": "asks for a long wait: raise the account's rate limit",
    "not_a_completion": "answers with something other than a chat completion: check endpoint",
    "bad_request": "refuses even the simplest request: check model and extra-body",
    "not_loaded": "could not load its model",
}

Probe = Callable[[], Coroutine[Any, Any, Refusal | None]]


class Breaker:
    def __init__(self, name: str, probe: Probe, on_resume: Callable[[], None]) -> None:
        self.pause: Refusal | None = None
        self._name = name
        self._probe = probe
        self._on_resume = on_resume
        self._delay = FIRST_DELAY
        self._up_at = -math.inf  # when the latest call that was answered left
        self._resumed_at = -math.inf
        self._check: asyncio.Task[None] | None = None
        self._recovery: asyncio.Task[None] | None = None

    @property
    def problem(self) -> str | None:
        if not self.pause:
            return None
        said = " ".join(
            filter(None, [f"HTTP {self.pause.status}" * bool(self.pause.status), self.pause.message])
        )
        said = "".join(filter(str.isprintable, " ".join(said.split())))[:300]
        fix = _FIXES.get(self.pause.detail, "is failing: check the server")
        return f'The judge "{self._name}" {fix}{f" ({said})" * bool(said)}. Its work is kept.'

    def answered(self, sent: float) -> None:
        self._up_at = max(self._up_at, sent)
        self._delay = FIRST_DELAY

    def trip(self, refusal: Refusal, sent: float) -> None:
        if self.pause or sent < self._resumed_at:
            return
        self.pause = refusal
        log.warning("judge paused", judge=self._name, problem=self.problem)
        self._recovery = asyncio.create_task(self._recover(), name=f"probe-{self._name}")

    async def was_up(self, sent: float) -> bool:
        """After a call failed: whether the judge was well all along, so that the call is to blame."""
        failed = time.monotonic()
        while not self.pause and self._up_at < failed:
            if not self._check or self._check.done():
                self._check = asyncio.create_task(self._check_once(), name=f"check-{self._name}")
            check = self._check
            await asyncio.wait([check])  # unlike a plain await, cancelling this leaves it running for others
            if check.cancelled():
                return False
            check.result()
            if self._resumed_at > sent:
                break
        return not self.pause and self._resumed_at < sent

    async def aclose(self) -> None:
        tasks = [task for task in (self._check, self._recovery) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _check_once(self) -> None:
        sent = time.monotonic()
        refusal = await self._probe()
        if refusal is None:
            self._up_at = max(self._up_at, sent)
        elif refusal.cause is Cause.THROTTLE:
            self._resumed_at = time.monotonic()  # nothing was learnt, so no call in flight is blamed
        elif self._up_at < sent:
            self.trip(refusal, sent)

    async def _recover(self) -> None:
        """Probes overlap, so that one that hangs does not delay the next."""
        recovered = asyncio.Event()

        async def probe() -> None:
            refusal = await self._probe()
            if refusal is None:
                recovered.set()
            elif refusal.cause is not Cause.THROTTLE:
                self.pause = refusal

        probes: set[asyncio.Task[None]] = set()
        if self.pause and self.pause.wait:
            self._delay = LONGEST_DELAY
        try:
            while not recovered.is_set():
                delay, self._delay = self._delay, min(2 * self._delay, LONGEST_DELAY)
                try:
                    await asyncio.wait_for(recovered.wait(), delay)
                except TimeoutError:
                    probes = {task for task in probes if not task.done()} | {asyncio.create_task(probe())}
        finally:
            for task in probes:
                task.cancel()
            await asyncio.gather(*probes, return_exceptions=True)
        self.pause, self._resumed_at = None, time.monotonic()
        self._on_resume()
        log.info("judge resumed", judge=self._name)
