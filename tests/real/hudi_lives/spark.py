"""What only Spark can do to a table: DDL, TRUNCATE, indexes and procedures, in the writer's JVM."""

import random
from typing import Any

from hudi_lives import settings as known
from hudi_lives.jvm import Jvm
from hudi_lives.scripts import WIDER, Operation, do, upsert

# One seed in this many is Spark's, as a statement costs as much as a whole life without one.
EVERY = 50

SESSION = {
    "spark.master": "local[1]",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.default.parallelism": "1",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.sql.extensions": "org.apache.spark.sql.hudi.HoodieSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.hudi.catalog.HoodieCatalog",
    "hoodie.write.lock.provider": "org.apache.hudi.client.transaction.lock.InProcessLockProvider",
}

# Spark takes these from the table, or has classes of its own for them.
NOT_FOR_SPARK = ("hoodie.table.", "hoodie.avro.schema", "hoodie.clustering.", "hoodie.auto.commit")


def run(jvm: Jvm, base: str, properties: known.Properties, statement: str) -> None:
    """The statement calls the table `trips`."""
    builder = jvm.java("org.apache.spark.sql.SparkSession").builder()
    for key, value in SESSION.items():
        builder.config(key, value)
    session = builder.getOrCreate().newSession()
    jvm.java("org.apache.spark.sql.SparkSession").setActiveSession(session)
    for key, value in properties.items():
        if not key.startswith(NOT_FOR_SPARK):
            session.conf().set(key, value)
    session.sql(f"create table trips using hudi location '{base}'")
    try:
        session.sql(statement).collect()
    finally:
        session.sql("drop table trips")


def _sql(kind: str, statement: str, **more: Any) -> Operation:
    return do("sql", statement=statement, label=f"sql_{kind}", **more)


UPDATE = _sql("update", "update trips set fare = fare + 1000 where id = 't0'")

# Each with the settings that it needs.
EPISODES: list[tuple[dict[str, str], list[Operation]]] = [
    ({}, [_sql("truncate", "truncate table trips", recreates=True)]),
    ({}, [_sql("drop_partition", "alter table trips drop partition (place = 'lisbon')")]),
    (
        {"version": "9", "metadata_table": "compacted_often", "record_index": "global"},
        [
            _sql("create_index", "create index by_fare on trips (fare)"),
            UPDATE,
            _sql("drop_index", "drop index by_fare on trips"),
        ],
    ),
    ({}, [_sql("add_columns", "alter table trips add columns (tip long)", properties=WIDER)]),
    ({"release": "0.15.0"}, [_sql("run_clustering", "call run_clustering(table => 'trips')")]),
    ({}, [_sql("truncate_partition", "truncate table trips partition (place = 'lisbon')")]),
    (
        {"version": "9", "metadata_table": "compacted_seldom", "statistics": "columns"},
        [
            _sql(
                "create_index",
                "create index low on trips using column_stats(host) options(expr = 'lower')",
            ),
            _sql("drop_index", "drop index low on trips"),
        ],
    ),
    (
        {"metadata_table": "compacted_often"},
        [
            _sql("delete_metadata_table", "call delete_metadata_table(table => 'trips')"),
            _sql("create_metadata_table", "call create_metadata_table(table => 'trips')"),
        ],
    ),
]

_PLAIN = {
    "base_files": "parquet",
    "concurrency": "single_writer",
    "index": "simple",
    "meta_fields": "on",
    "partitions": "plain",
}


def episode(seed: int, dice: random.Random) -> tuple[dict[str, str], list[Operation]]:
    """The episodes take turns. Their table stays in its release's own version."""
    needs, operations = EPISODES[seed // EVERY % len(EPISODES)]
    release = needs.get("release", dice.choice(("1.1.1", "1.2.0")))
    native = {"release": release, "version": "6" if release == "0.15.0" else "9"}
    return _PLAIN | native | needs, [*operations, upsert(0, 1)]
