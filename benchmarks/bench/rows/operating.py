"""What the commands for operators take on a large lake, and on a long history."""

import subprocess
import time
from collections.abc import Iterator
from datetime import timedelta

from bench.rows.cost import HOURS, S3
from bench.stand import MB, US, Stand
from rig import histories
from rig.binaries import binary
from rig.commits import SmallTable
from rig.emulator import offline_environment
from rig.histories import Done

WINDOW_SECONDS = 120


def idle_watch(stand: Stand) -> None:
    """`watch` at its defaults, on 2,000 idle tables."""
    source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
    count = stand.size(2000)
    for number in range(count):
        SmallTable(source, f"db{number % 20}/t{number}")
    env = offline_environment(stand.server.endpoint) | {"HOME": str(stand.folder)}
    command = [str(binary(US)), "watch", source.url(), mirror.url()]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stdout
            assert all("in_sync" in watch.stdout.readline() for _ in range(count))
            # The first check of each table follows its first copy at once.
            time.sleep(WINDOW_SECONDS / 4)
            stand.server.take()
            time.sleep(WINDOW_SECONDS)
            trace = stand.server.take()
        finally:
            watch.terminate()
    bill = sum(S3[name] * number for name, number in trace.operations.items()) / 1e6
    dollars = bill * HOURS * 3600 / WINDOW_SECONDS
    checks = sum(
        "/timeline/" in it.target.replace("%2F", "/") for it in trace.requests if it.operation == "LIST"
    )
    figure = (
        f"{len(trace) / WINDOW_SECONDS:.0f} requests a second, ${dollars:,.0f} a month;"
        f" a check of each every {WINDOW_SECONDS * count / checks:.0f} s"
    )
    stand.report(f"`watch` on {count:,} idle tables", figure, "under $500", dollars < 500)


def long_history(stand: Stand) -> None:
    """The memory of `timeline` and `report` on 300,000 instants, each in three partitions."""
    count, partitions = stand.size(300_000), [f"day=2026-03-0{day}" for day in (1, 2, 3)]
    write = histories.commit(histories.MARCH, [(name, 120_000_000) for name in partitions])
    kinds = [write, write, histories.clean(histories.MARCH, partitions)]

    def files() -> Iterator[list[Done]]:
        for start in range(0, count, 10_000):
            numbers = range(start, min(start + 10_000, count))
            times = ((histories.MARCH + timedelta(minutes=it), kinds[it % 3]) for it in numbers)
            yield [Done(moment, kind.action, kind.metadata) for moment, kind in times]

    table, page = histories.write_table(stand.folder / "t", history=files()), stand.folder / "r.html"
    for words, mark in ((["timeline"], " archived "), (["timeline", "--json"], '"archived":true')):
        run = stand.lakemirror(*words, table)
        assert run.stdout.read_text().count(mark) == count
        _report_memory(stand, " ".join(words), count, run.memory)
    run = stand.lakemirror("report", table, "--out", page)
    assert f"<dd>{count - count // 3:,}</dd>" in page.read_text()
    _report_memory(stand, "report", count, run.memory)


def _report_memory(stand: Stand, command: str, instants: int, memory: int) -> None:
    work = f"`{command}` on {instants:,} instants"
    stand.report(work, f"{memory / MB:.0f} MB", "under 128 MB", memory < 128 * MB)
