"""The gRPC connection to an OAP, or to the nodes of a cluster."""

import asyncio
import random
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any, cast

import grpc

from skyeval.settings.environment import Settings
from skyeval.settings.tls import pem_files

MAX_MESSAGE_BYTES = 50 * 2**20  # an OAP's own limit

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # By default gRPC would wait up to two minutes before it notices that the OAP is back.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 5000),  # despite its name, the time allowed for connecting
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Finds a host that vanished. An OAP hangs up on pings that are under five minutes apart.
    ("grpc.keepalive_time_ms", 310_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.enable_http_proxy", 0),  # HTTPS_PROXY is for the judge
    ("grpc.use_local_subchannel_pool", 1),
)
_BEST_FIRST = (
    grpc.ChannelConnectivity.READY,
    grpc.ChannelConnectivity.CONNECTING,
    grpc.ChannelConnectivity.IDLE,
)


def oap_channel(settings: Settings) -> grpc.aio.Channel:
    """Call it on the running loop and close it with `async with`. In an outage, calls fail at once."""
    if settings.oap_tls or settings.oap_tls_ca or settings.oap_tls_cert:
        ca, cert, key = pem_files(settings, "oap_tls")
        credentials = grpc.ssl_channel_credentials(ca, key, cert)
        nodes = [
            grpc.aio.secure_channel(f"dns:///{at}", credentials, _OPTIONS) for at in settings.oap_address
        ]
    else:
        nodes = [grpc.aio.insecure_channel(f"dns:///{at}", _OPTIONS) for at in settings.oap_address]
    return nodes[0] if len(nodes) == 1 else cast(grpc.aio.Channel, _Cluster(nodes))


class _Cluster:
    """A channel over several host names, which gRPC's own resolvers do not take.

    Segments are spread over the nodes that are up. All else stays with one node until it fails,
    because a node works out rates from the meter values that it alone has seen.
    """

    def __init__(self, nodes: Sequence[grpc.aio.Channel]) -> None:
        self._nodes = nodes
        self._home = random.choice(nodes)
        self._best()  # starts connecting

    def _best(self) -> Sequence[grpc.aio.Channel]:
        states = {node: node.get_state(try_to_connect=True) for node in self._nodes}
        for wanted in _BEST_FIRST:
            if found := [node for node, state in states.items() if state is wanted]:
                return found
        return self._nodes

    def _pick(self, method: str) -> grpc.aio.Channel:
        best = self._best()
        if "TraceSegmentReportService/" in method:
            return random.choice(best)
        if self._home not in best:
            self._home = random.choice(best)
        return self._home

    def _method(self, cardinality: str, method: str, *codecs: Any, **named: Any) -> Callable[..., Any]:
        def call(*request: Any, **options: Any) -> Any:
            return getattr(self._pick(method), cardinality)(method, *codecs, **named)(*request, **options)

        return call

    unary_unary = partialmethod(_method, "unary_unary")
    unary_stream = partialmethod(_method, "unary_stream")
    stream_unary = partialmethod(_method, "stream_unary")
    stream_stream = partialmethod(_method, "stream_stream")

    def get_state(self, try_to_connect: bool = False) -> grpc.ChannelConnectivity:
        return self._best()[0].get_state(try_to_connect)

    async def wait_for_state_change(self, last_observed_state: grpc.ChannelConnectivity) -> None:
        while self.get_state() is last_observed_state:  # noqa: ASYNC110 - no one event covers all nodes
            await asyncio.sleep(0.05)

    async def channel_ready(self) -> None:
        while (state := self.get_state()) is not grpc.ChannelConnectivity.READY:
            await self.wait_for_state_change(state)

    async def close(self, grace: float | None = None) -> None:
        await asyncio.gather(*(node.close(grace) for node in self._nodes))

    async def __aenter__(self) -> "_Cluster":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
