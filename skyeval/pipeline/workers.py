"""Claims jobs as fast as each lane can take them, and holds their leases until they are stored."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import structlog

from skyeval.model import Reason
from skyeval.moments import now_ms
from skyeval.pipeline.evaluation import Evaluation, count
from skyeval.pipeline.lanes import Lanes
from skyeval.pipeline.loops import describe, repeat
from skyeval.store import queue
from skyeval.store.database import Database, StoreUnavailable
from skyeval.store.queue import LEASE_MS, Lease
from skyeval.store.results import Result, Results

log = structlog.get_logger()

DRAIN_SECONDS = 10
_POLL_SECONDS = 0.25  # for work that another process queued, and for retries that fall due
_MOST_PER_CLAIM = 200
_RENEW_SECONDS = LEASE_MS / 4000


class Workers:
    def __init__(self, database: Database, lanes: Lanes, evaluation: Evaluation, results: Results) -> None:
        self._database = database
        self._lanes = lanes
        self._evaluation = evaluation
        self._results = results
        self._held: dict[asyncio.Task[None], Lease] = {}
        self._grading: Counter[str] = Counter()
        self._may_have_work: set[str] = set()
        self._wake = asyncio.Event()
        self._free_from = 0.0

    def queued(self, lanes: Iterable[str]) -> None:
        self._may_have_work.update(lanes)
        self._wake.set()

    async def run(self) -> None:
        """Until cancelled; then calls in flight get a while to end, and the other jobs are given back."""
        renewing = asyncio.create_task(repeat("leases", self._renew, _RENEW_SECONDS))
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(repeat("due jobs", self._poll, _POLL_SECONDS))
                group.create_task(repeat("claiming", self._claim, _POLL_SECONDS))
        finally:
            if self._held:
                await asyncio.wait(self._held, timeout=DRAIN_SECONDS)
            renewing.cancel()
            unfinished = dict(self._held)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(renewing, *unfinished, return_exceptions=True)
            with suppress(StoreUnavailable):  # then their leases run out
                await self._database.write(queue.hold_until, list(unfinished.values()), None)

    async def _poll(self) -> bool:
        freed = 0
        try:
            if await self._database.read(queue.any_due, now_ms()) and time.monotonic() > self._free_from:
                freed = await self._database.write(queue.free_due, now_ms())
        except StoreUnavailable:
            # Leases run out in an outage though their holders live, and may hold verdicts: they go first.
            self._free_from = time.monotonic() + 2 * _RENEW_SECONDS
            raise
        self.queued(self._lanes.graders)
        if not self._grading.total():
            await self._lanes.close_retired()
        return freed > _MOST_PER_CLAIM

    async def _renew(self) -> None:
        if self._held:
            await self._database.write(queue.hold_until, list(self._held.values()), now_ms() + LEASE_MS)

    async def _claim(self) -> bool:
        await self._wake.wait()
        self._wake.clear()
        rooms = {
            lane: min(room, _MOST_PER_CLAIM)
            for lane, grader in self._lanes.graders.items()
            if lane in self._may_have_work and (room := grader.capacity - self._grading[lane]) > 0
        }
        if not rooms:
            return True
        self._may_have_work -= rooms.keys()
        claims = await self._database.write(
            lambda connection: {
                lane: queue.claim(connection, lane, room, now_ms()) for lane, room in rooms.items()
            }
        )
        for lane, leases in claims.items():
            if len(leases) == rooms[lane]:
                self.queued([lane])
            self._grading[lane] += len(leases)
            for lease in leases:
                task = asyncio.create_task(self._work(lane, lease))
                self._held[task] = lease
                task.add_done_callback(self._held.pop)
        return True

    async def _work(self, lane: str, lease: Lease) -> None:
        try:
            result = await self._evaluation.of_lease(lease)
        except StoreUnavailable:
            return  # the lease runs out, and the job is claimed again
        finally:
            self._grading[lane] -= 1
            self._wake.set()
        try:
            await self._finish(lease, result)
        except Exception as error:
            log.error(
                "the store refused a result", trace_id=lease.call.subject.ref.trace_id, **describe(error)
            )
            await self._finish(lease, Result(left=lease.job.evaluators, reason=Reason.INTERNAL_ERROR.value))

    async def _finish(self, lease: Lease, result: Result) -> None:
        while True:  # a verdict that was paid for outwaits the store's outage
            try:
                (held,) = await self._database.merge(self._results.finish, [(lease, result)])
            except StoreUnavailable:
                await asyncio.sleep(0.5)
            else:
                return count(result) if held else None
