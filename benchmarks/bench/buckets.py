"""Buckets that a benchmark can fill and compare without spending minutes on it."""

import bisect
import contextlib
import functools
import hashlib
import http.client
import re
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from rig.bucket import Bucket

# A key and its new bytes, or None for a delete.
Write = tuple[str, bytes | None]


class Stored(NamedTuple):
    data: bytes
    etag: str
    modified: float


def etag(data: bytes) -> str:
    return hashlib.md5(data).hexdigest()


@dataclass(frozen=True)
class MemoryBucket(Bucket):
    """It lives in this process. `writes` holds the server's writes to it, in their order."""

    objects: dict[str, Stored] = field(default_factory=dict)
    writes: list[Write] = field(default_factory=list)
    # A writer's thread must not shift the keys under a page of a listing.
    lock: threading.Lock = field(default_factory=threading.Lock)
    _sorted: list[str] = field(default_factory=list)

    def put(self, key: str, data: bytes = b"") -> None:
        with self.lock:
            is_new, self.objects[key] = key not in self.objects, Stored(data, etag(data), time.time())
            if is_new:
                bisect.insort(self._sorted, key)

    def fill(self, files: Mapping[str, bytes], prefix: str) -> None:
        """As `upload`, for millions. Files with the same bytes share their memory."""
        now = time.time()
        stored = functools.cache(lambda data: Stored(data, etag(data), now))
        self.objects.update((f"{prefix}/{key}", stored(data)) for key, data in files.items())
        self._sorted[:] = sorted(self.objects)

    def get(self, key: str) -> bytes:
        return self.objects[key].data

    def delete(self, key: str) -> None:
        with self.lock:
            if self.objects.pop(key, None):
                del self._sorted[bisect.bisect_left(self._sorted, key)]

    def keys(self, prefix: str = "") -> list[str]:
        folder = f"{prefix}/" if prefix else ""
        return [key.removeprefix(folder) for key in self.names(folder)]

    def names(self, prefix: str, after: str = "", delimiter: str = "") -> Iterator[str]:
        """The keys and common prefixes of a listing, in order."""
        keys = self._sorted
        place = max(bisect.bisect_left(keys, prefix), bisect.bisect_right(keys, after))
        while place < len(keys) and (name := keys[place]).startswith(prefix):
            place += 1
            if delimiter and (cut := name.find(delimiter, len(prefix))) >= 0:
                name = name[: cut + 1]
                place = bisect.bisect_left(keys, name + "\U0010ffff")
            if name > after:
                yield name


@dataclass(frozen=True)
class EmulatorBucket(Bucket):
    """A bucket of the emulator, filled without boto3, which takes longer than the emulator does."""

    def upload(self, files: Mapping[str, bytes], prefix: str = "") -> None:
        def send(keys: list[str]) -> None:
            with _connection(self.s3.meta.endpoint_url) as connection:
                for key in keys:
                    connection.request("PUT", quote(f"/{self.name}/{prefix}/{key}"), files[key])
                    _answer(connection)

        keys, senders = sorted(files), 4
        with ThreadPoolExecutor(senders) as pool:
            list(pool.map(send, (keys[n::senders] for n in range(senders))))


def listed_etags(endpoint: str, bucket: Bucket, prefix: str) -> dict[str, str]:
    """The MD5 of each object in a folder, as a server lists it."""
    etags: dict[str, str] = {}
    query = {"list-type": "2", "prefix": f"{prefix}/"}
    with _connection(endpoint) as connection:
        while True:
            connection.request("GET", f"/{bucket.name}?{urlencode(query)}")
            page = _answer(connection)
            etags.update(re.findall(rf'<Key>{prefix}/(.*?)</Key>.*?<ETag>(?:"|&quot;)(\w+)', page))
            if not (token := re.search("<NextContinuationToken>(.*?)<", page)):
                return etags
            query["continuation-token"] = token[1]


def _connection(endpoint: str) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection(urlsplit(endpoint).netloc, timeout=120))


def _answer(connection: http.client.HTTPConnection) -> str:
    response = connection.getresponse()
    text = response.read().decode()
    assert response.status == 200, text
    return text
