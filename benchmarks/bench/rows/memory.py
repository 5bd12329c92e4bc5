"""Memory under the largest cleans and commits, in scope `table`. No delay is added."""

import io
from collections.abc import Callable
from typing import Any

import fastavro

from bench import s3, tables
from bench.buckets import MemoryBucket
from bench.rows.function import subscribed
from bench.rows.weather import Multipart
from bench.server import Late
from bench.stand import MB, Stand, next_second
from bench.tables import PATH
from rig import events, histories
from rig.histories import Done

PARTITIONS_PER_CLEAN = 10_000
CLEANED = f"f-0_0-1-1_{histories.digits(histories.MARCH)}.parquet"
# Stands for a clean's number in its partitions' names and in its tag, which so are encoded once.
NUMBER = "99999"


class Count(list[Any]):
    """Takes the place of a bucket's list of writes, and only counts the deletes."""

    deletes = 0

    def append(self, write: Any) -> None:
        self.deletes += write[1] is None


def _clean_template(partitions: int, cleans: int) -> bytes:
    names = [f"{NUMBER}/{n:04}" for n in range(partitions)]
    deleted = {"deletePathPatterns": [CLEANED], "successDeleteFiles": [CLEANED]}
    same = deleted | {
        "policy": "KEEP_LATEST_COMMITS",
        "failedDeleteFiles": [],
        "isPartitionDeleted": False,
    }
    return histories.like_real(
        "clean",
        partitionMetadata={name: same | {"partitionPath": name} for name in names},
        totalFilesDeleted=partitions,
        extraMetadata=histories.batch_tag(NUMBER, cleans),
    )


def cleans(stand: Stand) -> None:
    """A run of batched cleans over 670,000 partitions, and over 6.7 million."""
    peaks, partitions = [], stand.size(PARTITIONS_PER_CLEAN)
    for count in (67, 670):
        source, mirror = stand.server.bucket("source"), MemoryBucket(None, f"m{count}", writes=Count())
        stand.server.buckets[mirror.name] = mirror
        # The buckets hold one file for each clean. The server counts the deletes of all others.
        samples = [f"{number:05}/0000/{CLEANED}" for number in range(count)]
        table = tables.properties() | tables.partition_markers(1) | tables.commit_files(0, 1, 1)
        source.upload(table | dict.fromkeys(samples, b"old"), PATH)
        next_second()
        urls, template = (source.url(PATH), mirror.url(PATH)), _clean_template(partitions, count)
        with stand.server.undelayed():
            stand.copy("lakemirror", *urls)
            assert source.files(PATH).items() <= mirror.files(PATH).items()
            for number, sample in enumerate(samples):
                metadata = template.replace(NUMBER.encode(), b"%05d" % number)
                source.delete(f"{PATH}/{sample}")
                source.upload(
                    tables.instant_files(Done(tables.moment(1 + number), "clean", metadata)), PATH
                )
            assert isinstance(mirror.writes, Count)
            mirror.writes.deletes = 0
            run = stand.copy("lakemirror", *urls)
        assert mirror.writes.deletes == count * partitions, mirror.writes.deletes
        assert [key for key in mirror.keys(PATH) if ".lakemirror/" not in key] == source.keys(PATH)
        peaks.append(run.memory)
        work = f"{count} batched cleans over {count * partitions:,} partitions"
        stand.report(work, f"{run.memory / MB:.0f} MB", "under 256 MB", run.memory < 256 * MB)
    growth = peaks[1] / peaks[0]
    stand.report("Cleans, ten times the partitions", f"memory x{growth:.2f}", "flat", growth < 1.25)


def _copies_in_parts(
    source: MemoryBucket, mirror: MemoryBucket
) -> Callable[[s3.Call], s3.Reply | Late | None]:
    """An upload whose parts add up to its original's size gets that original's bytes."""
    uploads = Multipart(mirror)

    def answer(call: s3.Call) -> s3.Reply | Late | None:
        reply = uploads(call)
        if call.method == "POST" and "uploadId" in call.query:
            original = source.objects[call.key].data
            assert len(mirror.objects[call.key].data) == len(original)
            mirror.put(call.key, original)
        return reply

    return answer


def large_commit(stand: Stand) -> None:
    """A commit file of 300 MB, through the function."""
    files = stand.size(100_000)
    done = histories.commit(tables.moment(1), [(f"part={n % 100}", 1) for n in range(files)])
    record: Any = next(fastavro.reader(io.BytesIO(done.metadata)))
    stats = [stat for stats in record["partitionToWriteStats"].values() for stat in stats]
    # A file group's earlier logs are what makes real write statistics long.
    logs = [f".{stats[0]['fileId']}_{done.times[0]}.log.{n}_0-1-1" for n in range(40)]
    for stat in stats:
        stat["logFiles"] = logs
    metadata = histories.like_real("deltacommit", **record)
    instant = tables.instant_files(Done(done.time, "commit", metadata))
    with stand.function() as function, stand.server.undelayed():
        source, mirror = subscribed(stand, function, "table")
        event = events.event_bridge(source.name, f"{PATH}/{list(instant)[-1]}")
        source.upload(
            tables.properties() | tables.partition_markers(100) | tables.commit_files(0, 1, 1), PATH
        )
        function.handle(event)
        source.upload({stat["path"]: b"1" for stat in stats} | instant, PATH)
        stand.server.weather = _copies_in_parts(source, mirror)
        function.handle(event)
        for queue in (function.live, function.backfill):
            function.deliver(queue)
        memory = function.runtime.peak_memory()
    assert source.files().items() <= mirror.files().items()
    work = f"A commit file of {len(metadata) / MB:.0f} MB that names {files:,} files"
    stand.report(work, f"{memory / MB:.0f} MB in the function", "under 512 MB", memory < 512 * MB)
