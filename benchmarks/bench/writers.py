"""Writers that fill a bucket with a large table, and go on committing as the real ones do."""

import contextlib
import functools
import io
import json
import re
import struct
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any, Protocol

import fastavro
import real_paimon
import recording

from bench import tables
from bench.buckets import MemoryBucket
from bench.tables import PATH, PROPERTIES
from rig import histories
from rig.histories import Done

PARTITIONS = 100
FILES_PER_COMMIT = 10
DATA = b"0" * 1000
METADATA_TABLE = ".hoodie/metadata"
COMPLETED_COMMIT = re.compile(rf"/{PATH}/\.hoodie/timeline/\d+_\d+\.commit")


class Writer(Protocol):
    commits: int

    def step(self) -> None:
        """One commit, and the tidying that follows it."""

    def shown_by(self, mirror: MemoryBucket) -> int:
        """The number of the newest commit that the mirror has."""


class Hudi:
    """Version 9 with its metadata table. Each commit rewrites ten file groups, a clean follows,
    and commits are archived down to `active` when there are ten more."""

    def __init__(self, source: MemoryBucket, files: int, active: int = 20) -> None:
        self._source, self._active = source, active
        self._instants: list[tuple[Done, Done]] = []
        self._versions: list[list[str]] = []
        self._keys: list[str] = []
        self._clock = self.commits = 0
        real = recording.load("v9_cow").files(1)
        own = (PROPERTIES, f"{METADATA_TABLE}/{PROPERTIES}")
        table = {key: real[key] for key in own} | tables.partition_markers(PARTITIONS)
        table[f"{METADATA_TABLE}/files/.hoodie_partition_metadata"] = b"partitionDepth=1\n"
        for _ in range(10):
            table |= self._commit(files // 10, None)
        source.fill(table, PATH)

    def commit(self) -> dict[str, bytes]:
        files = self._commit(FILES_PER_COMMIT, "hot")
        self._source.upload(files, PATH)
        self._versions.append([key for key in files if key.endswith(".parquet")])
        return files

    def step(self) -> None:
        self.commit()
        if len(self._versions) > 10:
            self._clean(self._versions.pop(0))
        writes = [n for n, (done, _) in enumerate(self._instants) if done.action == "commit"]
        if len(writes) >= self._active + 10:
            self._archive(writes[-self._active])

    def shown_by(self, mirror: MemoryBucket) -> int:
        shown = (n for n in range(len(self._keys), 0, -1) if self._keys[n - 1] in mirror.objects)
        return next(shown, 0)

    def _tick(self) -> Any:
        self._clock += 1
        return tables.moment(self._clock)

    def _commit(self, files: int, groups: str | None) -> dict[str, bytes]:
        writes = [(f"part={n % PARTITIONS}", len(DATA)) for n in range(files)]
        done = histories.commit(self._tick(), writes, groups=groups)
        instant = self._instant(done, dict.fromkeys(tables.named_files(done.metadata), DATA))
        self._keys.append(f"{PATH}/{list(instant)[-1]}")
        self.commits += 1
        return instant

    def _instant(self, done: Done, data: dict[str, bytes]) -> dict[str, bytes]:
        """Its objects in Hudi's order, with the metadata table's commit."""
        log = [("files", len(DATA))]
        delta = histories.commit(done.time, log, logs=True, seconds=1, groups="files")
        self._instants.append((done, delta))
        nested = dict.fromkeys(tables.named_files(delta.metadata), DATA) | tables.instant_files(delta)
        *pending, completed = tables.instant_files(done).items()
        nested = {f"{METADATA_TABLE}/{key}": it for key, it in nested.items()}
        return dict(pending) | data | nested | dict([completed])

    def _clean(self, keys: list[str]) -> None:
        done = histories.clean_of(self._tick(), keys)
        *before, completed = self._instant(done, {}).items()
        self._source.upload(dict(before), PATH)
        self._source.apply(map(recording.Op, keys), PATH)
        self._source.upload(dict([completed]), PATH)

    def _archive(self, count: int) -> None:
        old, self._instants = self._instants[:count], self._instants[count:]
        for side, root in enumerate((PATH, f"{PATH}/{METADATA_TABLE}")):
            history = self._source.files(f"{root}/{tables.HISTORY}")
            table = {f"{tables.HISTORY}/{key}": data for key, data in history.items()}
            self._source.apply(tables.archival(table, [it[side] for it in old]), root)


@functools.cache
def _paimon_template(field: str) -> tuple[Any, Any]:
    """The schema and a record of the real manifest, or list, that has this field."""
    files = real_paimon.load("append").files(2)
    containers = (it for key, it in files.items() if key.startswith("manifest/") and it[:3] == b"Obj")
    readers: Iterator[Any] = (fastavro.reader(io.BytesIO(it)) for it in containers)
    found = ((it.writer_schema, row) for it in readers for row in it if field in row)
    schema, record = next(found)
    return fastavro.parse_schema(schema), record


def _avro(schema: Any, records: list[Any], codec: str = "zstandard") -> bytes:
    container = io.BytesIO()
    fastavro.writer(container, schema, records, codec=codec)
    return container.getvalue()


class Paimon:
    """An append table that retains its last `retained` snapshots."""

    ENTRIES_PER_MANIFEST = 50_000

    def __init__(self, source: MemoryBucket, files: int, retained: int = 10) -> None:
        self._source, self._retained = source, retained
        self._listed: list[Any] = []
        self._records: list[list[str]] = []
        self.commits = 0
        schema = json.loads(real_paimon.load("append").files(1)["schema/schema-0"]) | {"options": {}}
        source.fill({"schema/schema-0": json.dumps(schema).encode()} | self._commit(files), PATH)

    def step(self) -> None:
        self._source.upload(self._commit(FILES_PER_COMMIT), PATH)
        if len(self._records) > self._retained:
            self._source.apply(map(recording.Op, self._records.pop(0)), PATH)
            earliest = self.commits - self._retained + 1
            self._source.put(f"{PATH}/snapshot/EARLIEST", str(earliest).encode())

    def shown_by(self, mirror: MemoryBucket) -> int:
        latest = mirror.objects.get(f"{PATH}/snapshot/LATEST")
        return int(latest.data) if latest else 0

    def _commit(self, files: int) -> dict[str, bytes]:
        self.commits += 1
        objects: dict[str, bytes] = {}
        sizes = (
            min(self.ENTRIES_PER_MANIFEST, files - n) for n in range(0, files, self.ENTRIES_PER_MANIFEST)
        )
        delta = [self._manifest(size, objects) for size in sizes]
        snapshot = {"version": 3, "id": self.commits, "schemaId": 0, "commitKind": "APPEND"}
        snapshot["timeMillis"] = round(time.time() * 1000)
        records = []
        for kind, rows in (("base", self._listed), ("delta", delta)):
            snapshot[f"{kind}ManifestList"] = name = f"manifest-list-{uuid.uuid4()}-0"
            objects[f"manifest/{name}"] = _avro(_paimon_template("_NUM_ADDED_FILES")[0], rows)
            records.append(f"manifest/{name}")
        self._listed += delta
        records.append(f"snapshot/snapshot-{self.commits}")
        self._records.append(records)
        objects[records[-1]] = json.dumps(snapshot).encode()
        return objects | {"snapshot/LATEST": str(self.commits).encode()}

    def _manifest(self, entries: int, objects: dict[str, bytes]) -> Any:
        """Adds it and its files to `objects`, and returns its row in a list."""
        writer, name = str(uuid.uuid4()), f"manifest-{uuid.uuid4()}-0"
        schema, entry = _paimon_template("_FILE")
        rows = []
        for number in range(entries):
            city, file = f"c{number % PARTITIONS:02}", f"data-{writer}-{number}.parquet"
            objects[f"city={city}/bucket-0/{file}"] = DATA
            described = {"_FILE_NAME": file, "_FILE_SIZE": len(DATA), "_EXTRA_FILES": []}
            # A row of one short string: its arity, its null bits, and the text with its length.
            partition = struct.pack(">I8x7sB", 1, city.encode(), 0x80 | len(city))
            rows.append(entry | {"_PARTITION": partition, "_FILE": entry["_FILE"] | described})
        data = objects[f"manifest/{name}"] = _avro(schema, rows)
        listed = {"_FILE_NAME": name, "_FILE_SIZE": len(data), "_NUM_ADDED_FILES": entries}
        return _paimon_template("_NUM_ADDED_FILES")[1] | listed | {"_EXTRA_FILES": None}


@contextlib.contextmanager
def each_second(writer: Writer) -> Iterator[None]:
    stopped = threading.Event()

    def write() -> None:
        due = time.monotonic()
        while not stopped.wait(max(0, (due := due + 1) - time.monotonic())):
            writer.step()

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
