"""Tables of hundreds of thousands of files, and of millions, in scope `table`."""

import re
import time
from pathlib import Path

from bench import writers
from bench.buckets import MemoryBucket
from bench.rows.function import subscribed
from bench.rows.weather import follow
from bench.server import Trace
from bench.stand import MB, US, Measured, Stand, next_second
from bench.tables import PATH

SAMPLE_SECONDS = 60


def _is_whole(source: MemoryBucket, mirror: MemoryBucket) -> bool:
    return source.objects.keys() <= mirror.objects.keys()


def _one_commit(stand: Stand, tool: str, writer: writers.Hudi, urls: tuple[str, str]) -> Measured:
    files = writer.commit()
    next_second()
    run = stand.copy(tool, *urls)
    assert run.trace.operations["COPY"] == len(files), f"{tool}: {run.trace}"
    return run


def million(stand: Stand) -> None:
    """The first copy of 1,000,000 files with a metadata table, and then one commit of 10."""
    rates, commits = [], []
    for files in (stand.size(10_000), stand.size(1_000_000)):
        source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
        writer, urls = writers.Hudi(source, files), (source.url(PATH), mirror.url(PATH))
        next_second()
        first = stand.copy(US, *urls)
        assert _is_whole(source, mirror)
        rates.append(first.seconds / files)
        figure = f"{first.seconds:.1f} s, {first.memory / MB:.0f} MB"
        stand.report(f"First copy, {files:,} files", figure, "under 200 MB", first.memory < 200 * MB)
        runs = [_one_commit(stand, US, writer, urls) for _ in range(3)]
        commits.append(sorted(runs, key=lambda run: run.seconds)[1])
    growth = rates[1] / rates[0]
    stand.report("First copy, time for each file", f"x{growth:.2f}", "linear", growth <= 1.2)
    mirror.delete(f"{PATH}/.lakemirror/marker.json")
    # s5cmd takes twice as long as rclone at every smaller size.
    peer, (small, large) = _one_commit(stand, "rclone", writer, urls), commits
    ratio, work = peer.seconds / large.seconds, f"One commit with a metadata table, {files:,} files"
    figure = f"{large.seconds:.2f} s, rclone {peer.seconds:.1f} s: {ratio:.0f} times as fast"
    stand.report(work, figure, "200 times", ratio >= 200)
    is_same = small.trace.operations == large.trace.operations
    stand.report(work, str(large.trace), "the same requests as at 10,000", is_same)


def listing(stand: Stand) -> None:
    """The listings of `verify`, a scrub and an adoption, on 200,000 files in 100 partitions."""
    files, source, mirror = stand.size(200_000), *map(stand.server.bucket, ("source", "mirror"))
    writers.Hudi(source, files)
    next_second()
    mirror.fill(source.files(PATH), PATH)
    urls, pages = (source.url(PATH), mirror.url(PATH)), 2 * files / 1000
    for work, words in [
        ("a first copy", ("sync", *urls, "--scope", "table", "--adopt")),
        ("a scrub", ("sync", *urls, "--scope", "table", "--scrub")),
        ("`verify`", ("verify", *urls)),
    ]:
        trace = stand.lakemirror(*words).trace
        stand.keep(f"listing-{len(words)}-{words[-1][-5:].strip('/')}".replace("/", ""), trace)
        is_of_data = re.compile(rf"prefix={PATH}%2F(?!\.hoodie|\.lakemirror)")
        listings = Trace([it for it in trace.requests if is_of_data.search(it.target)])
        figure = f"{listings.round_trips} round trips, {len(listings) / pages:.2f} times the pages"
        is_met = listings.round_trips <= 50 and len(listings) <= 1.5 * pages
        stand.report(f"Listing {files:,} files for {work}", figure, "50, and 1.5 times", is_met)


def _peak_memory(process_id: int) -> int:
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024


def paimon(stand: Stand) -> None:
    """A Paimon table of 400,000 files through the function, and the CLI's memory at ten times that."""
    files = stand.size(400_000)
    with stand.function() as function, stand.server.undelayed():
        source, mirror = subscribed(stand, function, "table")
        writers.Paimon(source, files)
        invocations = follow(function, source, mirror, "snapshot/snapshot-1", timeout=30)
        memory = function.runtime.peak_memory()
    assert _is_whole(source, mirror)
    figure = f"{memory / MB:.0f} MB in the function, {invocations} invocations of 30 s"
    stand.report(f"Paimon, first copy of {files:,} files", figure, "under 256 MB", memory < 256 * MB)

    peaks = []
    for size in (files, 10 * files):
        stand.server.buckets.clear()
        source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
        writers.Paimon(source, size)
        with (
            stand.server.undelayed(),
            stand.watch(source.url(), mirror.url(), "--scope", "table") as watch,
        ):
            time.sleep(stand.size(SAMPLE_SECONDS))
            peaks.append(_peak_memory(watch.pid))
        work = f"Paimon, the first {len(mirror.objects):,} of {size:,} files"
        stand.report(work, f"{peaks[-1] / MB:.0f} MB in the CLI", "under 256 MB", peaks[-1] < 256 * MB)
    growth = peaks[1] / peaks[0]
    stand.report("Paimon, ten times the files", f"memory x{growth:.2f}", "flat", growth < 1.25)
