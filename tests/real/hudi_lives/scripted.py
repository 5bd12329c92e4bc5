"""Short lives that each show one thing. `tests/real/run hudi --scripted NAME --keep` records one."""

from hudi_lives.scripts import BY_EXPRESSION, COMPLETION, WIDER, Operation, configure, do, upsert
from hudi_lives.settings import VALUES, hoodie
from hudi_lives.spark import UPDATE
from referee.contract import Script

PLAIN = {name: values[0] for name, values in VALUES.items()} | {
    "release": "1.2.0",
    "version": "9",
    "metadata_table": "compacted_seldom",
    "partitions": "plain",
}
SIX = {"release": "0.15.0", "version": "6"}
FIVE = {"release": "0.13.1", "version": "5", "metadata_table": "off", "index": "bloom"}
FOUR = FIVE | {"release": "0.11.1", "version": "4"}
THREE = FIVE | {"release": "0.10.1", "version": "3"}
LOG_ONLY = {"type": "mor", "index": "bucket"}

NEW_PARTITIONS = [upsert(0), upsert(1), upsert(2, 3), upsert(1)]
UPDATES = [upsert(0, 1), upsert(0), upsert(1, 2), upsert(0), upsert(1), upsert(2), upsert(0)]
FAILED_WRITE = [upsert(0, 1), upsert(0), upsert(0, 1) | {"die": [0, r".*/\.hoodie/\d+\.(delta)?commit"]}]
OLD_COW = [*FAILED_WRITE, *UPDATES[2:]]
OLD_MOR = [*FAILED_WRITE, upsert(1, 2), do("plan_compaction"), upsert(0), do("compact"), *UPDATES[3:]]
UNDONE = [upsert(0) | {"undoable": True}, upsert(2) | {"undoable": True}]
RESTORE = [upsert(0, 1), do("savepoint"), *UNDONE, do("restore"), upsert(1)]
# Only Spark's client compacts the logs of a metadata table.
METADATA_LOG_COMPACTION = [
    upsert(0, 1),
    configure(
        "metadata.compact.max.delta.commits=99 metadata.log.compaction.enable=true "
        "metadata.log.compaction.blocks.threshold=2"
    ),
    *[UPDATE] * 3,
    configure("metadata.log.compaction.enable=false"),
    upsert(2),
]


def interrupted(operation: Operation, requests: int) -> list[Operation]:
    """Its writer dies after this many requests, and it is run again."""
    return [operation | {"die": [requests, ".*"]}, operation, upsert(1)]


_LIVES: dict[str, tuple[dict[str, str], list[Operation]]] = {
    "v9_log_only": (LOG_ONLY, NEW_PARTITIONS),
    "v6_log_only": (LOG_ONLY | SIX, NEW_PARTITIONS),
    "v9_consistent_hashing": ({"type": "mor", "index": "consistent_hashing"}, NEW_PARTITIONS),
    "v9_partitioned_record_index": ({"record_index": "partitioned"}, NEW_PARTITIONS),
    "v9_trailing_slash": ({"partitions": "trailing_slash", "metadata_table": "off"}, UPDATES[:6]),
    "v9_colon_slash": ({"partitions": "colon_slash", "metadata_table": "off"}, UPDATES),
    "v9_lz4_history": ({"codec": "lz4", "metadata_table": "off"}, UPDATES),
    "v6_unscheduled_compaction": (
        SIX | {"type": "mor", "metadata_table": "off"},
        [
            upsert(0, 1),
            upsert(0),
            do("plan_compaction"),
            upsert(0),
            do("unschedule_compaction"),
            upsert(1),
        ],
    ),
    "v9_rescale_rolled_back": (
        LOG_ONLY,
        [upsert(0), do("begin_rescale"), do("roll_back_pending"), upsert(0)],
    ),
    "v9_rescale_undone": (
        LOG_ONLY,
        [upsert(0), do("begin_rescale"), BY_EXPRESSION, do("roll_back_pending"), upsert(0)],
    ),
    "v9_type_change": (
        {},
        [upsert(0, 1), do("change_type", properties={"hoodie.table.type": "MERGE_ON_READ"}), upsert(0)],
    ),
    "v9_schema_history": (
        {"metadata_table": "off"},
        [
            upsert(0, 1),
            do("add_column", properties=WIDER | hoodie("schema.on.read.enable=true")),
            *UPDATES,
        ],
    ),
    "v9_stranded_change_file": (
        {"type": "mor", "cdc": "keys", "metadata_table": "off"},
        [upsert(0), upsert(0), do("plan_compaction"), do("compact", die=[0, COMPLETION]), do("compact")],
    ),
    "v9_partition_without_keys": (
        {"type": "mor", "record_index": "partitioned"},
        [upsert(0), do("delete", trips=[2]), upsert(2)],
    ),
    "v9_metadata_log_compaction": ({"record_index": "global"}, METADATA_LOG_COMPACTION),
    "v9_restore_interrupted": ({}, [*RESTORE[:4], *interrupted(do("restore"), 12)]),
    "v8_upgrade_interrupted": (
        {"version": "8>9"},
        [*UPDATES[:2], *interrupted(do("change_version", version=9), 6)],
    ),
    "v9_downgrade_interrupted": (
        {"version": "9>6"},
        [*UPDATES[:2], *interrupted(do("change_version", version=6), 35)],
    ),
    "v3_cow": (THREE, OLD_COW),
    "v3_mor": (THREE | {"type": "mor"}, OLD_MOR),
    "v3_restore": (THREE, RESTORE),
    "v3_upgraded": (
        THREE | {"type": "mor", "release": "0.15.0", "version": "3>6"},
        [
            *UPDATES[:3],
            do("plan_compaction"),
            do("change_version", version=6),
            do("compact"),
            *UPDATES[3:],
        ],
    ),
    "v4_cow": (FOUR, OLD_COW),
    "v4_mor": (FOUR | {"type": "mor"}, OLD_MOR),
    "v4_restore": (FOUR, RESTORE),
    "v5_cow": (FIVE, OLD_COW),
    "v5_mor": (FIVE | {"type": "mor"}, OLD_MOR),
}

SCRIPTS = {
    name: Script(name, PLAIN | settings, [do("create"), *operations])
    for name, (settings, operations) in _LIVES.items()
}
