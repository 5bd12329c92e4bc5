"""The function: its requests, its size, its start and its sweep."""

import io
import statistics
import time
import zipfile

from bench import tables
from bench.buckets import MemoryBucket
from bench.server import Trace
from bench.stand import MB, Stand
from rig import events
from rig.binaries import binary
from rig.bucket import Bucket
from rig.commits import SmallTable
from rig.function import Function
from rig.timelines import assert_same_timeline

SUBSCRIPTION_CACHE_SECONDS = 5


def subscribed(
    stand: Stand, function: Function, scope: str = "timeline"
) -> tuple[MemoryBucket, MemoryBucket]:
    source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
    function.subscribe(source.url(), mirror.url(), scope=scope)
    return source, mirror


def traced(stand: Stand, function: Function, *bodies: events.Event) -> Trace:
    stand.server.take()
    function.handle(*bodies)
    return stand.server.take()


def commit_event(source: Bucket, path: str, number: int) -> events.Event:
    """Commits 10 files."""
    files = tables.commit_files(number, files=10, partitions=10)
    source.upload(files, path)
    return events.event_bridge(source.name, f"{path}/{list(files)[-1]}")


def event(stand: Stand) -> None:
    """One commit in scope `timeline` on a warm function, and its event once more."""
    with stand.function() as function:
        source, mirror = subscribed(stand, function)
        source.upload(tables.properties(), "t")
        function.handle(*(commit_event(source, "t", number) for number in range(30)))
        time.sleep(SUBSCRIPTION_CACHE_SECONDS)
        idle = traced(stand, function, commit_event(source, "t", 30))
        commit = commit_event(source, "t", 31)
        started = time.perf_counter()
        first = traced(stand, function, commit)
        seconds = time.perf_counter() - started
        assert_same_timeline(source.files("t"), mirror, "t")
        again = traced(stand, function, commit)
    stand.keep("event", first)
    stand.report(
        "One commit, scope `timeline`, warm function",
        f"{len(first)} requests ({first}), {first.round_trips} round trips, {seconds:.2f} s",
        "14 requests, 7 round trips",
        len(first) <= 14 and first.round_trips <= 7,
    )
    stand.report("A repeated event", f"{len(again)} requests ({again})", "9 requests", len(again) <= 9)
    stand.report(
        f"The commit, after {SUBSCRIPTION_CACHE_SECONDS} s without an event",
        f"{len(idle)} requests ({idle}), {idle.round_trips} round trips",
        "14 requests, 7 round trips",
        len(idle) <= 14 and idle.round_trips <= 7,
    )


def footprint(stand: Stand) -> None:
    """The function's zip, its time to be ready, and its memory."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(binary("lakemirror-function"), "bootstrap")
    size = packed.tell()
    stand.report("The function's zip", f"{size / MB:.1f} MB", "under 10 MB", size < 10 * MB)

    starts = []
    for _ in range(9):
        with stand.function() as function:
            starts.append(function.runtime.seconds_to_ready * 1000)
    ready = statistics.median(starts)
    stand.report("From start to ready", f"{ready:.0f} ms", "under 50 ms", ready < 50)

    paths = [f"t{n}" for n in range(10)]
    with stand.function() as function:
        source, mirror = subscribed(stand, function, "table")
        for path in paths:
            source.upload(tables.properties() | tables.partition_markers(10), path)
        with stand.server.undelayed():
            for number in range(30):
                function.handle(*(commit_event(source, path, number) for path in paths))
        memory = function.runtime.peak_memory()
    assert source.files().items() <= mirror.files().items()
    work = "30 batches of 10 tables' commits, scope `table`"
    stand.report(work, f"{memory / MB:.0f} MB", "under 64 MB", memory < 64 * MB)


def sweep(stand: Stand) -> None:
    """A sweep of 1,000 idle tables, and of 10,000."""
    seconds = []
    for count in (stand.size(1000), stand.size(10_000)):
        with stand.function() as function:
            source, mirror = subscribed(stand, function)
            commits = [SmallTable(source, f"db/t{n:05}").event for n in range(count)]
            with stand.server.undelayed():
                for start in range(0, count, 100):
                    function.handle(*commits[start : start + 100])
            assert source.files().items() <= mirror.files().items()
            function.handle({"lakemirror": "sweep"})
            stand.server.take()
            started = time.perf_counter()
            [answer] = function.deliver(function.backfill)
            seconds.append(time.perf_counter() - started)
        trace, [swept] = stand.server.take(), answer.logs("swept")
        assert (swept["checked"], swept["woken"], swept["finished"]) == (count, 0, True), swept
        each = len(trace) / count
        figure = f"{seconds[-1]:.1f} s, {each:.2f} requests a table ({trace})"
        stand.report(f"Sweep of {count:,} idle tables", figure, "3 requests a table", each <= 3)
    stand.report_growth("Sweep, ten times the tables", time=seconds[1] / seconds[0])
