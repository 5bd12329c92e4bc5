"""Runs the named benchmarks, and prints their figures as a Markdown table."""

import argparse
import gc
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from bench import server
from bench.rows import (
    backups,
    busy,
    cost,
    failover,
    function,
    lag,
    large,
    memory,
    operating,
    peers,
    timelines,
    weather,
)
from bench.stand import Stand
from rig import emulator

ROWS: list[Callable[[Stand], None]] = [
    peers.commit,
    peers.first_copy,
    peers.replay,
    busy.keeping_up,
    busy.catch_up,
    busy.busy_copy,
    large.listing,
    large.million,
    large.paimon,
    backups.restore,
    backups.restore_memory,
    backups.retention,
    function.event,
    function.footprint,
    cost.cost,
    cost.replica_cost,
    timelines.archival,
    timelines.active,
    timelines.archives,
    function.sweep,
    memory.cleans,
    memory.large_commit,
    operating.long_history,
    operating.idle_watch,
    weather.faults,
    weather.hung_write,
    weather.large_files,
    weather.upload_memory,
    failover.failover,
    lag.lag,
    peers.commit_on_ministack,
]
BY_NAME = {row.__name__.replace("_", "-"): row for row in ROWS}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default all")
    parser.add_argument("--list", action="store_true", help="name the benchmarks")
    parser.add_argument("--smaller", type=int, default=1, metavar="N", help="divide the sizes by N")
    parser.add_argument("--traces", type=Path, metavar="FOLDER", help="keep our requests there")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in BY_NAME]:
        parser.error(f"no benchmark is named {unknown[0]}; --list names them")
    return given


def hardware() -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return f"{os.cpu_count()} cores of {', '.join(set(models))}, {memory / 2**30:.0f} GiB"


def run(name: str, folder: Path, given: argparse.Namespace) -> bool:
    """Each has servers of its own, so that none pays for another's objects."""
    started, load = time.monotonic(), os.getloadavg()[0]
    folder.mkdir()
    with emulator.running(folder) as aws, server.running(aws.endpoint) as front:
        try:
            BY_NAME[name](Stand(aws, front, folder, given.smaller, given.traces))
        except AssertionError:
            traceback.print_exc()
            print(f"| {name} | a check failed | | **unmeasured** |", flush=True)
            return False
    print(f"{name}: {time.monotonic() - started:.0f} s, begun at load {load:.1f}", file=sys.stderr)
    return True


def main() -> int:
    given = arguments()
    if given.list:
        for name, row in BY_NAME.items():
            print(f"{name:20} {row.__doc__}")
        return 0
    if given.traces:
        given.traces.mkdir(parents=True, exist_ok=True)
    print(f"{hardware()}\n\n| Work | Measured | Target | |\n|---|---|---|---|", flush=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    # A collection would stall the server in the middle of a measurement.
    gc.disable()
    passed = []
    with tempfile.TemporaryDirectory() as folder:
        for name in dict.fromkeys(given.names or BY_NAME):
            passed.append(run(name, Path(folder) / name, given))
            gc.collect()
    return 0 if all(passed) else 1


sys.exit(main())
