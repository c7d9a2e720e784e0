"""Empties the outbox: to backends at least once, and to followers in the store exactly once."""

import asyncio
from contextlib import suppress

import structlog

from skyeval.moments import now_ms
from skyeval.ports import Reporter
from skyeval.store import outbox
from skyeval.store.database import Database, StoreUnavailable

log = structlog.get_logger()

PAUSE_SECONDS = 0.2
_BACK_OFF_SECONDS = 2


class Courier:
    def __init__(self, database: Database, channel: str, reporter: Reporter) -> None:
        self._database = database
        self._channel = channel
        self._reporter = reporter
        self._failing = False
        self._delivered: list[int] = []  # kept through a store's outage, so that they are not sent again
        self._sending: asyncio.Task[bool] | None = None

    async def step(self) -> bool:
        """Deliver one parcel, and say if more are waiting. A stop does not cut a delivery short."""
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._deliver())
        more = await asyncio.shield(self._sending)
        if self._failing:
            await asyncio.sleep(_BACK_OFF_SECONDS)
        return more

    async def flush(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])
        while not self._failing and await self.step():
            pass

    async def _deliver(self) -> bool:
        await self._acknowledge()
        if not await self._database.read(outbox.any_waiting, self._channel, now_ms()):
            return False
        parcel = await self._database.write(outbox.claim, self._channel, now_ms())
        try:
            if parcel.records:
                await self._report(parcel)
        except Exception as error:
            if not self._failing:
                cause = error.code().name if hasattr(error, "code") else type(error).__name__
                log.warning(
                    "results are kept until the backend takes them", channel=self._channel, error=cause
                )
            self._failing = True
            await self._database.write(outbox.hold_until, parcel, 0)
            return False
        if self._failing:
            log.info("the backend takes results again", channel=self._channel)
        self._failing = False
        self._delivered = parcel.ids
        await self._acknowledge()
        return parcel.full

    async def _report(self, parcel: outbox.Parcel) -> None:
        """The reporter has its own deadline. Cutting a slow stream short would only repeat its start."""

        async def renew() -> None:
            while True:
                await asyncio.sleep(outbox.LEASE_MS / 3000)
                with suppress(StoreUnavailable):
                    await self._database.write(outbox.hold_until, parcel, now_ms() + outbox.LEASE_MS)

        renewing = asyncio.create_task(renew())
        try:
            await self._reporter.report(parcel.records)
        finally:
            renewing.cancel()

    async def _acknowledge(self) -> None:
        if self._delivered:
            await self._database.write(outbox.acknowledge, self._delivered)
            self._delivered = []


async def follow(database: Database, channel: str, follower: outbox.Follower) -> bool:
    """Hand over one parcel, and say if more are waiting."""
    if not await database.read(outbox.any_waiting, channel, 0):
        return False
    return await database.write(outbox.follow, channel, follower)


async def catch_up(database: Database, channel: str, follower: outbox.Follower) -> None:
    while await follow(database, channel, follower):
        pass
