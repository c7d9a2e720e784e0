"""Cuts a stream of messages into batches, by size or a short timer."""

import asyncio

import grpc

from skyeval.receivers.relay import Context

_BATCH_BYTES = 2**20
_BATCH_SEGMENTS = 2000
_BATCH_SECONDS = 0.2  # most streams close sooner, and so cost one call and one commit


class Inbox:
    """Reads a stream ahead, by one batch at most."""

    def __init__(self, context: Context) -> None:
        self._batch: list[bytes] = []
        self._size = 0
        self._begun = asyncio.Event()
        self._due = asyncio.Event()
        self._taken = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False
        self._reader = asyncio.create_task(self._read(context))

    async def _read(self, context: Context) -> None:
        try:
            while type(segment := await context.read()) is bytes:
                size = len(segment)
                if not self._batch or self._size + size > _BATCH_BYTES or len(self._batch) >= _BATCH_SEGMENTS:
                    await self._begin_batch()
                self._batch.append(segment)
                self._size += size
        except grpc.aio.BaseError:
            pass  # the server is stopping
        finally:
            self._end()

    async def _begin_batch(self) -> None:
        if self._batch:
            self._taken.clear()
            self._due.set()
            await self._taken.wait()
        self._begun.set()
        self._timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._due.set)

    async def take(self, patience: float | None) -> list[bytes]:
        """The next batch; empty once the stream has closed, or has been quiet for `patience` seconds."""
        try:
            async with asyncio.timeout(patience):
                await self._begun.wait()
        except TimeoutError:
            self.close()
        await self._due.wait()
        batch, self._batch, self._size = self._batch, [], 0
        if self._timer:
            self._timer.cancel()
        if not self._closed:
            self._begun.clear()
            self._due.clear()
        self._taken.set()
        return batch

    def close(self) -> None:
        self._reader.cancel()
        self._end()

    def _end(self) -> None:
        self._closed = True
        self._begun.set()
        self._due.set()
