"""A scripted OAP on threads, for faults and load. It takes any gRPC method and records what it gets."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc

from skyeval.protocol.segment_pb2 import Segments


@dataclass
class Received:
    method: str
    metadata: dict
    time_remaining: float
    messages: list = field(default_factory=list)
    accepted: bool = False  # it was answered with OK


class FakeOap(grpc.GenericRpcHandler):
    """Use it in a `with` block. It reads each call to its end and answers `reply`.

    `token` makes it refuse other tokens as an OAP does. `scripts[method]`, a generator function of
    (requests, context), replaces the answer to one method.
    """

    def __init__(self, token=None, credentials=None):
        self.token = token
        self.reply = b""
        self.scripts = {}
        self.calls = []
        self.port = 0
        self._credentials = credentials
        self._refusal = None
        self._running = threading.Event()
        self._running.set()

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def start(self):
        """After `stop`, it comes back on the same port."""
        options = [("grpc.max_receive_message_length", 50 * 2**20)]
        self._server = grpc.server(ThreadPoolExecutor(64), [self], options=options)
        if self._credentials:
            self.port = self._server.add_secure_port(self.address, self._credentials)
        else:
            self.port = self._server.add_insecure_port(self.address)
        self._server.start()
        return self

    def stop(self):
        stopped = self._server.stop(None)
        self._running.set()
        stopped.wait()

    def refuse(self, code=grpc.StatusCode.UNAVAILABLE, details="scripted refusal"):
        """Fail every new call without reading it, until `resume`."""
        self._refusal = (code, details)

    def stall(self):
        """Hold every new call without reading it, until `resume`."""
        self._running.clear()

    def resume(self):
        self._refusal = None
        self._running.set()

    def messages(self, method):
        """The raw messages of all calls whose method ends with this."""
        return [raw for call in self.calls if call.method.endswith(method) for raw in call.messages]

    @property
    def segments(self):
        """The raw segments, whichever method brought them."""
        batches = self.messages("TraceSegmentReportService/collectInSync")
        batched = [raw for batch in batches for raw in Segments.FromString(batch).segments]
        return self.messages("TraceSegmentReportService/collect") + batched

    def wait_for(self, condition, seconds=20):
        """Block until `condition()` is true, and return its value."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"not in time; calls: {[c.method for c in self.calls[-20:]]}"
            time.sleep(0.01)
        return value

    def service(self, details):
        def handle(requests, context):
            call = Received(details.method, dict(details.invocation_metadata), context.time_remaining())
            self.calls.append(call)
            self._running.wait()
            if self._refusal:
                context.abort(*self._refusal)
            if self.token and call.metadata.get("authentication") != self.token:
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "")
            recorded = (call.messages.append(raw) or raw for raw in requests)
            yield from self.scripts.get(details.method, self._acknowledge)(recorded, context)
            call.accepted = True

        return grpc.stream_stream_rpc_method_handler(handle)

    def _acknowledge(self, requests, _context):
        for _ in requests:
            pass
        yield self.reply

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
