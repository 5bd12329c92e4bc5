"""A loopback proxy before the emulator, which records requests and can delay or refuse them."""

import contextlib
import http.client
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit


@dataclass(frozen=True)
class Request:
    """`round_trip` is one more than that of any request which was answered before this one came."""

    service: str
    operation: str
    path: str
    round_trip: int


Rule = Callable[[Request], tuple[int, str] | None]
HANG_UP = (0, "")


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status: int, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response_only(status)
        lowered = {name.lower(): value for name, value in headers.items()}
        lowered.pop("transfer-encoding", None)
        for name, value in ({"content-length": str(len(body))} | lowered).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


@contextlib.contextmanager
def serving(handler: type[QuietHandler]) -> Iterator[str]:
    """Serves on a free loopback port, and gives its `host:port`."""
    with _Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Proxy:
    """Each request waits `delay` seconds. `rule` may block, or give a status and an S3 error code.

    An empty code gives an empty body, and `HANG_UP` closes the connection.
    """

    def __init__(self) -> None:
        self.endpoint = ""
        self.delay = 0.0
        self.rule: Rule = lambda _: None
        self._lock = threading.Lock()
        self._requests: list[Request] = []
        self._answered = 0

    def take(self) -> list[Request]:
        """The requests since the last call."""
        with self._lock:
            requests, self._requests, self._answered = self._requests, [], 0
        return requests

    def _record(self, handler: QuietHandler) -> Request:
        if target := handler.headers.get("X-Amz-Target"):
            api, operation = target.split(".")
            service = "sqs" if "SQS" in api else "dynamodb"
        elif "/sts/" in handler.headers.get("Authorization", ""):
            service, operation = "sts", handler.command
        elif "list-type=" in handler.path:
            service, operation = "s3", "LIST"
        else:
            service, operation = (
                "s3",
                "COPY" if "x-amz-copy-source" in handler.headers else handler.command,
            )
        with self._lock:
            request = Request(service, operation, unquote(handler.path), self._answered + 1)
            self._requests.append(request)
        return request

    def _forward(self, handler: QuietHandler, upstream: str) -> None:
        body = handler.body()
        request = self._record(handler)
        time.sleep(self.delay)
        refusal = self.rule(request)
        if refusal == HANG_UP:
            handler.close_connection = True
            return
        if refusal:
            status, headers = refusal[0], {}
            content = (
                b""
                if handler.command == "HEAD" or not refusal[1]
                else f"<Error><Code>{refusal[1]}</Code></Error>".encode()
            )
        else:
            with contextlib.closing(http.client.HTTPConnection(upstream, timeout=300)) as connection:
                connection.request(handler.command, handler.path, body, dict(handler.headers))
                response = connection.getresponse()
                status, headers, content = response.status, dict(response.headers), response.read()
        with self._lock:
            self._answered = max(self._answered, request.round_trip)
        handler.answer(status, headers, content)


@contextlib.contextmanager
def running(endpoint: str) -> Iterator[Proxy]:
    proxy, upstream = Proxy(), urlsplit(endpoint).netloc

    class Handler(QuietHandler):
        def do_GET(self) -> None:
            proxy._forward(self, upstream)

        do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    with serving(Handler) as address:
        proxy.endpoint = f"http://{address}"
        yield proxy
