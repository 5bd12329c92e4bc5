"""Long histories, long active timelines and many archive files, in scope `timeline`."""

import statistics
from pathlib import Path

import recording

from bench import tables
from bench.rows.function import subscribed, traced
from bench.stand import Measured, Stand, next_second
from bench.tables import PATH
from rig import events, histories
from rig.bucket import Bucket
from rig.tables import folder_files
from rig.timelines import assert_same_timeline, timeline_files

HISTORY_INSTANTS = 6060
TIMELINE_RUNS = 15


def archival(stand: Stand) -> None:
    """One archival over a history of 6,060 instants and of 60,600, and reading those histories."""
    traces = []
    for scale in (1, max(stand.size(10), 2)):
        instants = HISTORY_INSTANTS * scale
        folder = histories.long_history(stand.folder / f"history-{scale}", scale)
        active = [histories.commit(tables.moment(number)) for number in range(30)]
        table = {
            key: data
            for key, data in folder_files(folder).items()
            if key == tables.PROPERTIES or key.startswith(tables.HISTORY)
        }
        for done in active:
            table |= tables.instant_files(done)
        with stand.function() as function:
            source, mirror = subscribed(stand, function)
            source.upload(table, PATH)
            next_second()
            event = events.event_bridge(source.name, f"{PATH}/{tables.HISTORY}/_version_")
            function.handle(event)
            source.apply(tables.archival(table, active[:10]), PATH)
            # When the subscriptions are read again depends on the clock alone.
            traces.append(traced(stand, function, event).without("Query"))
        assert_same_timeline(source.files(PATH), mirror, PATH)

        _read_history(stand, folder, instants)
    short, long = traces
    stand.keep("archival", short)
    stand.report(
        "One archival of 10 instants",
        f"{len(short)} requests ({short}); {len(long)} over ten times the history",
        "the same",
        short.operations == long.operations,
    )


def _read_history(stand: Stand, table: Path, instants: int) -> None:
    """The whole process counts: its start, and printing."""
    for flags, mark in ((["--json"], '"archived":true'), ([], " archived ")):
        runs = [stand.lakemirror("timeline", table, *flags) for _ in range(TIMELINE_RUNS)]
        assert runs[-1].stdout.read_text().count(mark) == instants
        times = sorted(run.cpu_seconds * 1000 / (instants / 1000) for run in runs)
        each = statistics.median(times)
        figure = f"{each:.1f} ms of CPU for each 1,000 ({times[0]:.1f} to {times[-1]:.1f})"
        work = f"`{' '.join(['timeline', *flags])}`, {instants:,} archived instants"
        stand.report(work, figure, "10 ms", each <= 10)


def _sync(stand: Stand, source: Bucket, mirror: Bucket, *flags: str) -> Measured:
    next_second()
    run = stand.lakemirror("sync", source.url(), mirror.url(), *flags)
    assert_same_timeline(source.files(PATH), mirror, PATH)
    return run


def _report_pair(stand: Stand, work: str, sizes: tuple[int, int], runs: list[Measured]) -> None:
    for size, run in zip(sizes, runs, strict=True):
        stand.report(work.format(f"{size:,}"), str(run))
    small, large = runs
    growth = {"time": large.seconds / small.seconds, "memory": large.memory / small.memory}
    stand.report_growth(work.format("ten times the"), **growth)


def active(stand: Stand) -> None:
    """An active timeline of 1,000 instants, and of 10,000."""
    sizes, metadata = (stand.size(1000), stand.size(10_000)), histories.commit(tables.moment(0)).metadata

    def instant(number: int) -> dict[str, bytes]:
        return tables.instant_files(histories.Done(tables.moment(number), "commit", metadata))

    first_copies, commits = [], []
    for size in sizes:
        source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
        for files in (tables.properties(), *map(instant, range(size))):
            source.upload(files, PATH)
        first_copies.append(_sync(stand, source, mirror))
        source.upload(instant(size), PATH)
        commits.append(_sync(stand, source, mirror))
    _report_pair(stand, "First copy, {} active instants", sizes, first_copies)
    _report_pair(stand, "One commit, {} active instants", sizes, commits)


def archives(stand: Stand) -> None:
    """A version 6 table with 3,000 archive files, and with 30,000."""
    real = timeline_files(recording.load("v6_cow").files())
    archive = min((data for key, data in real.items() if "/archived/" in key), key=len)
    sizes, first_copies, listings = (stand.size(3000), stand.size(30_000)), [], []
    for size in sizes:
        with stand.function() as function:
            source, mirror = subscribed(stand, function)
            keys = [f".hoodie/archived/.commits_.archive.{n}_1-0-1" for n in range(1, size + 2)]
            source.upload(dict.fromkeys(keys[:-1], archive) | real, PATH)
            state = f"dynamodb://{function.state_table}"
            first_copies.append(_sync(stand, source, mirror, "--state", state))
            source.upload({keys[-1]: archive}, PATH)
            trace = traced(stand, function, events.event_bridge(source.name, f"{PATH}/{keys[-1]}"))
        assert_same_timeline(source.files(PATH), mirror, PATH)
        listings.append(sum(it.operation == "LIST" and "archive" in it.target for it in trace.requests))
    _report_pair(stand, "First copy, {} V1 archive files", sizes, first_copies)
    stand.keep("archives", trace)
    work, figure = "An event for one more archive file", f"{len(trace)} requests ({trace})"
    stand.report(work, figure, "no listing of the archives", not any(listings))
