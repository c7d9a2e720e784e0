"""Answers every gRPC method that skyeval has no reason to read."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import grpc

from skyeval.oap.streams import open_stream, write_all
from skyeval.receivers.relay import Context, Relay, pairs
from skyeval.settings.environment import variable


class Passthrough(grpc.GenericRpcHandler):
    """On the wire every call is a stream in both directions, so one handler serves them all."""

    def __init__(self, relay: Relay) -> None:
        self._relay = relay

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, bytes]":
        return grpc.stream_stream_rpc_method_handler(partial(self._handle, handler_call_details.method))

    async def _handle(self, method: str, requests: AsyncIterator[bytes], context: Context) -> None:
        metadata = await self._relay.admit(context)
        if self._relay.channel is None:
            return await _acknowledge(method, requests, context)
        call = open_stream(self._relay.channel, method, metadata, context.time_remaining())
        writer = asyncio.create_task(write_all(call, _until_closed(requests, context)))
        try:
            if headers := pairs(await call.initial_metadata()):
                await context.send_initial_metadata(headers)
            with suppress(grpc.aio.AioRpcError):
                async for message in call:
                    await context.write(message)
            reply = await self._relay.reply_of(call, b"", metadata)
            context.set_code(reply.code)
            context.set_details(reply.details)
            context.set_trailing_metadata(reply.trailers)
        except grpc.aio.InternalError:
            pass  # the agent has gone
        finally:
            call.cancel()
            writer.cancel()


async def _until_closed(requests: AsyncIterator[bytes], context: Context) -> AsyncIterator[bytes]:
    async for request in requests:
        yield request
    # A cancelled call first looks closed, and the OAP would take half an upload for the whole.
    # gRPC cannot be asked, but its cancellation of this handler is two trips through its queue behind.
    for _ in range(3):
        await context.read()


async def _acknowledge(method: str, requests: AsyncIterator[bytes], context: Context) -> None:
    """Keep agents quiet, but do not let others believe that their data was kept."""
    if "." in method and not method.startswith("/skywalking."):
        await context.abort(
            grpc.StatusCode.UNIMPLEMENTED,
            f"skyeval only passes this method on to an OAP: set {variable('oap_address')}"
            f" and leave {variable('relay')} on",
        )
    async for _ in requests:
        pass
    await context.write(b"")  # reads as a reply of any type with nothing in it
