"""SkyWalking's TraceSegmentReportService.

A stream goes on to the OAP as a series of collectInSync calls. That halves the relay's work, and it
gets the OAP's word on the token even for a stream that never closes.
"""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from skyeval.metrics import BAD_INPUT
from skyeval.oap.streams import Metadata, each
from skyeval.ports import Sink
from skyeval.protocol.segment_pb2 import Segments
from skyeval.receivers.inbox import Inbox
from skyeval.receivers.limits import MAX_SPANS
from skyeval.receivers.relay import OAP_TIMEOUT_SECONDS, Context, Relay, Reply
from skyeval.receivers.segments import hand_over
from skyeval.receivers.segments_edit import mended, stripped

T = TypeVar("T")

_SERVICES = ("/skywalking.v3.TraceSegmentReportService", "/TraceSegmentReportService")
_QUIET_SECONDS = 1.0  # in an outage, a stream that pauses this long gets the error
_OUTAGE_SECONDS = 30.0  # and one that never pauses gets it after this long
_LEAST_TIMEOUT_SECONDS = 2.0  # what has arrived goes on, even past the agent's deadline
_UNREADABLE = (grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL)  # how gRPC servers refuse to parse


class SegmentService(grpc.GenericRpcHandler):
    def __init__(self, relay: Relay, sink: Sink | None, strip_content: bool) -> None:
        self._relay = relay
        self._sink = sink
        self._strip = strip_content
        self._tasks: set[asyncio.Task[Any]] = set()
        self._handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
        for service in _SERVICES:
            self._handlers |= {
                f"{service}/collect": grpc.stream_unary_rpc_method_handler(partial(self._collect, service)),
                f"{service}/collectInSync": grpc.unary_unary_rpc_method_handler(
                    partial(self._in_sync, service)
                ),
            }

    def service(
        self, handler_call_details: grpc.HandlerCallDetails
    ) -> "grpc.RpcMethodHandler[bytes, bytes] | None":
        return self._handlers.get(handler_call_details.method)

    async def finish(self, seconds: float) -> None:
        """Once the server has stopped, see through what its calls had brought."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._tasks:
                    await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _collect(self, service: str, _requests: object, context: Context) -> bytes:
        metadata = await self._relay.admit(context)
        reply = await asyncio.shield(self._start(self._take_stream(service, metadata, context)))
        return await reply.answer(context)

    async def _in_sync(self, service: str, request: bytes, context: Context) -> bytes:
        metadata = await self._relay.admit(context)
        reply = await asyncio.shield(self._start(self._take_request(service, request, metadata, context)))
        return await reply.answer(context)

    async def _take_request(
        self, service: str, request: bytes, metadata: Metadata, context: Context
    ) -> Reply:
        try:
            segments = Segments.FromString(request).segments
        except DecodeError:
            BAD_INPUT.labels("segments", "malformed").inc()
            return Reply(code=grpc.StatusCode.INVALID_ARGUMENT, details="this is not a SegmentCollection")
        if len(segments) > MAX_SPANS:
            BAD_INPUT.labels("segments", "too_many_spans").inc()
            details = f"a request may hold {MAX_SPANS:,} segments at most"
            return Reply(code=grpc.StatusCode.INVALID_ARGUMENT, details=details)
        reply, _ = await self._pass_on(service, segments, metadata, context)
        if self._sink and not reply.refused:
            await hand_over(segments, self._sink.offer)
        return reply

    async def _take_stream(self, service: str, metadata: Metadata, context: Context) -> Reply:
        """Read on after a failure, since agents never resend: the rest can still be judged."""
        inbox = Inbox(context)
        offers: list[asyncio.Task[None]] = []
        commands: dict[bytes, None] = {}
        last: Reply | None = None
        failure: Reply | None = None
        give_up_at: float | None = None
        try:
            while True:
                batch = await inbox.take(None if give_up_at is None else _QUIET_SECONDS)
                if not batch and last:
                    break
                last, delivered = await self._pass_on(service, batch, metadata, context)
                commands[last.message] = None
                if last.refused:
                    failure = last
                    break
                if self._sink:  # the next batch does not wait for the store
                    offers = [offer for offer in offers if not offer.done()]
                    offers.append(self._start(hand_over(batch, self._sink.offer)))
                if not last.ok:
                    failure = failure or last
                give_up_at = None if delivered else give_up_at or time.monotonic() + _OUTAGE_SECONDS
                if give_up_at and time.monotonic() > give_up_at:
                    inbox.close()
        finally:
            inbox.close()
        await asyncio.gather(*offers)
        return failure or replace(last, message=b"".join(commands))  # encoded messages merge when joined

    async def _pass_on(
        self, service: str, batch: Sequence[bytes], metadata: Metadata, context: Context
    ) -> tuple[Reply, bool]:
        """Also says whether the OAP is taking segments, as it is when it only refused a malformed one."""
        if self._relay.channel is None:
            return Reply(), True
        if self._strip:
            batch = stripped(batch)
        reply = await self._send(service, batch, metadata, context)
        if reply.code not in _UNREADABLE or (readable := await asyncio.to_thread(mended, batch)) == list(
            batch
        ):
            return reply, reply.ok
        # An OAP parses a whole request before it acts on any of it, so nothing arrives twice.
        again = await self._send(service, readable, metadata, context)
        if again.ok and len(readable) < len(batch):
            return replace(reply, refused=False), True
        return again, again.ok

    async def _send(
        self, service: str, batch: Sequence[bytes], metadata: Metadata, context: Context
    ) -> Reply:
        reply = await self._relay.send(
            f"{service}/collectInSync", _collection(batch), metadata, _timeout(context)
        )
        if reply.code is grpc.StatusCode.UNIMPLEMENTED:
            return await self._relay.stream(f"{service}/collect", each(batch), metadata, _timeout(context))
        return reply


def _timeout(context: Context) -> float:
    remaining = context.time_remaining()
    if remaining is None:
        return OAP_TIMEOUT_SECONDS
    return max(remaining, _LEAST_TIMEOUT_SECONDS)


def _collection(segments: Sequence[bytes]) -> bytes:
    return Segments(segments=segments).SerializeToString()
