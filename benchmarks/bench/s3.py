"""The part of S3's API that the three tools use, over buckets in memory.

ministack reads a whole bucket for each page of a listing and needs about a millisecond for a
request, so on it a tool's time is mostly the server's. Here a request costs next to nothing.
"""

import functools
import html
import itertools
import re
import time
from collections.abc import Mapping
from email.utils import formatdate
from typing import NamedTuple
from urllib.parse import quote, unquote

from bench.buckets import MemoryBucket

PAGE = 1000


class Call(NamedTuple):
    """A request. Header names are in lower case."""

    method: str
    bucket: str
    key: str
    query: dict[str, str]
    headers: dict[str, str]
    body: bytes

    @property
    def operation(self) -> str:
        if target := self.headers.get("x-amz-target"):
            return target.partition(".")[2]
        if self.method == "GET" and not self.key:
            return "LIST"
        if "delete" in self.query:
            return "DELETE"
        return "COPY" if "x-amz-copy-source" in self.headers else self.method


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: str = ""


def answer(buckets: Mapping[str, MemoryBucket], call: Call) -> Reply:
    bucket = buckets[call.bucket]
    if call.query.keys() & {"uploads", "uploadId", "tagging", "acl", "versions"}:
        return _error(501, "NotImplemented")
    if refusal := _refusal(bucket, call):
        return refusal
    match call.operation:
        case "LIST":
            with bucket.lock:
                return _list(bucket, call.query)
        case "HEAD" if not call.key:
            return Reply(200, headers="x-amz-bucket-region: us-east-1\r\n")
        case "GET" | "HEAD" if "range" not in call.headers:
            return _get(bucket, call.key)
        case "PUT":
            _write(bucket, call.key, call.body)
            return Reply(200, headers=f'ETag: "{bucket.objects[call.key].etag}"\r\n')
        case "COPY":
            return _copy(buckets, bucket, call)
        case "DELETE":
            return _delete(bucket, call)
    return _error(501, "NotImplemented")


def _error(status: int, code: str) -> Reply:
    return Reply(status, f"<Error><Code>{code}</Code></Error>".encode())


def _refusal(bucket: MemoryBucket, call: Call) -> Reply | None:
    held, wanted = bucket.objects.get(call.key), call.headers.get("if-match", "").strip('"')
    if wanted and not held:
        return _error(404, "NoSuchKey")
    if held and (call.headers.get("if-none-match") == "*" or wanted not in ("", held.etag)):
        return _error(412, "PreconditionFailed")
    return None


def _write(bucket: MemoryBucket, key: str, data: bytes | None) -> None:
    if data is None:
        bucket.delete(key)
    else:
        bucket.put(key, data)
    bucket.writes.append((key, data))


@functools.cache
def _iso(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(seconds))


def _get(bucket: MemoryBucket, key: str) -> Reply:
    if not (held := bucket.objects.get(key)):
        return _error(404, "NoSuchKey")
    modified = formatdate(held.modified, usegmt=True)
    return Reply(200, held.data, f'ETag: "{held.etag}"\r\nLast-Modified: {modified}\r\n')


def _copy(buckets: Mapping[str, MemoryBucket], bucket: MemoryBucket, call: Call) -> Reply:
    name, _, key = unquote(call.headers["x-amz-copy-source"]).lstrip("/").partition("/")
    if not (original := buckets[name].objects.get(key)):
        return _error(404, "NoSuchKey")
    if call.headers.get("x-amz-copy-source-if-match", "").strip('"') not in ("", original.etag):
        return _error(412, "PreconditionFailed")
    _write(bucket, call.key, original.data)
    result = f'<ETag>"{original.etag}"</ETag><LastModified>{_iso(int(time.time()))}</LastModified>'
    return Reply(200, f"<CopyObjectResult>{result}</CopyObjectResult>".encode())


def _delete(bucket: MemoryBucket, call: Call) -> Reply:
    if call.key:
        _write(bucket, call.key, None)
        return Reply(204)
    text = call.body.decode()
    keys = re.findall("<Key>(.*?)</Key>", text)
    for key in keys:
        _write(bucket, html.unescape(key), None)
    told = [] if "<Quiet>true" in text else [f"<Deleted><Key>{key}</Key></Deleted>" for key in keys]
    return Reply(200, f"<DeleteResult>{''.join(told)}</DeleteResult>".encode())


def _list(bucket: MemoryBucket, query: Mapping[str, str]) -> Reply:
    after = bytes.fromhex(query.get("continuation-token", "")).decode() or query.get("start-after", "")
    most = min(int(query.get("max-keys", PAGE)), PAGE)
    found = bucket.names(query.get("prefix", ""), after, query.get("delimiter", ""))
    names = list(itertools.islice(found, most))
    is_truncated = next(found, None) is not None
    parts = [f"<KeyCount>{len(names)}</KeyCount><IsTruncated>{str(is_truncated).lower()}</IsTruncated>"]
    if is_truncated:
        parts.append(f"<NextContinuationToken>{names[-1].encode().hex()}</NextContinuationToken>")
    if is_encoded := query.get("encoding-type") == "url":
        parts.append("<EncodingType>url</EncodingType>")
    for name in names:
        text = _encoded(name) if is_encoded else html.escape(name)
        if held := bucket.objects.get(name):
            parts.append(
                f"<Contents><Key>{text}</Key><LastModified>{_iso(int(held.modified))}</LastModified>"
                f'<ETag>"{held.etag}"</ETag><Size>{len(held.data)}</Size>'
                "<StorageClass>STANDARD</StorageClass></Contents>"
            )
        else:
            parts.append(f"<CommonPrefixes><Prefix>{text}</Prefix></CommonPrefixes>")
    return Reply(200, f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode())


_encoded = functools.lru_cache(maxsize=250_000)(quote)
