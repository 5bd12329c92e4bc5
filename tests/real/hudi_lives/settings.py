"""The settings that change what Hudi puts on storage, and which of them go together.

Each value stands for properties of Hudi's config classes, under their 0.x names where 1.x still
takes those. A value without properties is acted on by `scripts` or `writer`.
"""

from referee.contract import Settings

Properties = dict[str, str]

OLD = {"0.12.3", "0.13.1"}
ZERO = OLD | {"0.15.0"}
ONE = {"1.1.1", "1.2.0"}

SCHEMA = (
    '{"type": "record", "name": "trip", "fields": [{"name": "id", "type": "string"}, '
    '{"name": "fare", "type": "long"}, {"name": "ts", "type": "long"}, '
    '{"name": "host", "type": "string"}, {"name": "place", "type": "string"}]}'
)


def hoodie(text: str) -> Properties:
    """Properties from words such as `clean.automatic=false`, which leave out the prefix."""
    pairs = (word.split("=", 1) for word in text.split())
    return {f"hoodie.{key}": value for key, value in pairs}


def _clustering(planner: str, runner: str) -> str:
    package = "org.apache.hudi.client.clustering"
    return (
        f"clustering.plan.strategy.class={package}.plan.strategy.{planner}PlanStrategy "
        f"clustering.execution.strategy.class={package}.run.strategy.{runner}ExecutionStrategy"
    )


# Keeps a commit cheap and its files small.
BASE = {"hoodie.avro.schema": SCHEMA} | hoodie("""
    table.name=trips table.recordkey.fields=id datasource.write.recordkey.field=id
    table.precombine.field=ts datasource.write.precombine.field=ts payload.ordering.field=ts
    compaction.payload.class=org.apache.hudi.common.model.OverwriteWithLatestAvroPayload
    datasource.write.payload.class=org.apache.hudi.common.model.OverwriteWithLatestAvroPayload
    write.markers.type=DIRECT auto.commit=false archivelog.folder=archived
    index.bloom.num_entries=20 index.bloom.fpp=0.01 bloom.index.filter.type=SIMPLE
    parquet.page.size=8192 hfile.block.size=8192 memory.dfs.buffer.max.size=8192
    time.generator.max_expected_clock_skew_ms=1 write.lock.wait_time_ms_between_retry=10
    write.lock.client.wait_time_ms_between_retry=10 write.lock.num_retries=1
    write.lock.client.num_retries=1 write.lock.wait_time_ms=200
    metadata.index.column.stats.file.group.count=1 metadata.index.bloom.filter.file.group.count=1
    metadata.record.index.min.filegroup.count=2 metadata.record.index.max.filegroup.count=2
    metadata.index.column.stats.column.list=fare metadata.streaming.write.enabled=false
    clustering.plan.strategy.sort.columns=fare write.complex.keygen.validation.enable=false
    write.concurrency.schema.conflict.resolution.enable=false
    keep.min.commits=3 keep.max.commits=4 commits.archival.batch=1 cleaner.commits.retained=2
""")
BASE |= hoodie(_clustering("JavaSizeBasedClustering", "JavaSortAndSize"))


def _keys(generator: str, fields: str, more: str = "") -> str:
    name = f"org.apache.hudi.keygen.{generator}KeyGenerator"
    return (
        f"table.keygenerator.class={name} datasource.write.keygenerator.class={name} "
        f"table.partition.fields={fields} datasource.write.partitionpath.field={fields} {more}"
    )


def _dates(pattern: str) -> str:
    options = (
        "timestamp.type=DATE_STRING",
        "input.dateformat=yyyy-MM-dd",
        f"output.dateformat={pattern}",
    )
    prefixes = ("keygen.timebased", "deltastreamer.keygen.timebased")
    return _keys("TimestampBased", "place", " ".join(f"{a}.{b}" for a in prefixes for b in options))


HIVE = "datasource.write.hive_style_partitioning=true"
# The writer places records in buckets itself, so the class only has to be one that Java can load.
BUCKETS = (
    "index.type=BUCKET bucket.index.num.buckets=2 bucket.index.hash.field=id "
    "index.class=org.apache.hudi.index.bucket.HoodieSimpleBucketIndex"
)
LOCKED = "cleaner.policy.failed.writes=LAZY write.lock.provider=org.apache.hudi.client.transaction.lock"
OPTIMISTIC = f"write.concurrency.mode=OPTIMISTIC_CONCURRENCY_CONTROL {LOCKED}"
CDC = "table.cdc.enabled=true table.cdc.supplemental.logging.mode"

CITIES = ("lisbon", "nairobi", "osaka")
DAYS = ("2024-02-29", "2024-03-01", "2025-01-01")
# The three values of the column `place`, where they are not cities.
PLACES = {
    "dates": DAYS,
    "trailing_slash": DAYS,
    "colon_slash": ("C:/logs", "D:/a/b", "s3:/x"),
    "odd": ("São Paulo+1", "a%3Ab #?", ""),
    "url_encoded": ("a/b", "10:00 ü", "x=1%"),
    "like_hudi": ("metadata", "_temporary", "archived.parquet"),
}

_WORDS: dict[str, dict[str, str]] = {
    "release": dict.fromkeys(("0.12.3", "0.13.1", "0.15.0", "1.1.1", "1.2.0"), ""),
    # "6>9" is written as version 6, and then upgraded.
    "version": dict.fromkeys(("5", "6", "8", "9", "5>6", "6>8", "6>9", "8>9", "9>8", "9>6"), ""),
    "type": {"cow": "table.type=COPY_ON_WRITE", "mor": "table.type=MERGE_ON_READ"},
    # On hdfs Hudi writes under temporary names, and 0.x appends to logs and archives.
    "storage": {"s3a": "", "hdfs": ""},
    "index": {
        "simple": "index.type=SIMPLE",
        "global_simple": "index.type=GLOBAL_SIMPLE",
        "bloom": "index.type=BLOOM",
        "in_memory": "index.type=INMEMORY",
        "bucket": BUCKETS,
        "consistent_hashing": f"{BUCKETS} index.bucket.engine=CONSISTENT_HASHING "
        "write.lock.conflict.resolution.strategy="
        "org.apache.hudi.client.transaction.SimpleConcurrentFileWritesConflictResolutionStrategy "
        + _clustering("SparkConsistentBucketClustering", "SparkConsistentBucketClustering"),
    },
    "metadata_table": {
        "off": "metadata.enable=false",
        "compacted_often": "metadata.enable=true metadata.compact.max.delta.commits=2",
        "compacted_seldom": "metadata.enable=true metadata.compact.max.delta.commits=5",
        "added_later": "metadata.enable=false metadata.compact.max.delta.commits=3",
        "dropped_later": "metadata.enable=true metadata.compact.max.delta.commits=3",
    },
    "statistics": {
        "none": "metadata.index.column.stats.enable=false metadata.index.partition.stats.enable=false",
        "columns": "metadata.index.column.stats.enable=true metadata.index.partition.stats.enable=true",
        "bloom_filters": "metadata.index.bloom.filter.enable=true",
    },
    "record_index": {
        "none": "",
        "global": "metadata.record.index.enable=true",
        "added_later": "",
        "partitioned": "metadata.record.level.index.enable=true "
        "metadata.record.level.index.min.filegroup.count=4 "
        "metadata.record.level.index.max.filegroup.count=4",
    },
    "codec": {
        name: f"parquet.compression.codec={name}"
        for name in ("gzip", "snappy", "zstd", "lz4", "lz4_raw", "uncompressed")
    },
    "base_files": {
        name.lower(): f"table.base.file.format={name} base.file.format={name}"
        for name in ("PARQUET", "ORC", "HFILE")
    },
    "logs": {
        "default": "",
        "parquet_blocks": "logfile.data.block.format=parquet",
        "rolled_over": "logfile.max.size=1 logfile.data.block.max.size=1",
    },
    "small_files": {"filled": "", "left": "parquet.small.file.limit=0"},
    "partitions": {
        "none": _keys("Nonpartitioned", ""),
        "plain": _keys("Simple", "place"),
        "hive": _keys("Complex", "host,place", HIVE),
        "dates": _dates("yyyy/MM/dd"),
        "trailing_slash": _dates("yyyy/MM/dd/"),
        "colon_slash": _keys("Complex", "host,place", HIVE),
        "odd": _keys("Simple", "place"),
        "url_encoded": _keys("Simple", "place", f"{HIVE} datasource.write.partitionpath.urlencode=true"),
        "like_hudi": _keys("Simple", "place"),
    },
    "partition_marker": {"properties": "", "base_format": "partition.metafile.use.base.format=true"},
    "cleaner": {
        "commits": "cleaner.commits.retained=1",
        "commits_in_full": "cleaner.incremental.mode=false",
        "versions": "cleaner.policy=KEEP_LATEST_FILE_VERSIONS cleaner.fileversions.retained=1",
        "hours": "cleaner.policy=KEEP_LATEST_BY_HOURS cleaner.hours.retained=0",
        "on_demand": "clean.automatic=false",
    },
    "archival": {
        "default": "",
        "merged": "timeline.compaction.batch.size=2 archive.merge.enable=true "
        "archive.merge.files.batch.size=2",
        "beyond_savepoints": "archive.beyond.savepoint=true",
        "other_folder": "archivelog.folder=attic timeline.history.path=attic",
        "off": "archive.automatic=false",
    },
    "compaction": {
        "on_demand": "compact.inline.max.delta.commits=1",
        "inline": "compact.inline=true compact.inline.max.delta.commits=3",
        "of_logs": "compact.inline.max.delta.commits=1 log.compaction.enable=true "
        "log.compaction.blocks.threshold=2 optimized.log.blocks.scan.enable=true",
    },
    "concurrency": {
        "single_writer": "",
        "optimistic": f"{OPTIMISTIC}.InProcessLockProvider",
        "lock_file": f"{OPTIMISTIC}.FileSystemBasedLockProvider fs.atomic_creation.support=s3a",
        "non_blocking": f"write.concurrency.mode=NON_BLOCKING_CONCURRENCY_CONTROL "
        f"{LOCKED}.InProcessLockProvider",
    },
    "rollback": {
        "by_markers": "",
        "by_listing": "rollback.using.markers=false",
        "with_backup": "rollback.instant.backup.enabled=true",
    },
    "cdc": {"off": "", "keys": f"{CDC}=op_key_only", "images": f"{CDC}=data_before_after"},
    "meta_fields": {"on": "", "off": "populate.meta.fields=false"},
    "zone": {"UTC": "table.timeline.timezone=UTC", "Asia/Tokyo": "", "America/Los_Angeles": ""},
    # What the life is sure to contain. `scripts` adds others at random.
    "episode": dict.fromkeys(
        [
            "crash",
            "rollback",
            "restore",
            "savepoint",
            "unschedule",
            "clustering",
            "overwrite",
            "drop_partition",
            "overlap",
            "empty_commit",
            "schema_change",
            "rescale",
            "type_change",
        ],
        "",
    ),
}

VALUES = {name: tuple(values) for name, values in _WORDS.items()}

_WITH_METADATA = set(VALUES["metadata_table"]) - {"off"}
_NEW = {"0.15.0"} | ONE
_UNBUCKETED = {"simple", "global_simple", "bloom"}

# For some values of a setting, the values that other settings must then have.
_DEMANDS: list[tuple[str, set[str], dict[str, set[str]]]] = [
    ("release", OLD, {"version": {"5"}, "metadata_table": {"off"}}),
    ("release", {"0.12.3"}, {"cdc": {"off"}, "logs": {"default", "rolled_over"}}),
    ("release", {"0.15.0"}, {"version": {"6", "5>6"}}),
    ("release", ONE, {"version": set(VALUES["version"]) - {"5", "5>6"}}),
    # The Java client of 0.13 has no metadata table, no clustering and fewer indexes.
    (
        "version",
        {"5", "5>6"},
        {
            "metadata_table": {"off", "added_later"},
            "index": {"bloom", "in_memory", "bucket"},
            "compaction": {"on_demand"},
            "base_files": {"parquet"},
            "meta_fields": {"on"},
            "concurrency": {"single_writer", "optimistic"},
            "episode": set(VALUES["episode"]) - {"clustering", "schema_change"},
        },
    ),
    ("index", {"in_memory", "bucket", "consistent_hashing"}, {"type": {"mor"}}),
    # With a metadata table, Hudi itself finds no rows in such a partition.
    ("partitions", {"trailing_slash"}, {"metadata_table": {"off"}}),
    (
        "meta_fields",
        {"off"},
        {
            "version": {"8", "9", "8>9", "9>8"},
            "base_files": {"parquet"},
            "partitions": set(VALUES["partitions"]) - {"dates", "trailing_slash"},
        },
    ),
    # Hudi cannot read an ORC footer with the ORC library that Spark ships.
    ("base_files", {"orc"}, {"index": set(VALUES["index"]) - _UNBUCKETED}),
    ("base_files", {"hfile"}, {"index": set(VALUES["index"]) - {"simple", "global_simple"}}),
    # Hudi 0.15 fails on an HFile without rows.
    ("base_files", {"hfile"}, {"version": {"8", "9", "8>9", "9>8"}}),
    ("compaction", {"of_logs"}, {"index": set(VALUES["index"]) - {"consistent_hashing"}}),
    ("compaction", {"of_logs"}, {"version": {"8", "9", "8>9", "9>8"}}),
    ("logs", {"parquet_blocks"}, {"base_files": {"parquet"}}),
    ("record_index", {"global", "added_later", "partitioned"}, {"index": _UNBUCKETED}),
    ("version", {"6>8", "9>8", "9>6"}, {"statistics": {"none", "bloom_filters"}}),
    ("index", {"bloom"}, {"meta_fields": {"on"}}),
    (
        "statistics",
        {"columns", "bloom_filters"},
        {"metadata_table": _WITH_METADATA, "base_files": {"parquet"}},
    ),
    ("statistics", {"bloom_filters"}, {"meta_fields": {"on"}}),
    (
        "record_index",
        {"global", "added_later", "partitioned"},
        {"metadata_table": _WITH_METADATA, "meta_fields": {"on"}, "base_files": {"parquet"}},
    ),
    ("base_files", {"hfile"}, {"partition_marker": {"properties"}}),
    ("record_index", {"added_later"}, {"metadata_table": _WITH_METADATA - {"dropped_later"}}),
    ("record_index", {"partitioned"}, {"version": {"9"}}),
    ("logs", {"parquet_blocks", "rolled_over"}, {"type": {"mor"}}),
    ("compaction", {"inline", "of_logs"}, {"type": {"mor"}}),
    (
        "concurrency",
        {"non_blocking"},
        {"type": {"mor"}, "index": {"bucket"}, "version": {"8", "9", "8>9"}},
    ),
    ("episode", {"unschedule"}, {"type": {"mor"}, "compaction": {"on_demand", "of_logs"}}),
    # The clustering of 0.15's Java client writes rows without their keys.
    (
        "episode",
        {"clustering"},
        {"index": _UNBUCKETED, "release": ONE, "version": set(VALUES["version"]) - {"6>9"}},
    ),
    ("episode", {"overwrite", "drop_partition"}, {"index": _UNBUCKETED}),
    ("episode", {"drop_partition", "overlap"}, {"partitions": set(VALUES["partitions"]) - {"none"}}),
    ("episode", {"overlap"}, {"concurrency": set(VALUES["concurrency"]) - {"single_writer"}}),
    ("episode", {"restore"}, {"archival": set(VALUES["archival"]) - {"beyond_savepoints"}}),
    (
        "episode",
        {"rescale"},
        {"index": {"bucket"}, "version": {"8", "9"}, "rollback": {"by_markers", "with_backup"}},
    ),
    ("episode", {"schema_change"}, {"meta_fields": {"on"}}),
    ("episode", {"type_change"}, {"type": {"cow"}}),
]


# Values that Hudi cannot write all together.
_CLASHES: list[dict[str, set[str]]] = [
    {"version": {"5", "5>6"}, "type": {"mor"}, "episode": {"restore", "rollback"}},
    # The Java client of 0.15 cannot index the records that a table already has.
    {"release": {"0.15.0"}, "record_index": {"added_later"}},
    {
        "release": {"0.15.0"},
        "record_index": {"global"},
        "metadata_table": {"added_later"},
    },
]


def allows(chosen: Settings) -> bool:
    met = all(
        other not in chosen or chosen[other] in allowed
        for name, values, demands in _DEMANDS
        if chosen.get(name) in values
        for other, allowed in demands.items()
    )
    return met and not any(all(chosen.get(name) in it[name] for name in it) for it in _CLASHES)


def properties_of(settings: Settings) -> Properties:
    # A scripted life may have a release and a version that no seed picks.
    words = (_WORDS[name][it] for name, it in settings.items() if name not in ("release", "version"))
    return BASE | hoodie(" ".join(words))
