"""Turns a seed's settings into operations. Each names a method of `writer.Writer` under `do`."""

import random
from typing import Any

from hudi_lives import settings as known
from referee.contract import Settings

Operation = dict[str, Any]

# The request that completes a write, after its files and its metadata table's commit.
COMPLETION = r"[^/]+/\.hoodie/(timeline/)?[\d_]+\.(delta|replace)?commit.*(?<!requested|inflight)"

_TIP = ', {"name": "tip", "type": ["null", "long"], "default": null}]}'
WIDER = {"hoodie.avro.schema": known.SCHEMA.removesuffix("]}") + _TIP}


def do(name: str, **arguments: Any) -> Operation:
    return {"do": name, **arguments}


def upsert(*trips: int) -> Operation:
    return do("upsert", trips=list(trips))


def configure(words: str) -> Operation:
    return do("configure", properties=known.hoodie(words))


# Only a writer with this setting removes the configuration of a rescale that it rolls back.
BY_EXPRESSION = configure("bucket.index.partition.expressions=none,2")


class _Story:
    """A trip's partition is its number modulo 3. The third partition appears only later."""

    def __init__(self, settings: Settings, dice: random.Random) -> None:
        self.settings, self.dice = settings, dice

    def trips(self) -> list[int]:
        return sorted(self.dice.sample(range(9), self.dice.choice((1, 1, 2, 3))))

    def write(self) -> Operation:
        return do(self.dice.choice(("upsert",) * 5 + ("delete",)), trips=self.trips())

    def dying(self, operation: Operation) -> Operation:
        if self.dice.random() < 0.4:
            return operation | {"die": [0, COMPLETION]}
        return operation | {"die": [self.dice.randrange(1, 16), r"(?!.*lock).*"]}

    def perhaps_dying(self, operation: Operation) -> list[Operation]:
        return [self.dying(operation), operation] if self.dice.random() < 0.25 else [operation]

    def upkeep(self) -> list[Operation]:
        operations = []
        if self.settings["type"] == "mor" and self.settings["compaction"] != "inline":
            logs = self.settings["compaction"] == "of_logs" and self.dice.random() < 0.7
            between = [self.write()] if not logs and self.dice.random() < 0.5 else []
            operations += [upsert(0, 1)] * 2 * logs
            operations += [do("plan_compaction", logs=logs), *between]
            operations += [do("compact", logs=True)] if logs else self.perhaps_dying(do("compact"))
        if self.settings["cleaner"] == "on_demand":
            operations += self.perhaps_dying(do("clean"))
        return operations

    def episode(self, name: str) -> list[Operation]:
        place = self.dice.randrange(3)
        match name:
            case "crash":
                lazy = self.settings["concurrency"] != "single_writer"
                return [self.dying(upsert(*self.trips())), *[do("roll_back_pending")] * lazy]
            case "rollback":
                return [do("upsert", trips=self.trips(), undoable=True), do("roll_back_last")]
            case "restore":
                writes = [do("upsert", trips=self.trips(), undoable=True) for _ in range(1 + place % 2)]
                return [do("savepoint"), *writes, do("restore"), do("delete_savepoint")]
            case "savepoint":
                return [
                    do("savepoint"),
                    self.write(),
                    self.write(),
                    *[do("delete_savepoint")] * (place > 0),
                ]
            case "unschedule":
                return [upsert(0, 1), do("plan_compaction"), upsert(0, 1), do("unschedule_compaction")]
            case "clustering":
                return [do("plan_clustering"), *self.perhaps_dying(do("cluster"))]
            case "overwrite":
                return [do("overwrite", trips=self.trips(), whole=place == 0)]
            case "drop_partition":
                return [
                    do("drop_partition", trip=place),
                    upsert((place + 1) % 3),
                    upsert((place + 1) % 3),
                ]
            case "overlap":
                return [do("begin", trips=[place]), upsert((place + 1) % 3), do("finish")]
            case "empty_commit":
                return [upsert()]
            case "schema_change":
                return [do("add_column", properties=WIDER | known.hoodie("schema.on.read.enable=true"))]
            case "rescale":
                return [do("begin_rescale"), *[BY_EXPRESSION] * (place > 0), do("roll_back_pending")]
            case _:
                return [
                    do("change_type", properties=known.hoodie("table.type=MERGE_ON_READ")),
                    upsert(0, 1),
                ]

    def changes(self) -> list[list[Operation]]:
        """What the settings say happens to the table on the way, in order."""
        settings, changes = self.settings, []
        if ">" in settings["version"]:
            changes.append([do("change_version", version=int(settings["version"][-1]))])
        if settings["metadata_table"] == "added_later":
            changes.append([configure("metadata.enable=true")])
        if settings["metadata_table"] == "dropped_later":
            changes.append([configure("metadata.enable=false"), do("drop_metadata_table")])
        if settings["record_index"] == "added_later":
            changes.append([configure("metadata.record.index.enable=true")])
        return changes


def operations_of(settings: Settings, dice: random.Random, last: list[Operation]) -> list[Operation]:
    """`last` comes after the episodes of the settings."""
    story = _Story(settings, dice)
    fitting = [it for it in known.VALUES["episode"] if known.allows({**settings, "episode": it})]
    names = {settings["episode"], dice.choice(fitting + [settings["episode"]] * len(fitting))}
    parts = [story.episode(name) for name in sorted(names)] + [story.upkeep()]
    dice.shuffle(parts)
    changes = story.changes()
    places = sorted(dice.randrange(len(parts) + 1) for _ in changes)
    for place, change in reversed(list(zip(places, changes, strict=True))):
        parts.insert(place, change)

    operations = [do("create"), upsert(0, 1, 3), story.write()]
    for part in parts:
        operations += [*part, upsert(*story.trips())]
    # Some lives end with work undone, which a promotion must deal with.
    endings = [[], [], [], [story.dying(upsert(*story.trips()))], [story.dying(do("clean"))]]
    if "clustering" in fitting:
        endings.append([do("plan_clustering")])
    if "unschedule" in fitting:
        endings.append([do("plan_compaction")])
    return operations + last + dice.choice(endings)


def sure_trips(operations: list[Operation]) -> set[int]:
    """Trips that were written, and that no later operation can have removed."""
    sure: set[int] = set()
    for operation in operations:
        if operation["do"] in ("overwrite", "drop_partition", "sql"):
            sure = set()
        elif operation["do"] == "delete":
            sure -= set(operation["trips"])
        elif operation["do"] == "upsert" and not operation.keys() & {"die", "undoable"}:
            sure |= set(operation["trips"])
    return sure
