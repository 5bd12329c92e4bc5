"""Version 9 timelines of any size and age, in the Avro schemas that real Hudi wrote.

`python -m rig.histories FOLDER [SCALE]` writes a history of SCALE times 6,060 instants.
"""

import functools
import io
import json
import sys
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any

import fastavro
import pyarrow
import pyarrow.parquet
import recording

TIMELINE = ".hoodie/timeline"
MARCH = datetime(2026, 3, 1)


def digits(time: datetime) -> str:
    return time.strftime("%Y%m%d%H%M%S%f")[:17]


@functools.cache
def _real_files() -> dict[str, bytes]:
    return recording.load("v9_services").files()


@functools.cache
def _real(suffix: str) -> tuple[Any, Any]:
    """The schema and the record of one of Hudi's own timeline files."""
    key = min(it for it in _real_files() if it.startswith(TIMELINE) and it.endswith(f".{suffix}"))
    reader: Any = fastavro.reader(io.BytesIO(_real_files()[key]))
    return fastavro.parse_schema(json.loads(reader.metadata["avro.schema"])), next(reader)


def like_real(suffix: str, **fields: Any) -> bytes:
    """A real file with this ending, with some of its fields changed."""
    schema, record = _real(suffix)
    container = io.BytesIO()
    fastavro.writer(container, schema, [record | fields])
    return container.getvalue()


@dataclass(frozen=True)
class Done:
    """A completed instant."""

    time: datetime
    action: str
    metadata: bytes
    seconds: float = 2

    @property
    def times(self) -> tuple[str, str]:
        return digits(self.time), digits(self.time + timedelta(seconds=self.seconds))


def commit(
    time: datetime,
    files: Iterable[tuple[str, int]] = (("p", 120_000_000),),
    *,
    logs: bool = False,
    operation: str = "UPSERT",
    seconds: float = 2,
    groups: str | None = None,
) -> Done:
    """A write of files, each given by its partition and size.

    Commits with the same `groups` write to the same file groups.
    """
    real = next(iter(_real("deltacommit")[1]["partitionToWriteStats"].values()))[0]
    random = Random(groups or digits(time))
    stats: dict[str, list[Any]] = {}
    for partition, size in files:
        group = f"{uuid.UUID(int=random.getrandbits(128))}-0"
        name = f"{group}_0-1-1_{digits(time)}.parquet"
        name = f".{group}_{digits(time)}.log.1_0-1-1" if logs else name
        stat = {"fileId": group, "path": f"{partition}/{name}", "partitionPath": partition}
        sizes = {"totalWriteBytes": size, "fileSizeInBytes": size}
        stats.setdefault(partition, []).append(real | stat | sizes)
    metadata = like_real("deltacommit", partitionToWriteStats=stats, operationType=operation)
    return Done(time, "deltacommit" if logs else "commit", metadata, seconds)


def clean(time: datetime, partitions: Sequence[str] = ("p",), **extra: str) -> Done:
    """A clean of one file in each partition; `extra` is its extraMetadata."""
    real = next(iter(_real("clean")[1]["partitionMetadata"].values()))
    cleaned = {name: real | {"partitionPath": name} for name in partitions}
    fields = {"partitionMetadata": cleaned, "totalFilesDeleted": len(cleaned), "extraMetadata": extra}
    return Done(time, "clean", like_real("clean", **fields))


def clean_of(time: datetime, keys: Iterable[str]) -> Done:
    """A clean of these files."""
    real = next(iter(_real("clean")[1]["partitionMetadata"].values()))
    cleaned: dict[str, Any] = {}
    for partition, _, name in (key.rpartition("/") for key in keys):
        empty = {"partitionPath": partition, "deletePathPatterns": [], "successDeleteFiles": []}
        entry = cleaned.setdefault(partition, real | empty)
        entry["deletePathPatterns"].append(name)
        entry["successDeleteFiles"].append(name)
    return Done(time, "clean", like_real("clean", partitionMetadata=cleaned))


def batch_tag(index: int | str, total: int, retains: str = "20260228000000000") -> dict[str, str]:
    return {
        "batchIndex": str(index),
        "totalBatches": str(total),
        "targetEarliestCommitToRetain": retains,
    }


def write_table(
    table: Path,
    active: Iterable[Done] = (),
    history: Iterable[Sequence[Done]] = (),
    pending: Mapping[str, bytes] | None = None,
) -> Path:
    """Each item of `history` is one file. `pending` holds files by name."""
    folder = table / TIMELINE / "history"
    folder.mkdir(parents=True)
    (table / ".hoodie/hoodie.properties").write_bytes(_real_files()[".hoodie/hoodie.properties"])
    files = {f"{'_'.join(it.times)}.{it.action}": it.metadata for it in active}
    for name, data in (files | dict(pending or {})).items():
        (table / TIMELINE / name).write_bytes(data)
    paths = [_write_history_file(folder, instants) for instants in history]
    if paths:
        manifest = [{"fileName": path.name, "fileLen": path.stat().st_size} for path in paths]
        (folder / "manifest_1").write_text(json.dumps({"files": manifest}))
        (folder / "_version_").write_text("1")
    return table


def _write_history_file(folder: Path, instants: Sequence[Done]) -> Path:
    path = folder / f"{digits(instants[0].time)}_{digits(instants[-1].time)}_0.parquet"
    columns = {
        "instantTime": [it.times[0] for it in instants],
        "completionTime": [it.times[1] for it in instants],
        "action": [it.action for it in instants],
        "metadata": [it.metadata for it in instants],
        "plan": pyarrow.nulls(len(instants), pyarrow.binary()),
        "version": pyarrow.array([1] * len(instants), pyarrow.int32()),
    }
    options = {"compression": "gzip", "use_dictionary": ["action"], "write_batch_size": 100}
    pyarrow.parquet.write_table(pyarrow.table(columns), path, **options)
    return path


def long_history(table: Path, scale: int = 1) -> Path:
    """5 files of 1,000 instants, 10 of 100 and 6 of 10, each `scale` times as long.

    An instant comes every five minutes. Every third is a clean, and each touches three partitions.
    """

    def instant(number: int) -> Done:
        time = MARCH + timedelta(minutes=5 * number)
        partitions = [f"day={(time - timedelta(days=back)).date()}" for back in range(3)]
        if number % 3 == 2:
            return clean(time, partitions)
        return commit(time, [(name, 1_000_000 + 977 * number) for name in partitions])

    lengths = [length * scale for length in [1000] * 5 + [100] * 10 + [10] * 6]
    numbers = iter(range(sum(lengths)))
    history = ([instant(next(numbers)) for _ in range(length)] for length in lengths)
    return write_table(table, [instant(sum(lengths))], history)


if __name__ == "__main__":
    long_history(Path(sys.argv[1]), *map(int, sys.argv[2:]))
