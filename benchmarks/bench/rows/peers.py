"""lakemirror beside rclone and s5cmd, in scope `table`."""

import re
import statistics
from collections.abc import Callable, Mapping

import recording

from bench import tables
from bench.buckets import EmulatorBucket, MemoryBucket, etag, listed_etags
from bench.server import Trace
from bench.stand import MB, PEERS, US, Measured, Stand, next_second
from bench.tables import PATH
from bench.validity import Judge
from bench.writers import COMPLETED_COMMIT
from rig.bucket import Bucket
from rig.tables import without_reserved

TOOLS = (US, *PEERS)
RUNS = 3
# What no reader needs, and so a replica may lack.
SCRATCH = re.compile(r"(\.hoodie/metadata/)?\.hoodie/(\.temp|\.heartbeat|\.aux|timeline/history)/")


def median(runs: list[Measured]) -> Measured:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def check(stand: Stand, tool: str, mirror: Bucket, table: Mapping[str, bytes]) -> None:
    with stand.server.undelayed():
        listed = listed_etags(stand.server.endpoint, mirror, PATH)
    held = {key: digest for key, digest in listed.items() if not key.startswith(".lakemirror/")}
    wrong = held.items() ^ {key: etag(data) for key, data in table.items()}.items()
    assert not wrong, f"{tool}'s copy differs, as in {sorted(wrong)[:5]}"


def compare(stand: Stand, work: str, runs: Mapping[str, Measured]) -> float:
    """Reports each tool, and returns how many times faster we are than the faster peer."""
    for tool, run in runs.items():
        stand.report(f"{work}: {tool}", str(run))
    return min(runs[peer].seconds for peer in PEERS) / runs[US].seconds


def judge_writes(judge: Judge, mirror: MemoryBucket, table: Mapping[str, bytes]) -> None:
    judge.follow(((key.removeprefix(f"{PATH}/"), data) for key, data in mirror.writes), table)
    mirror.writes.clear()


def report_invalid(stand: Stand, work: str, judges: Mapping[str, Judge]) -> None:
    counts = "; ".join(f"{tool} {it.invalid:,} of {it.writes:,}" for tool, it in judges.items())
    stand.report(f"{work}: writes that left the copy invalid", counts, "none", judges[US].invalid == 0)


def first_copy(stand: Stand) -> None:
    """The first copy of a table of 10,000 files."""
    files, source = stand.size(10_000), stand.server.bucket("source")
    table = tables.large_table(files)
    source.upload(table, PATH)
    next_second()
    runs: dict[str, list[Measured]] = {tool: [] for tool in TOOLS}
    judges = {}
    for tool in TOOLS * RUNS:
        mirror = stand.server.bucket(tool)
        runs[tool].append(stand.copy(tool, source.url(PATH), mirror.url(PATH)))
        check(stand, tool, mirror, table)
        judges[tool] = Judge()
        judge_writes(judges[tool], mirror, table)
    stand.keep("first-copy", runs[US][0].trace)
    work, memory = f"First copy, {files:,} files", max(run.memory for run in runs[US])
    ratio = compare(stand, work, {tool: median(it) for tool, it in runs.items()})
    figure = f"{ratio:.2f} times as fast, {memory / MB:.0f} MB"
    stand.report(
        work, figure, "as fast as the faster peer; under 150 MB", ratio >= 1 and memory < 150 * MB
    )
    report_invalid(stand, work, judges)


def commit(stand: Stand) -> None:
    """One commit of 10 files to a table of 10,000 files, and of 100,000."""
    small = _race(stand, 10_000, 5, stand.server.bucket)
    large = _race(stand, 100_000, 30, stand.server.bucket)
    stand.keep("commit", small)
    figure = f"{small} in {small.round_trips} round trips"
    is_same = small.operations == large.operations
    stand.report("One commit: our requests", figure, "the same at both sizes", is_same)


def commit_on_ministack(stand: Stand) -> None:
    """The smaller of those on ministack, as a check on the benchmarks' own server."""

    def bucket(name: str) -> Bucket:
        made = stand.aws.bucket(name)
        return EmulatorBucket(made.s3, made.name)

    _race(stand, 10_000, 5, bucket, ", on ministack")


def _race(
    stand: Stand, size: int, times: int, bucket: Callable[[str], Bucket], where: str = ""
) -> Trace:
    """Reports whether we are `times` as fast as the faster peer, and returns our requests."""
    files = stand.size(size)
    runs = _one_commit(stand, tables.large_table(files), bucket("source"), bucket("mirror"))
    work = f"One commit, {files:,} files{where}"
    ratio = compare(stand, work, runs)
    stand.report(work, f"{ratio:.1f} times as fast", f"{times} times", ratio >= times)
    return runs[US].trace


def _one_commit(
    stand: Stand, start: Mapping[str, bytes], source: Bucket, mirror: Bucket
) -> dict[str, Measured]:
    """The tools take turns on one mirror, as filling a bucket of the emulator is slow."""
    table, urls = dict(start), (source.url(PATH), mirror.url(PATH))
    source.upload(table, PATH)
    next_second()
    with stand.server.undelayed():
        stand.copy(US, *urls)
    medians = {}
    for turn, tool in enumerate(TOOLS):
        runs = []
        for number in range(RUNS):
            files = tables.commit_files(10 + turn * RUNS + number, files=10, partitions=10)
            source.upload(files, PATH)
            table |= files
            next_second()
            runs.append(stand.copy(tool, *urls))
            copies = runs[-1].trace.operations["COPY"]
            assert copies == len(files), f"{tool} made {copies} copies for {len(files)} new files"
        check(stand, tool, mirror, table)
        medians[tool] = median(runs)
        # The next tool would spend a request on removing ours.
        mirror.delete(f"{PATH}/.lakemirror/marker.json")
    return medians


def replay(stand: Stand) -> None:
    """A table that real Hudi wrote, copied after each step of its life."""
    recorded, source = recording.load("v9_cow"), stand.server.bucket("source")
    mirrors = {tool: stand.server.bucket(tool) for tool in TOOLS}
    judges = {tool: Judge() for tool in TOOLS}
    runs: dict[str, list[Measured]] = {tool: [] for tool in TOOLS}
    for step in recorded.steps:
        next_second()
        source.apply(step.ops, PATH)
        table = source.files(PATH)
        for tool, mirror in mirrors.items():
            runs[tool].append(stand.copy(tool, source.url(PATH), mirror.url(PATH)))
            judge_writes(judges[tool], mirror, table)
    # Only at the end, as a replica never has the files of a write that is pending.
    for tool, mirror in mirrors.items():
        held = without_reserved(mirror.files(PATH))
        wrong = [key for key, _ in held.items() ^ table.items() if not SCRATCH.match(key)]
        assert not wrong, f"{tool}'s copy differs in {wrong}"
    report_invalid(stand, f"A real table's {len(recorded.steps)} steps", judges)
    medians = {tool: median(it) for tool, it in runs.items()}
    stand.keep("replay", medians[US].trace)
    work = f"The median step, of a table that ends with {len(table)} objects"
    ratio, trips = compare(stand, work, medians), medians[US].trace.round_trips
    stand.report(work, f"{ratio:.2f} times as fast, in {trips} round trips", "22", trips <= 22)
    steps = [n for n, run in enumerate(runs[US]) if n and _is_commit_clean_and_archival(run.trace)]
    whole = [runs[US][n].trace for n in steps]
    stand.keep("replay-whole", whole[0])
    shown = [it.until("COPY", COMPLETED_COMMIT).round_trips for it in whole]
    trips_of_each = [it.round_trips for it in whole]
    work = f"The {len(whole)} steps that are a commit, a clean and an archival"
    for tool in TOOLS:
        chosen = [runs[tool][n] for n in steps]
        waits = [run.trace.first("COPY", COMPLETED_COMMIT).due - run.started for run in chosen]
        figure = f"{statistics.median(waits):.2f} s, of {median(chosen).seconds:.2f} s"
        stand.report(f"{work}: time until the commit shows, {tool}", figure)
    stand.report(f"{work}: round trips until the commit shows", str(shown), "8", max(shown) <= 8)
    stand.report(f"{work}: all round trips", str(trips_of_each), "22", max(trips_of_each) <= 22)


def _is_commit_clean_and_archival(trace: Trace) -> bool:
    copied = [it.target.partition("?")[0] for it in trace.requests if it.operation == "COPY"]
    own = [key for key in copied if f"/{PATH}/.hoodie/timeline/" in key]
    return all(any(key.endswith(it) for key in own) for it in (".commit", ".clean", ".parquet"))
