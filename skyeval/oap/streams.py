"""Streams of encoded messages to the OAP."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import suppress

import grpc

Metadata = tuple[tuple[str, str | bytes], ...]
Stream = grpc.aio.StreamStreamCall[bytes, bytes]


def open_stream(channel: grpc.aio.Channel, method: str, metadata: Metadata, timeout: float | None) -> Stream:
    return channel.stream_stream(method)(metadata=metadata, timeout=timeout)


async def write_all(call: Stream, requests: AsyncIterable[bytes]) -> None:
    """Write and close, or stop where the OAP ends the call.

    `call.write` would then replace the OAP's status with INTERNAL (github.com/grpc/grpc/issues/36066),
    and so hide a refused token.
    """
    with suppress(grpc.aio.AioRpcError, grpc.aio.InternalError):
        await call.wait_for_connection()
        async for request in requests:
            if call.done():
                return
            await call._cython_call.send_serialized_message(request)  # type: ignore[attr-defined]
        await call.done_writing()


async def each(messages: Iterable[bytes]) -> AsyncIterator[bytes]:
    for message in messages:
        yield message
