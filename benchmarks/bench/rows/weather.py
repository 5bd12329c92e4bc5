"""Copies under resets, throttling, outages and slow streams, in scope `table`."""

import math
import random
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from bench import s3, tables
from bench.buckets import MemoryBucket, Stored
from bench.server import NO_ANSWER, RESET, Late
from bench.stand import MB, US, Stand
from bench.tables import PATH
from rig import events, histories
from rig.bucket import Bucket
from rig.function import Function

SLOW_DOWN = s3.Reply(503, b"<Error><Code>SlowDown</Code></Error>")
BACKFILL_BATCH = 4
STREAM_BYTES_PER_SECOND = 20 * MB


@dataclass
class Faults:
    """Lets `choose` answer each copy in the server's place, and counts."""

    choose: Callable[[s3.Call], s3.Reply | None]
    sent: int = 0
    struck: int = 0

    def __call__(self, call: s3.Call) -> s3.Reply | None:
        if call.operation != "COPY":
            return None
        reply = self.choose(call)
        self.sent += 1
        self.struck += reply is not None
        return reply


def _resets() -> Faults:
    dice = random.Random(1)
    return Faults(lambda call: RESET if ".parquet" in call.key and dice.random() < 0.002 else None)


def _limit() -> Faults:
    """500 a second, and at most a tenth of that at once."""
    tokens, last = 50.0, time.monotonic()

    def choose(_: s3.Call) -> s3.Reply | None:
        nonlocal tokens, last
        now = time.monotonic()
        tokens, last = min(50, tokens + 500 * (now - last)), now
        if tokens < 1:
            return SLOW_DOWN
        tokens -= 1
        return None

    return Faults(choose)


def _refusals() -> Faults:
    dice = random.Random(1)
    return Faults(lambda _: SLOW_DOWN if dice.random() < 0.3 else None)


def _outage() -> Faults:
    """It begins with the 100th copy."""
    ends = math.inf

    def choose(_: s3.Call) -> s3.Reply | None:
        nonlocal ends
        if outage.sent == 100:
            ends = time.monotonic() + 15
        return SLOW_DOWN if time.monotonic() < ends < math.inf else None

    outage = Faults(choose)
    return outage


def follow(
    function: Function,
    source: Bucket,
    mirror: Bucket,
    key: str = tables.PROPERTIES,
    timeout: float = 120,
) -> int:
    """Sends the table's event, and each continuation until it is in sync. Counts the invocations."""
    work = [events.event_bridge(source.name, f"{PATH}/{key}")]
    invocations = 0
    while True:
        for start in range(0, len(work), BACKFILL_BATCH):
            batch = work[start : start + BACKFILL_BATCH]
            assert function.handle(*batch, timeout=timeout).metric("TablesFailed") == []
            invocations += 1
        if function.checkpoint(mirror.url(PATH))["state"] == "in_sync":
            return invocations
        work = function.take(function.live) + function.take(function.backfill, wait=1)


def _is_whole(source: MemoryBucket, mirror: MemoryBucket) -> bool:
    return source.files(PATH).items() <= mirror.files(PATH).items()


def faults(stand: Stand) -> None:
    """A first copy of 5,000 files under each fault, by the CLI and by the function."""
    source = stand.server.bucket("source")
    source.upload(tables.large_table(stand.size(5000)), PATH)
    for work, make, most_refused in [
        ("0.2% of data copies reset", _resets, 1.0),
        ("A server that takes 500 writes a second", _limit, 0.15),
        ("30% of copies refused", _refusals, 1.0),
        ("An outage of 15 s", _outage, 1.0),
    ]:
        for tool in ("CLI", "function"):
            mirror, weather = stand.server.bucket("mirror"), make()
            stand.server.weather, started = weather, time.monotonic()
            if tool == "CLI":
                stand.copy(US, source.url(PATH), mirror.url(PATH))
            else:
                with stand.function() as function:
                    function.subscribe(source.url(), mirror.url(), scope="table")
                    follow(function, source, mirror)
            seconds = time.monotonic() - started
            assert _is_whole(source, mirror) and weather.struck
            figure = f"{seconds:.0f} s, {weather.struck:,} of {weather.sent:,} copies failed"
            target = "finishes" + (f", under {most_refused:.0%} refused" if most_refused < 1 else "")
            stand.report(f"{work}, {tool}", figure, target, weather.struck < most_refused * weather.sent)


def _followed(stand: Stand, function: Function) -> tuple[MemoryBucket, MemoryBucket]:
    source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
    source.upload(tables.properties() | tables.partition_markers(1) | tables.commit_files(0, 1, 1), PATH)
    function.subscribe(source.url(), mirror.url(), scope="table")
    follow(function, source, mirror)
    return source, mirror


def hung_write(stand: Stand) -> None:
    """The copy of a completed instant gets no answer, in the function."""
    with stand.function() as function:
        source, mirror = _followed(stand, function)
        source.upload(tables.commit_files(1, 10, 1), PATH)
        hang = Faults(lambda it: NO_ANSWER if it.key.endswith(".commit") and not hang.struck else None)
        stand.server.weather, started = hang, time.monotonic()
        follow(function, source, mirror)
        seconds = time.monotonic() - started
    assert _is_whole(source, mirror) and hang.struck
    stand.report("A commit's copy hangs", f"in sync after {seconds:.0f} s", "45 s", seconds < 45)


class Large(bytes):
    """Stands for that many bytes, which are listed and copied but never read."""

    size = 0

    def __len__(self) -> int:
        return self.size

    @classmethod
    def stored(cls, size: int) -> Stored:
        data = cls()
        data.size = size
        return Stored(data, str(size), time.time())


@dataclass
class Multipart:
    """Multipart uploads that keep only their parts' sizes, and copy at the speed of one stream."""

    bucket: MemoryBucket
    parts: dict[str, dict[str, int]] = field(default_factory=dict)
    bytes_sent: int = 0

    def __call__(self, call: s3.Call) -> s3.Reply | Late | None:
        if "uploads" in call.query:
            self.parts[call.key] = {}
            return _result("InitiateMultipartUpload", "UploadId")
        if "partNumber" in call.query:
            span = [
                int(it) for it in re.findall(r"\d+", call.headers.get("x-amz-copy-source-range", ""))
            ]
            size = span[1] + 1 - span[0] if span else len(call.body)
            self.parts[call.key][call.query["partNumber"]] = size
            self.bytes_sent += size
            if span:
                return Late(size / STREAM_BYTES_PER_SECOND, _result("CopyPart", "ETag"))
            return s3.Reply(200, headers="ETag: 1\r\n")
        if "uploadId" in call.query:
            parts = self.parts.pop(call.key)
            if call.method == "DELETE":
                return s3.Reply(204)
            named = re.findall(r"<PartNumber>(\d+)", call.body.decode())
            self.bucket.put(call.key)
            self.bucket.objects[call.key] = Large.stored(sum(parts[number] for number in named))
            return _result("CompleteMultipartUpload", "ETag")
        return None


def _result(name: str, field: str) -> s3.Reply:
    return s3.Reply(200, f"<{name}Result><{field}>1</{field}></{name}Result>".encode())


def _large_commit(sizes: list[int]) -> tuple[dict[str, int], dict[str, bytes]]:
    """Each data file's size, and the instant."""
    done = histories.commit(tables.moment(1), [("part=0", size) for size in sizes])
    return dict(zip(tables.named_files(done.metadata), sizes, strict=True)), tables.instant_files(done)


def _sizes(bucket: MemoryBucket, keys: dict[str, int]) -> dict[str, int]:
    return {key: len(bucket.get(f"{PATH}/{key}")) for key in keys}


def large_files(stand: Stand) -> None:
    """A commit of 64 files of 1 to 5 GB at 20 MB/s a stream, in invocations of 120 s."""
    sizes, instant = _large_commit([(1 + n % 5) * 1000 * MB for n in range(stand.size(64))])
    with stand.function() as function:
        source, mirror = _followed(stand, function)
        for key, size in sizes.items():
            source.put(f"{PATH}/{key}")
            source.objects[f"{PATH}/{key}"] = Large.stored(size)
        source.upload(instant, PATH)
        stand.server.weather = uploads = Multipart(mirror)
        invocations = follow(function, source, mirror)
    assert _sizes(mirror, sizes) == sizes and not uploads.parts
    total, most = sum(sizes.values()), stand.server.most_connections
    figure = f"{invocations} invocations, {uploads.bytes_sent / total:.0%} sent, {most} connections"
    work = f"{len(sizes)} files of 1 to 5 GB, {total / 1000 / MB:.0f} GB in all"
    stand.report(work, figure, "finishes, under 1,024 descriptors", most < 1024)


def upload_memory(stand: Stand) -> None:
    """64 files of 64 MB from a folder to a bucket."""
    sizes, instant = _large_commit([64 * MB] * stand.size(64))
    source, mirror = stand.folder / "lake", stand.server.bucket("mirror")
    small = tables.properties() | tables.partition_markers(1) | instant
    for key in [*small, *sizes]:
        (source / key).parent.mkdir(parents=True, exist_ok=True)
        with (source / key).open("wb") as file:
            file.write(small.get(key, b""))
            file.truncate(sizes.get(key))
    stand.server.weather = Multipart(mirror)
    run = stand.copy(US, str(source), mirror.url(PATH))
    assert _sizes(mirror, sizes) == sizes
    work = f"{len(sizes)} files of 64 MB, folder to bucket"
    stand.report(work, f"{run.memory / MB:.0f} MB", "under 256 MB", run.memory < 256 * MB)
