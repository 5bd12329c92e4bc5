"""Tables whose writers never stand still, in scope `table`."""

import functools
import re
import time
from collections.abc import Callable

from bench import writers
from bench.buckets import MemoryBucket
from bench.server import DELAY, Trace
from bench.stand import US, Stand, next_second
from bench.tables import PATH, PROPERTIES
from bench.writers import Writer

GIVE_UP_SECONDS = 900


def _verified(stand: Stand, source: MemoryBucket, mirror: MemoryBucket) -> None:
    stand.server.page_delay = 0
    with stand.server.undelayed():
        stand.copy(US, source.url(PATH), mirror.url(PATH))
    assert set(source.keys(PATH)) - set(mirror.keys(PATH)) <= {
        key for key in source.keys(PATH) if "/history/manifest_" in key
    }


def keeping_up(stand: Stand) -> None:
    """A commit and a clean each second for a minute, with a metadata table, at 80 ms a request."""
    source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
    writer, behind = writers.Hudi(source, 1000), []
    for _ in range(15):
        writer.step()
    next_second()
    stand.copy(US, source.url(PATH), mirror.url(PATH))
    stand.server.delay = 0.080
    with (
        stand.watch(source.url(PATH), mirror.url(PATH), "--scope", "table"),
        writers.each_second(writer),
    ):
        for _ in range(stand.size(600)):
            time.sleep(0.1)
            behind.append(writer.commits - writer.shown_by(mirror))
    stand.keep("keeping-up", stand.server.take())
    _verified(stand, source, mirror)
    figure = f"at most {max(behind)} commits behind, {sum(behind) / len(behind):.1f} on average"
    stand.report("A commit and a clean each second, 80 ms a request", figure, "5", max(behind) <= 5)


def busy_copy(stand: Stand) -> None:
    """A rebuild and a first copy of 300,000 files beside a commit a second, at 100 ms a page."""
    files = stand.size(300_000)
    kinds: dict[str, Callable[[MemoryBucket, int], Writer]] = {
        "Hudi": writers.Hudi,
        # Its snapshots expire many times over during the copy.
        "Paimon": functools.partial(writers.Paimon, retained=10),
    }
    for format_name, kind in kinds.items():
        for work in ("rebuild", "first copy"):
            source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
            writer = kind(source, files)
            if work == "rebuild":
                next_second()
                data = (key for key in source.keys(PATH) if key.endswith(".parquet"))
                mirror.fill(dict.fromkeys(data, writers.DATA), PATH)
            stand.server.page_delay, started = 0.100 - DELAY, time.monotonic()
            flags = ("--scope", "table", "--adopt", "--concurrency", "256")
            with stand.watch(source.url(PATH), mirror.url(PATH), *flags), writers.each_second(writer):
                while not 0 < writer.shown_by(mirror) >= writer.commits - 1 or not _is_table(mirror):
                    assert time.monotonic() - started < GIVE_UP_SECONDS
                    time.sleep(0.1)
                seconds = time.monotonic() - started
            stand.server.take()
            _verified(stand, source, mirror)
            name = f"{format_name}, {work} of {files:,} files beside a commit a second"
            stand.report(name, f"{seconds:.0f} s", "120 s", seconds <= 120)
            del stand.server.buckets[source.name], stand.server.buckets[mirror.name]


def _is_table(mirror: MemoryBucket) -> bool:
    return any(f"{PATH}/{key}" in mirror.objects for key in (PROPERTIES, "schema/schema-0"))


def catch_up(stand: Stand) -> None:
    """A catch-up after 200 commits, of which 145 stay active."""
    source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
    writer = writers.Hudi(source, 1000, active=145)
    next_second()
    stand.copy(US, source.url(PATH), mirror.url(PATH))
    for _ in range(200):
        writer.step()
    next_second()
    trace = stand.copy(US, source.url(PATH), mirror.url(PATH)).trace
    stand.keep("catch-up", trace)
    _verified(stand, source, mirror)
    properties = re.compile(f"/{PATH}/{PROPERTIES}")
    offline = Trace(trace.requests[len(trace.until("DELETE", properties)) :]).until("PUT", properties)
    figure = f"no table for {offline.round_trips} of {trace.round_trips} round trips"
    stand.report("A catch-up after 200 commits", figure, "40", offline.round_trips <= 40)
