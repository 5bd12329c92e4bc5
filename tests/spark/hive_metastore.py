"""The Spark side of `test_hive_metastore.py`: an embedded Hive metastore.

Its entries go out and come back as Glue's JSON.

It writes `before.json` into the folder that it is given, waits for `rewritten.json`, and answers
with `after.json`.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

from hudi_jvm import SPARK_SETTINGS, jvm, spark

Json = dict[str, Any]

DATABASE = "sales"
EXTRACTOR = "org.apache.hudi.hive.MultiPartKeysValueExtractor"
PATIENCE_SECONDS = 600
# No metastore server, so nothing listens.
METASTORE = {
    "hive.metastore.uris": "",
    "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
}


def hive_conf() -> Any:
    conf = jvm().org.apache.hadoop.hive.conf.HiveConf()
    for name, value in (METASTORE | {"fs.file.impl": "LakeFileSystem"}).items():
        conf.set(name, value)
    return conf


def hive_sync(name: str, path: str) -> None:
    settings = {
        "hoodie.datasource.meta.sync.base.path": path,
        "hoodie.datasource.hive_sync.database": DATABASE,
        "hoodie.datasource.hive_sync.table": name,
        "hoodie.datasource.hive_sync.mode": "hms",
        "hoodie.datasource.hive_sync.metastore.uris": "",
        "hoodie.datasource.hive_sync.partition_fields": "city",
        "hoodie.datasource.hive_sync.partition_extractor_class": EXTRACTOR,
        "hoodie.meta.sync.incremental": "false",
    }
    properties = jvm().java.util.Properties()
    for key, value in settings.items():
        properties.setProperty(key, value)
    jvm().org.apache.hudi.hive.HiveSyncTool(properties, hive_conf()).syncHoodieTable()


def storage_to_glue(storage: Any) -> Json:
    serde = storage.getSerdeInfo()
    return {
        "Columns": [{"Name": it.getName(), "Type": it.getType()} for it in storage.getCols()],
        "Location": storage.getLocation(),
        "InputFormat": storage.getInputFormat(),
        "OutputFormat": storage.getOutputFormat(),
        "SerdeInfo": {
            "SerializationLibrary": serde.getSerializationLib(),
            "Parameters": dict(serde.getParameters()),
        },
    }


def exported(client: Any, name: str) -> Json:
    table = client.getTable(DATABASE, name)
    return {
        "table": {
            "Name": name,
            "TableType": table.getTableType(),
            "PartitionKeys": [
                {"Name": it.getName(), "Type": it.getType()} for it in table.getPartitionKeys()
            ],
            "Parameters": dict(table.getParameters()),
            "StorageDescriptor": storage_to_glue(table.getSd()),
        },
        "partitions": [
            {"Values": list(it.getValues()), "StorageDescriptor": storage_to_glue(it.getSd())}
            for it in partitions_of(client, name)
        ],
    }


def partitions_of(client: Any, name: str) -> list[Any]:
    """As specs, because py4j cannot pass the `short` that the other listings take."""
    partitions, found = client.listPartitionSpecs(DATABASE, name, -1).getPartitionIterator(), []
    while partitions.hasNext():
        found.append(partitions.next())
    return found


def set_storage(storage: Any, glue: Json) -> None:
    storage.setLocation(glue["Location"])
    storage.getSerdeInfo().setParameters(jvm().java.util.HashMap(glue["SerdeInfo"]["Parameters"]))


def register(client: Any, name: str, like: str, entry: Json) -> None:
    """A new entry with the columns and classes of `like`, and all else from `entry`."""
    table = client.getTable(DATABASE, like)
    table.setTableName(name)
    table.setTableType(entry["table"]["TableType"])
    table.setParameters(jvm().java.util.HashMap(entry["table"]["Parameters"]))
    set_storage(table.getSd(), entry["table"]["StorageDescriptor"])
    client.createTable(table)
    by_values = {tuple(it["Values"]): it for it in entry["partitions"]}
    for partition in partitions_of(client, like):
        if wanted := by_values.get(tuple(partition.getValues())):
            partition.setTableName(name)
            set_storage(partition.getSd(), wanted["StorageDescriptor"])
            client.add_partition(partition)


def rows(name: str) -> list[Json]:
    spark().catalog.refreshTable(name)
    query = f"select id, rider, fare, ts, city from {name} order by id"
    return [row.asDict() for row in spark().sql(query).collect()]


def publish(file: Path, value: Any) -> None:
    file.with_suffix(".part").write_text(json.dumps(value))
    file.with_suffix(".part").rename(file)


def main(folder: Path) -> None:
    SPARK_SETTINGS.update({f"spark.hadoop.{name}": value for name, value in METASTORE.items()})
    SPARK_SETTINGS["spark.sql.catalogImplementation"] = "hive"
    SPARK_SETTINGS["spark.sql.hive.convertMetastoreParquet"] = "false"
    spark().sql(f"create database {DATABASE}")
    spark().sql(f"use {DATABASE}")
    for name, path in json.loads((folder / "tables.json").read_text()).items():
        hive_sync(name, path)
    client = jvm().org.apache.hadoop.hive.metastore.HiveMetaStoreClient(hive_conf())
    publish(folder / "before.json", {it: exported(client, it) for it in client.getAllTables(DATABASE)})

    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (folder / "rewritten.json").exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    job = json.loads((folder / "rewritten.json").read_text())
    for name, (like, entry) in job["entries"].items():
        register(client, name, like, entry)
    for statement in job["statements"]:
        spark().sql(statement)
    for name, path in job["synced"].items():
        hive_sync(name, path)
    answers = {name: rows(name) for name in job["read"]}
    publish(
        folder / "after.json",
        {"rows": answers, "synced": {it: exported(client, it) for it in job["synced"]}},
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
