"""Catalog entries as Hudi's and Paimon's syncs make them, and what a catalog holds."""

from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

HUDI_COLUMNS = [
    *(f"_hoodie_{it}" for it in ("commit_time", "commit_seqno", "record_key", "partition_path")),
    *("_hoodie_file_name", "id", "rider", "fare", "ts"),
]
CITIES = ("lisbon", "nairobi", "osaka")


def hudi_storage(table: str, folder: str) -> Json:
    """Hudi's Glue client respells `Location`, and leaves `path` as the writer gave it."""
    return {
        "Columns": [{"Name": name, "Type": "string"} for name in HUDI_COLUMNS],
        "Location": folder,
        "InputFormat": "org.apache.hudi.hadoop.HoodieParquetInputFormat",
        "OutputFormat": "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
        "SerdeInfo": {
            "SerializationLibrary": "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
            "Parameters": {"path": table.replace("s3://", "s3a://"), "serialization.format": "1"},
        },
    }


def hudi_table(name: str, location: str, key: str = "city") -> Json:
    return {
        "Name": name,
        "Description": "Trips",
        "Owner": "etl",
        "TableType": "EXTERNAL_TABLE",
        "PartitionKeys": [{"Name": key, "Type": "string"}],
        "StorageDescriptor": hudi_storage(location, location),
        "Parameters": {
            "EXTERNAL": "TRUE",
            "spark.sql.sources.provider": "hudi",
            "hudi.metadata-listing-enabled": "TRUE",
            "last_commit_time_sync": "20991231000000000",
            "last_commit_completion_time_sync": "20991231000000001",
            "team": "mobility",
        },
    }


def hudi_partition(location: str, value: str, key: str = "city") -> Json:
    return {"Values": [value], "StorageDescriptor": hudi_storage(location, f"{location}/{key}={value}")}


def paimon_table(name: str, location: str) -> Json:
    """A managed table, under `location-in-properties`."""
    return {
        "Name": name,
        "TableType": "MANAGED_TABLE",
        "StorageDescriptor": {
            "Columns": [{"Name": "id", "Type": "int"}],
            "InputFormat": "org.apache.paimon.hive.mapred.PaimonInputFormat",
        },
        "Parameters": {"table_type": "PAIMON", "paimon_location": location, "path": location},
    }


def register_hudi(
    glue: Any, database: str, name: str, location: str, values: Iterable[str] = CITIES
) -> None:
    """`glue` is a boto3 client, and the database is there."""
    glue.create_table(DatabaseName=database, TableInput=hudi_table(name, location))
    partitions = [hudi_partition(location, value) for value in values]
    for start in range(0, len(partitions), 100):
        batch = partitions[start : start + 100]
        glue.batch_create_partition(DatabaseName=database, TableName=name, PartitionInputList=batch)


def locations(glue: Any, database: str, name: str) -> set[str]:
    """Every location that an entry and its partitions hold."""
    pages = glue.get_paginator("get_partitions").paginate(DatabaseName=database, TableName=name)
    held = [glue.get_table(DatabaseName=database, Name=name)["Table"], *pages.search("Partitions")]
    storages = [it["StorageDescriptor"] for it in held]
    return {it["Location"] for it in storages} | {
        it["SerdeInfo"]["Parameters"]["path"] for it in storages
    }


def hudi_locations(table: str, values: Iterable[str] = CITIES) -> set[str]:
    """What `locations` gives for an entry that names `table` throughout."""
    return {table, table.replace("s3://", "s3a://"), *(f"{table}/city={it}" for it in values)}
