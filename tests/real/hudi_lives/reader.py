"""What Hudi's own classes say of a table."""

import contextlib
import functools
import json
from collections.abc import Callable
from typing import Any

from py4j.protocol import Py4JJavaError

from hudi_lives.jvm import Jvm, each, explain
from hudi_lives.settings import hoodie
from referee.contract import Answer, Scope

Row = dict[str, Any]
KEYS = [key for trip in range(12) for key in (f"t{trip}", f"id:t{trip}")]
COLUMNS = ("id", "fare", "place")


def read(jvm: Jvm, base: str, scope: Scope, only: str = "") -> Answer:
    """The facets whose names start with `only`."""
    table = _Table(jvm, base)
    facets: dict[str, Callable[[], Any]] = {"commits": table.commits, "archived": table.archived}
    if scope == "table":
        facets |= {
            "record index": table.record_index,
            "buckets": table.buckets,
            "schemas": table.schemas,
        }
        for way, enable in (("by the metadata table", True), ("by listing", False)):
            facets[f"rows {way}"] = functools.partial(table.rows, enable)
            facets[f"file slices {way}"] = functools.partial(table.slice_names, enable)
    answer: Answer = {}
    for name, ask in facets.items():
        try:
            if name.startswith(only):
                answer[name] = ask()
        except Py4JJavaError as error:
            answer[name] = {"error": explain(error).replace(base, "")}
    table.close()
    return answer


class _Table:
    def __init__(self, jvm: Jvm, base: str) -> None:
        self.jvm, self.base = jvm, base
        self._slices: dict[bool, dict[str, Any]] = {}
        self._rows: dict[str, list[Row]] = {}
        self._opened: list[Any] = []

    def close(self) -> None:
        for it in self._opened:
            it.close()

    @functools.cached_property
    def meta(self) -> Any:
        return self.jvm.meta_client(self.base)

    @functools.cached_property
    def completed(self) -> Any:
        return self.meta.getCommitsTimeline().filterCompletedInstants()

    @functools.cached_property
    def schema(self) -> Any:
        resolver = self.jvm.hudi("common.table.TableSchemaResolver")(self.meta)
        return resolver.getTableSchema() if self.jvm.number >= (1, 2) else resolver.getTableAvroSchema()

    @functools.cached_property
    def latest(self) -> str:
        return self.jvm.time_of(self.completed.lastInstant().get())

    def commits(self) -> list[str]:
        return self._names(self.meta.getActiveTimeline())

    def archived(self) -> list[str]:
        return self._names(self.meta.getArchivedTimeline())

    def _names(self, timeline: Any) -> list[str]:
        instants = timeline.filterCompletedInstants().getReverseOrderedInstants().toArray()
        return sorted({f"{self.jvm.time_of(it)}.{it.getAction()}" for it in instants})

    def _config(self, enable: bool) -> Any:
        properties = self.jvm.properties(hoodie(f"metadata.enable={enable}"))
        return (
            self.jvm.hudi("common.config.HoodieMetadataConfig")
            .newBuilder()
            .fromProperties(properties)
            .build()
        )

    def slices(self, enable: bool) -> dict[str, Any]:
        """The file slices of a snapshot query, by their partition and files."""
        if enable not in self._slices:
            jvm, config, found = self.jvm, self._config(enable), {}
            arguments: tuple[Any, ...]
            if jvm.number >= (1,):
                arguments = (self.meta, config)
            elif jvm.number >= (0, 15):
                arguments = (self.meta.getStorage(), config, self.base)
            else:
                arguments = (config, self.base)
            partitions = jvm.hudi("common.fs.FSUtils").getAllPartitionPaths(jvm.context, *arguments)
            views = jvm.hudi("common.table.view.FileSystemViewManager")
            timeline = self.meta.getCommitsAndCompactionTimeline().filterCompletedAndCompactionInstants()
            view = views.createInMemoryFileSystemViewWithTimeline(
                jvm.context, self.meta, config, timeline
            )
            self._opened.append(view)
            for partition in [] if self.completed.empty() else partitions:
                for it in view.getLatestMergedFileSlicesBeforeOrOn(partition, self.latest).toArray():
                    base = it.getBaseFile().orElse(None)
                    files = [*([base] if base else []), *it.getLogFiles().toArray()]
                    # Hudi lists change files among the logs, but finds those that it reads by commits.
                    names = [name for file in files if not (name := file.getFileName()).endswith(".cdc")]
                    if names:
                        found[f"{partition}: {' '.join(names)}"] = it
            self._slices[enable] = found
        return self._slices[enable]

    def slice_names(self, enable: bool) -> list[str]:
        return sorted(self.slices(enable))

    def rows(self, enable: bool) -> list[Row]:
        merge = self._read_file_group if self.jvm.number >= (1,) else self._merge_logs
        for name, it in self.slices(enable).items():
            if name not in self._rows:
                self._rows[name] = [{column: row[column] for column in COLUMNS} for row in merge(it)]
        rows = [row for name in self.slices(enable) for row in self._rows[name]]
        return sorted(rows, key=lambda row: (row["id"], row["fare"]))

    def _read_file_group(self, file_slice: Any) -> list[Row]:
        jvm, config = self.jvm, self.meta.getTableConfig()
        context = jvm.hudi("avro.HoodieAvroReaderContext")(jvm.conf, config, jvm.nothing, jvm.nothing)
        builder = jvm.hudi("common.table.read.HoodieFileGroupReader").newBuilder()
        builder.withReaderContext(context).withHoodieTableMetaClient(self.meta).withFileSlice(file_slice)
        builder.withLatestCommitTime(self.latest).withDataSchema(self.schema).withRequestedSchema(
            self.schema
        )
        reader = builder.withProps(jvm.properties({})).build()
        return [json.loads(row.toString()) for row in each(reader.getClosableIterator())]

    def _read_base_file(self, base: Any) -> list[Row]:
        jvm = self.jvm
        readers = jvm.hudi("io.storage.HoodieFileReaderFactory")
        if jvm.number >= (0, 15):
            readers = jvm.hudi("io.storage.HoodieIOFactory").getIOFactory(self.meta.getStorage())
            arguments = (jvm.hudi("common.config.HoodieConfig")(), base.getStoragePath())
        else:
            arguments = (jvm.conf, jvm.java("org.apache.hadoop.fs.Path")(base.getPath()))
        if wraps := jvm.number >= (0, 13):
            readers = readers.getReaderFactory(
                jvm.hudi("common.model.HoodieRecord$HoodieRecordType").AVRO
            )
        with contextlib.closing(readers.getFileReader(*arguments)) as reader:
            records = each(reader.getRecordIterator(reader.getSchema()))
            return [json.loads((it.getData() if wraps else it).toString()) for it in records]

    def _merge_logs(self, file_slice: Any) -> list[Row]:
        """Hudi 0.x leaves the last step to each engine: a log's record replaces the base file's."""
        jvm, modern = self.jvm, self.jvm.number >= (0, 15)
        base = file_slice.getBaseFile().orElse(None)
        rows = self._read_base_file(base) if base else []
        oldest_first = jvm.hudi("common.model.HoodieLogFile").getLogFileComparator()
        paths = (
            it.getPath().toString() for it in file_slice.getLogFiles().sorted(oldest_first).toArray()
        )
        logs = [path for path in paths if not path.endswith(".cdc")]
        if not logs:
            return rows
        builder = jvm.hudi("common.table.log.HoodieMergedLogRecordScanner").newBuilder()
        builder.withStorage(self.meta.getStorage()) if modern else builder.withFileSystem(
            self.meta.getFs()
        )
        builder.withBasePath(self.base).withLogFilePaths(jvm.list(logs)).withReaderSchema(self.schema)
        builder.withLatestInstantTime(self.latest).withBufferSize(8192).withMaxMemorySizeInBytes(1 << 32)
        builder.withSpillableMapBasePath("spill").withPartition(file_slice.getPartitionPath())
        if jvm.number >= (0, 13):
            builder.withOptimizedLogBlocksScan(modern)
            builder.withRecordMerger(jvm.hudi("common.model.HoodieAvroRecordMerger")())
        scanner = (
            builder if modern else builder.withReadBlocksLazily(False).withReverseReader(False)
        ).build()
        self._opened.append(scanner)
        for record in scanner.getRecords().values():
            key = record.getRecordKey().removeprefix("id:")
            rows = [row for row in rows if row["id"] != key]
            if row := record.getData().getInsertValue(self.schema).orElse(None):
                rows.append(json.loads(row.toString()))
        return rows

    def record_index(self) -> dict[str, str] | None:
        """The file group in which the index finds each key."""
        jvm = self.jvm
        if (
            jvm.number < (0, 14)
            or "record_index" not in self.meta.getTableConfig().getMetadataPartitions()
        ):
            return None
        arguments = (jvm.context, self.meta.getStorage(), self._config(True), self.base)
        index = jvm.hudi("metadata.HoodieBackedTableMetadata")(*arguments)
        self._opened.append(index)
        if jvm.number < (1,):
            return {key: it.getFileId() for key, it in index.readRecordIndex(jvm.list(KEYS)).items()}
        questions = [(KEYS, jvm.nothing)]
        definition = self.meta.getIndexForMetadataPartition("record_index").orElse(None)
        if definition and definition.getIndexOptions().get("isPartitioned") == "true":
            # Such a lookup reads only the file group of its first key, so each key is asked alone.
            self.rows(True)
            questions = [
                ([key], jvm.some(it.getPartitionPath()))
                for name, it in self.slices(True).items()
                for row in self._rows[name]
                for key in (row["id"], f"id:{row['id']}")
            ]
        found: dict[str, str] = {}
        for keys, partition in questions:
            asked = jvm.hudi("common.data.HoodieListData").eager(jvm.list(keys))
            pairs = index.readRecordIndexLocationsWithKeys(asked, partition).collectAsList()
            found |= {pair.getKey(): pair.getValue().getFileId() for pair in pairs}
        return found

    def buckets(self) -> int | None:
        """The number of buckets by the newest committed rescale."""
        if self.jvm.number < (1,) or not self.meta.getStorage().exists(
            self.jvm.hudi("storage.StoragePath")(self.meta.getHashingMetadataConfigPath())
        ):
            return None
        configs = self.jvm.hudi("common.model.PartitionBucketIndexHashingConfig")
        return int(configs.loadingLatestHashingConfig(self.meta).getDefaultBucketNumber())

    def schemas(self) -> str:
        manager = self.jvm.hudi("internal.schema.io.FileBasedInternalSchemaStorageManager")
        return str(manager(self.meta).getHistorySchemaStr())
