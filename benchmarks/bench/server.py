"""The endpoint that every tool talks to. It delays and records each request.

It answers for its own buckets and for Glue, and passes all else on to the emulator.
"""

import asyncio
import contextlib
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from bench import s3
from bench.buckets import MemoryBucket
from rig.emulator import unique
from rig.glue import Glue

DELAY = 0.020
# Replies that are none: the connection is dropped, or stays silent.
RESET = s3.Reply(0)
NO_ANSWER = s3.Reply(1)


class Late(NamedTuple):
    seconds: float
    reply: s3.Reply


class Request(NamedTuple):
    """`round_trip` is one more than that of any request which was answered before this one came."""

    operation: str
    target: str
    round_trip: int
    # When the server acts on it, by `time.perf_counter`.
    due: float


@dataclass(frozen=True)
class Trace:
    requests: list[Request]

    def __len__(self) -> int:
        return len(self.requests)

    def __str__(self) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in sorted(self.operations.items()))

    @property
    def operations(self) -> Counter[str]:
        return Counter(request.operation for request in self.requests)

    @property
    def round_trips(self) -> int:
        return len({request.round_trip for request in self.requests})

    def first(self, operation: str, key: re.Pattern[str]) -> Request:
        return next(it for it in self.requests if it.operation == operation and key.search(it.target))

    def until(self, operation: str, key: re.Pattern[str]) -> "Trace":
        """Up to the first such request, inclusive."""
        last = self.first(operation, key)
        return Trace([it for it in self.requests if it.round_trip <= last.round_trip])

    def without(self, operation: str) -> "Trace":
        return Trace([request for request in self.requests if request.operation != operation])


class Server:
    def __init__(self, emulator: str) -> None:
        self.endpoint = ""
        self.delay = DELAY
        # What a page of a listing takes on top of that.
        self.page_delay = 0.0
        self.buckets: dict[str, MemoryBucket] = {}
        self.glue = Glue()
        self.emulator = urlsplit(emulator)
        self.requests: list[Request] = []
        self.answered = 0
        # May answer a call to one of the buckets in their place.
        self.weather: Callable[[s3.Call], s3.Reply | Late | None] = lambda _: None
        self.connections = self.most_connections = 0

    def bucket(self, name: str) -> MemoryBucket:
        bucket = MemoryBucket(None, unique(name))
        self.buckets[bucket.name] = bucket
        return bucket

    def take(self) -> Trace:
        """The requests since the last call."""
        requests, self.requests, self.answered = self.requests, [], 0
        return Trace(requests)

    @contextlib.contextmanager
    def undelayed(self) -> Iterator[None]:
        """For setting up, and for work whose time is not reported."""
        self.delay = 0
        try:
            yield
        finally:
            self.delay = DELAY


class _Connection(asyncio.Protocol):
    """No client here pipelines or sends chunks, so the buffer holds one request at most."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._buffer = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport
        self._server.connections += 1
        self._server.most_connections = max(self._server.most_connections, self._server.connections)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections -= 1

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if (end := self._buffer.find(b"\r\n\r\n")) < 0:
            return
        first, *lines = self._buffer[:end].decode().split("\r\n")
        headers = {name.lower(): value for name, _, value in (it.partition(": ") for it in lines)}
        if len(self._buffer) < end + 4 + int(headers.get("content-length", 0)):
            return
        raw, self._buffer = bytes(self._buffer), bytearray()
        method, target, _ = first.split(" ")
        path, _, query = target.partition("?")
        bucket, _, key = unquote(path[1:]).partition("/")
        call = s3.Call(method, bucket, key, dict(parse_qsl(query, True)), headers, raw[end + 4 :])
        delay = self._server.delay + self._server.page_delay * (call.operation == "LIST")
        request = Request(call.operation, target, self._server.answered + 1, time.perf_counter() + delay)
        self._server.requests.append(request)
        asyncio.get_running_loop().call_later(delay, self._answer, call, raw, request)

    def _answer(self, call: s3.Call, raw: bytes, request: Request) -> None:
        if call.headers.get("x-amz-target", "").startswith("AWSGlue."):
            status, body = self._server.glue.answer(call.headers, call.body)
            self._reply(call, s3.Reply(status, body), request)
            return
        if call.bucket not in self._server.buckets:
            self._forwarding = asyncio.create_task(self._forward(raw, request))
            return
        reply = self._server.weather(call) or s3.answer(self._server.buckets, call)
        if isinstance(reply, Late):
            asyncio.get_running_loop().call_later(reply.seconds, self._reply, call, reply.reply, request)
        elif reply is RESET:
            self._transport.abort()
        elif reply is not NO_ANSWER:
            self._reply(call, reply, request)

    def _reply(self, call: s3.Call, reply: s3.Reply, request: Request) -> None:
        status, body, headers = reply
        line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"
        head = f"{line}\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode()
        self._send(head if call.method == "HEAD" else head + body, request)

    async def _forward(self, raw: bytes, request: Request) -> None:
        emulator = self._server.emulator
        reader, writer = await asyncio.open_connection(emulator.hostname, emulator.port)
        with contextlib.closing(writer):
            writer.write(raw.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
            response = await reader.read()
        self._send(re.sub(rb"(?i)\r\nconnection: close", b"", response, count=1), request)

    def _send(self, response: bytes, request: Request) -> None:
        self._server.answered = max(self._server.answered, request.round_trip)
        self._transport.write(response)


@contextlib.contextmanager
def running(emulator: str) -> Iterator[Server]:
    """Serves on a free loopback port."""
    server, loop = Server(emulator), asyncio.new_event_loop()
    listening = loop.create_server(lambda: _Connection(server), "127.0.0.1", 0, backlog=2048)
    with contextlib.closing(loop.run_until_complete(listening)) as listener:
        server.endpoint = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            yield server
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
