"""Streams messages to the OAP, and names skyeval there."""

import socket
from collections.abc import Iterable

import grpc
from google.protobuf.message import Message

from skyeval.oap.streams import each, open_stream, write_all
from skyeval.settings.environment import Settings

OWN_SERVICE = "skyeval"
DEADLINE_SECONDS = 30

METERS = "/skywalking.v3.MeterReportService/collectBatch"
LOGS = "/skywalking.v3.LogReportService/collect"
SPAN_EVENTS = "/skywalking.v3.SpanAttachedEventReportService/collect"
SERVICE_EVENTS = "/skywalking.v3.EventService/collect"
SEGMENTS = "/skywalking.v3.TraceSegmentReportService/collect"


def own_instance(settings: Settings) -> str:
    return f"{socket.gethostname()[:64]}:{settings.grpc_listen.rpartition(':')[2]}"


class OapClient:
    def __init__(self, settings: Settings, channel: grpc.aio.Channel) -> None:
        self.instance = own_instance(settings)
        self._channel = channel
        token = settings.authentication
        self._metadata = (("authentication", token.get_secret_value()),) if token else ()

    async def send(self, method: str, messages: Iterable[Message]) -> None:
        """Return once the OAP has taken the whole stream, or raise grpc.RpcError."""
        encoded = [message.SerializeToString() for message in messages]  # all of them, or nothing is sent
        call = open_stream(self._channel, method, self._metadata, DEADLINE_SECONDS)
        try:
            await write_all(call, each(encoded))
            async for _ in call:
                pass
        finally:
            call.cancel()
