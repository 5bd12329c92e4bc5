"""A table's operations, made through Hudi's Java client."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from hudi_lives import spark
from hudi_lives.jvm import Jvm
from hudi_lives.settings import CITIES, PLACES, Properties, hoodie, properties_of
from referee.contract import Settings

REPLACE = "replacecommit"
# Python passes a smaller number to Java as an Integer, which Avro refuses for a long.
LONG = 10**10
PAYLOAD = "hoodie.compaction.payload.class"
VERSIONS = {6: "SIX", 8: "EIGHT", 9: "NINE"}
# Hudi refuses to undo a write once it has compacted the metadata table, or cleaned what was before.
UNDOABLE = hoodie("metadata.compact.max.delta.commits=99 clean.automatic=false compact.inline=false")


def first_release(settings: Settings) -> str:
    """An upgrade from an old version starts with the release for which that version is native."""
    older = {"3>6": "0.10.1", "5>6": "0.13.1", "6>9": "0.15.0"}
    return older.get(settings["version"], settings["release"])


class Writer:
    """Each public method is an operation of a script. Like Spark, each uses a client of its own."""

    def __init__(self, jvm_of: Callable[[str], Jvm], settings: Settings, name: str) -> None:
        self._jvm_of, self.settings = jvm_of, settings
        self.base = f"{settings['storage']}://lake/{name}"
        self.properties = properties_of(settings)
        self.fare = 0
        self.move_to(first_release(settings), int(settings["version"][0]))
        self._begun: tuple[Any, str, Any] | None = None

    def move_to(self, release: str, version: int) -> None:
        self.jvm = self._jvm_of(release)
        self.jvm.move_to(self.settings["zone"])
        # One map serves every table of a JVM.
        if remembered := self.jvm.static("index.inmemory.HoodieInMemoryHashIndex", "recordLocationMap"):
            remembered.clear()
        self.properties |= hoodie(f"write.table.version={version} write.auto.upgrade=false")

    def resume(self, operations: list[dict[str, Any]]) -> None:
        """Takes the configuration of a writer after these operations, as far as the table has come."""
        self.jvm = self._jvm_of(self.settings["release"])
        table = self._meta().getTableConfig()
        self.move_to(self.settings["release"], table.getTableVersion().versionCode())
        self.fare = 100
        for operation in operations:
            self.properties |= operation.get("properties", {})
        self.properties["hoodie.table.type"] = table.getTableType().name()
        if self.properties["hoodie.table.type"] == "MERGE_ON_READ":
            # Unlike Spark, the Java client also fills a small file that has logs, and loses those.
            self.properties |= hoodie("parquet.small.file.limit=0")

    def settle(self) -> None:
        """Does what the writers before left undone, as an operator's table services would."""
        self.expire_lock()
        self.compact()
        self.compact(logs=True)
        self.cluster()
        self.roll_back_pending()
        if self.settings["cleaner"] == "on_demand":
            self.clean()

    def expire_lock(self) -> None:
        """A dead writer's lock file and heartbeats would otherwise count for minutes."""
        for name in ("lock", ".heartbeat"):
            path = self.jvm.java("org.apache.hadoop.fs.Path")(f"{self.base}/.hoodie/{name}")
            path.getFileSystem(self.jvm.hadoop).delete(path, True)
        # Before 0.13 a JVM has one lock for all tables, which an archiver that dies keeps.
        if self.jvm.number < (0, 13):
            unset = self.jvm.hudi("common.config.LockConfiguration")(self.jvm.properties({}))
            self.jvm.hudi("client.transaction.lock.InProcessLockProvider")(
                unset, self.jvm.hadoop
            ).close()

    def create(self) -> None:
        jvm, tables = self.jvm, self.jvm.hudi("common.table.HoodieTableMetaClient")
        wanted = jvm.properties(self.properties)
        if jvm.number >= (1,):
            builder = tables.newTableBuilder().fromProperties(wanted)
            builder.setTableVersion(int(self.settings["version"][0])).initTable(jvm.conf, self.base)
            return
        stored = tables.withPropertyBuilder().fromProperties(wanted).build()
        # The builder stores this only for merge-on-read, and the Java client's clustering needs it.
        stored.setProperty(PAYLOAD, self.properties[PAYLOAD])
        tables.initTableAndGetMetaClient(jvm.conf, self.base, stored)

    def configure(self, properties: Properties) -> None:
        self.properties |= properties

    def upsert(self, trips: list[int], undoable: bool = False) -> None:
        with self._client(UNDOABLE if undoable else {}) as client:
            time = client.startCommit()
            client.commit(time, self._write(client, time, trips))

    def delete(self, trips: list[int]) -> None:
        with self._client() as client:
            time = client.startCommit()
            client.commit(time, self._write(client, time, trips, deleted=True))

    def begin(self, trips: list[int]) -> None:
        client = self._open({})
        time = client.startCommit()
        self._begun = client, time, self._write(client, time, trips)

    def finish(self) -> None:
        assert self._begun
        client, time, statuses = self._begun
        with contextlib.closing(client):
            client.commit(time, statuses)

    def overwrite(self, trips: list[int], whole: bool) -> None:
        with self._replacing("INSERT_OVERWRITE_TABLE" if whole else "INSERT_OVERWRITE") as (
            client,
            time,
            table,
        ):
            write = table.insertOverwriteTable if whole else table.insertOverwrite
            result = write(self.jvm.context, time, self.jvm.list(self._records(trips)))
            replaced = result.getPartitionToReplaceFileIds()
            client.commit(time, result.getWriteStatuses(), self.jvm.nothing, REPLACE, replaced)

    def drop_partition(self, trip: int) -> None:
        """Commits what SparkDeletePartitionCommitActionExecutor does, which the Java client lacks."""
        partition = self._records([trip])[0].getPartitionPath()
        with self._replacing("DELETE_PARTITION") as (client, time, table):
            slices = table.getSliceView().getLatestFileSlices(partition).toArray()
            replaced = self.jvm.map({partition: self.jvm.list(it.getFileId() for it in slices)})
            table.insertOverwrite(self.jvm.context, time, self.jvm.list([]))
            client.commit(time, self.jvm.list([]), self.jvm.nothing, REPLACE, replaced)

    def begin_rescale(self) -> None:
        """Stops where Spark's procedure has stored the new bucket counts, and not yet committed."""
        configs = self.jvm.hudi("common.model.PartitionBucketIndexHashingConfig")
        configs.saveHashingConfig(self._meta(), "none,2", "regex", 2, None)
        with self._replacing("BUCKET_RESCALE") as (_, time, table):
            table.insertOverwrite(self.jvm.context, time, self.jvm.list([]))
            configs.saveHashingConfig(self._meta(), "none,8", "regex", 8, time)

    def plan_compaction(self, logs: bool = False) -> None:
        with self._client() as client:
            (client.scheduleLogCompaction if logs else client.scheduleCompaction)(self.jvm.nothing)

    def compact(self, logs: bool = False) -> None:
        active = self._meta().getActiveTimeline()
        if logs and self.settings["compaction"] != "of_logs":
            return
        plans = (
            active.filterPendingLogCompactionTimeline()
            if logs
            else active.filterPendingCompactionTimeline()
        )
        for time in self._times(plans):
            with self._client(hoodie("auto.commit=true")) as client:
                if logs:
                    self._compact_logs(client, time)
                elif self.jvm.number >= (1,):
                    client.compact(time, True)
                elif self.jvm.number >= (0, 14):
                    client.compact(time)
                else:
                    self._compact_without_client(client, time)

    def unschedule_compaction(self) -> None:
        admin = self.jvm.hudi("client.CompactionAdminClient")(self.jvm.context, self.base)
        with contextlib.closing(admin):
            for time in self._times(self._meta().getActiveTimeline().filterPendingCompactionTimeline()):
                admin.unscheduleCompactionPlan(time, False, 1, False)

    def plan_clustering(self) -> None:
        with self._client() as client:
            client.scheduleClustering(self.jvm.nothing)

    def cluster(self) -> None:
        if self.jvm.number < (0, 14):
            return
        plans = self.jvm.hudi("common.util.ClusteringUtils").getPendingClusteringInstantTimes(
            self._meta()
        )
        for plan in plans:
            with self._client() as client:
                client.cluster(self.jvm.time_of(plan), True)

    def clean(self) -> None:
        with self._client() as client:
            client.clean()

    def roll_back_last(self) -> None:
        with self._client(UNDOABLE) as client:
            client.rollback(self._commits()[-1])

    def roll_back_pending(self) -> None:
        pending = self._meta().getCommitsTimeline().filterPendingExcludingCompaction()
        for time in reversed(self._times(pending)):
            with self._client(UNDOABLE) as client:
                client.rollback(time)

    def savepoint(self) -> None:
        with self._client() as client:
            client.savepoint(self._commits()[-1], "referee", "before a bad load")

    def restore(self) -> None:
        with self._client(UNDOABLE) as client:
            client.restoreToSavepoint(self._savepoints()[-1])

    def delete_savepoint(self) -> None:
        with self._client() as client:
            client.deleteSavepoint(self._savepoints()[-1])

    def add_column(self, properties: Properties) -> None:
        if self.jvm.number >= (1, 2):
            kind = self.jvm.hudi("common.schema.HoodieSchema").parse('"long"')
        else:
            kind = self.jvm.java("org.apache.avro.Schema$Parser")().parse('"long"')
        with self._client(hoodie("schema.on.read.enable=true")) as client:
            client.setOperationType(self.jvm.hudi("common.model.WriteOperationType").ALTER_SCHEMA)
            client.addColumn("tip", kind)
        self.properties |= properties

    def change_type(self, properties: Properties) -> None:
        """Edits the property, as `table change-table-type` in Hudi's CLI does."""
        meta = self._meta()
        storage = meta.getStorage() if self.jvm.number >= (0, 15) else meta.getFs()
        folder = meta.getMetaPath()
        if isinstance(folder, str):
            folder = self.jvm.java("org.apache.hadoop.fs.Path")(folder)
        self.jvm.hudi("common.table.HoodieTableConfig").update(
            storage, folder, self.jvm.properties(properties)
        )
        self.properties |= properties

    def drop_metadata_table(self) -> None:
        """As Spark does once the table is turned off. The Java client would let it go stale."""
        self.jvm.hudi("metadata.HoodieTableMetadataUtil").deleteMetadataTable(
            self._meta(), self.jvm.context, False
        )

    def sql(self, statement: str, properties: Properties | None = None) -> None:
        spark.run(self.jvm, self.base, self.properties, statement)
        self.properties |= properties or {}

    def change_version(self, version: int) -> None:
        self.move_to(self.settings["release"], version)
        upgrades = "table.upgrade"
        with self._client(hoodie("write.auto.upgrade=true")) as client:
            helper = self.jvm.hudi(f"{upgrades}.JavaUpgradeDowngradeHelper").getInstance()
            change = self.jvm.hudi(f"{upgrades}.UpgradeDowngrade")
            target = self.jvm.hudi("common.table.HoodieTableVersion").valueOf(VERSIONS[version])
            change(self._meta(), client.getConfig(), self.jvm.context, helper).run(target, None)

    def _meta(self) -> Any:
        return self.jvm.meta_client(self.base)

    def _times(self, timeline: Any) -> list[str]:
        return sorted(self.jvm.time_of(it) for it in timeline.getReverseOrderedInstants().toArray())

    def _commits(self) -> list[str]:
        return self._times(self._meta().getCommitsTimeline().filterCompletedInstants())

    def _savepoints(self) -> list[str]:
        return self._times(self._meta().getActiveTimeline().getSavePointTimeline())

    def _open(self, more: Properties) -> Any:
        builder = self.jvm.hudi("config.HoodieWriteConfig").newBuilder()
        builder.withEngineType(self.jvm.hudi("common.engine.EngineType").JAVA).withPath(self.base)
        config = builder.withProperties(self.jvm.properties(self.properties | more)).build()
        return self.jvm.hudi("client.HoodieJavaWriteClient")(self.jvm.context, config)

    def _client(self, more: Properties | None = None) -> contextlib.closing[Any]:
        return contextlib.closing(self._open(more or {}))

    def _table(self, client: Any) -> Any:
        return self.jvm.hudi("table.HoodieJavaTable").create(client.getConfig(), self.jvm.context)

    @contextlib.contextmanager
    def _replacing(self, operation: str) -> Iterator[tuple[Any, str, Any]]:
        kind = self.jvm.hudi("common.model.WriteOperationType").valueOf(operation)
        with self._client() as client:
            time = client.startCommit(REPLACE, self._meta())
            modern = self.jvm.number >= (0, 14)
            table = client.initTable(kind, self.jvm.some(time)) if modern else self._table(client)
            client.preWrite(time, kind, table.getMetaClient())
            yield client, time, table

    def _compact_logs(self, client: Any, time: str) -> None:
        jvm, table = self.jvm, self._table(client)
        handler = [] if jvm.number >= (1,) else [table]
        kind = jvm.hudi("common.model.WriteOperationType").LOG_COMPACT
        client.preWrite(time, kind, table.getMetaClient())
        arguments = (
            jvm.context,
            client.getConfig(),
            table,
            time,
            jvm.java("LogCompactor")(),
            *handler,
            kind,
        )
        result = jvm.hudi("table.action.compact.RunCompactionActionExecutor")(*arguments).execute()
        if jvm.number >= (1,):
            client.commitLogCompaction(
                time, result.clone(result.getWriteStatuses().collectAsList()), jvm.nothing
            )
        else:
            client.commitLogCompaction(time, result.getCommitMetadata().get(), jvm.nothing)

    def _compact_without_client(self, client: Any, time: str) -> None:
        """Before 0.14 the Java client refuses to compact, though its table can."""
        table = self._table(client)
        metadata = table.compact(self.jvm.context, time).getCommitMetadata().get()
        helpers = self.jvm.hudi("table.action.compact.CompactHelpers").getInstance()
        helpers.completeInflightCompaction(table, time, metadata)

    def _records(self, trips: list[int], deleted: bool = False) -> list[Any]:
        """The fare names the write. With `ts` constant the later write wins, so a reader that
        merges files in the wrong order cannot be saved by the ordering field."""
        jvm, records = self.jvm, []
        self.fare += 1
        schema = jvm.java("org.apache.avro.Schema$Parser")().parse(self.properties["hoodie.avro.schema"])
        generator = jvm.java(
            self.properties["hoodie.table.keygenerator.class"].replace("KeyGen", "AvroKeyGen")
        )
        keys = generator(jvm.properties(self.properties))
        places = PLACES.get(self.settings["partitions"], CITIES)
        for trip in trips:
            row = jvm.java("org.apache.avro.generic.GenericData$Record")(schema)
            values = (f"t{trip}", LONG + self.fare, LONG, "x", places[trip % 3])
            for position, value in enumerate(values):
                row.put(position, value)
            payload = jvm.hudi("common.model.OverwriteWithLatestAvroPayload")(
                None if deleted else row, LONG
            )
            kind = "HoodieAvroRecord" if jvm.number >= (0, 11) else "HoodieRecord"
            records.append(jvm.hudi(f"common.model.{kind}")(keys.getKey(row), payload))
        return records

    def _write(self, client: Any, time: str, trips: list[int], deleted: bool = False) -> Any:
        records = self._records(trips, deleted)
        if self.properties["hoodie.index.type"] == "BUCKET":
            self._place_in_buckets(client, records)
            client.transitionInflight(time)
            return client.upsertPreppedRecords(self.jvm.list(records), time)
        if self.jvm.number < (0, 14) and self.properties["hoodie.table.type"] == "MERGE_ON_READ":
            # That client's `upsert` never writes a log.
            if self.jvm.number >= (0, 12):
                data = self.jvm.hudi("common.data.HoodieListData").eager(self.jvm.list(records))
            else:
                data = self.jvm.hudi("common.data.HoodieList").of(self.jvm.list(records))
            tagged = client.getIndex().tagLocation(data, self.jvm.context, self._table(client))
            client.transitionInflight(time)
            return client.upsertPreppedRecords(tagged.collectAsList(), time)
        return client.upsert(self.jvm.list(records), time)

    def _place_in_buckets(self, client: Any, records: list[Any]) -> None:
        """Gives each record its bucket's file group, as Flink's BucketStreamWriteFunction does.

        A group that does not exist yet then starts with a log.
        """
        jvm, fields = self.jvm, self.jvm.list(["id"])
        for record in records:
            if self.settings["index"] == "bucket":
                key = record.getRecordKey() if jvm.number >= (0, 13) else record.getKey()
                bucket = jvm.hudi("index.bucket.BucketIdentifier").getBucketId(key, "id", 2)
                prefix = f"{bucket:08}-0000-0000-0000-000000000000"
            else:
                hashing = jvm.hudi("index.bucket.ConsistentBucketIndexUtils")
                ring = hashing.loadOrCreateMetadata(self._table(client), record.getPartitionPath(), 2)
                buckets = jvm.hudi("index.bucket.ConsistentBucketIdentifier")(ring)
                prefix = buckets.getBucket(record.getKey(), fields).getFileIdPrefix()
            record.unseal()
            record.setCurrentLocation(jvm.hudi("common.model.HoodieRecordLocation")("U", f"{prefix}-0"))
            record.seal()
