"""Generated Hudi tables: version 9, copy-on-write, with no metadata table."""

import functools
import io
import json
import tempfile
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import fastavro
import recording

from rig import histories
from rig.histories import TIMELINE, Done
from rig.tables import folder_files

PROPERTIES = ".hoodie/hoodie.properties"
HISTORY = f"{TIMELINE}/history"
PATH = "t"


@functools.cache
def properties() -> dict[str, bytes]:
    real = recording.load("v9_cow").files()[PROPERTIES]
    return {PROPERTIES: real.replace(b"metadata.partitions=files", b"metadata.partitions=")}


def moment(number: int) -> datetime:
    """Instants come five minutes apart, and later than those of any generated history."""
    return histories.MARCH + timedelta(days=400, minutes=5 * number)


def instant_files(done: Done) -> dict[str, bytes]:
    """The requested, inflight and completed file, in that order."""
    requested, completed = done.times
    inflight = "inflight" if done.action == "commit" else f"{done.action}.inflight"
    plan = histories.like_real("clean.requested") if done.action == "clean" else b""
    return {
        f"{TIMELINE}/{requested}.{done.action}.requested": plan,
        f"{TIMELINE}/{requested}.{inflight}": plan,
        f"{TIMELINE}/{requested}_{completed}.{done.action}": done.metadata,
    }


def named_files(commit: bytes) -> list[str]:
    """The data files that a completed commit names."""
    record: Any = next(fastavro.reader(io.BytesIO(commit)), {})
    return [it["path"] for stats in (record.get("partitionToWriteStats") or {}).values() for it in stats]


def commit_files(number: int, files: int, partitions: int) -> dict[str, bytes]:
    """A commit's data files, which are 1,000 bytes each, and its instant."""
    done = histories.commit(moment(number), [(f"part={n % partitions}", 1000) for n in range(files)])
    data = {key: key.encode().ljust(1000) for key in named_files(done.metadata)}
    return data | instant_files(done)


def partition_markers(partitions: int) -> dict[str, bytes]:
    return {f"part={n}/.hoodie_partition_metadata": b"partitionDepth=1\n" for n in range(partitions)}


@functools.cache
def large_table(files: int) -> dict[str, bytes]:
    """Ten commits, into 100 partitions."""
    table = properties() | partition_markers(100)
    for number in range(10):
        table |= commit_files(number, files // 10, 100)
    return table


def archival(table: Mapping[str, bytes], instants: Sequence[Done]) -> list[recording.Op]:
    """The requests by which Hudi moves active instants into the history, in its order."""
    with tempfile.TemporaryDirectory() as folder:
        written = folder_files(histories.write_table(Path(folder), history=[instants]))
    [parquet] = (key for key in written if key.endswith(".parquet"))
    version = int(table.get(f"{HISTORY}/_version_", 0))
    manifest = json.loads(table.get(f"{HISTORY}/manifest_{version}", '{"files": []}'))
    manifest["files"] += json.loads(written[f"{HISTORY}/manifest_1"])["files"]
    files = [list(instant_files(done)) for done in instants]
    return [
        recording.Op(parquet, written[parquet]),
        recording.Op(f"{HISTORY}/manifest_{version + 1}", json.dumps(manifest).encode()),
        *([recording.Op(f"{HISTORY}/_version_")] if version else []),
        recording.Op(f"{HISTORY}/_version_", str(version + 1).encode()),
        *(recording.Op(key) for keys in files for key in keys[:2]),
        *(recording.Op(keys[2]) for keys in files),
    ]
