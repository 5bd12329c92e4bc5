"""Turns settings and dice into the operations that java/Life.java runs."""

import random
from typing import Any

from paimon_lives.settings import COMPACTED, KEYED, options_of
from referee.contract import Settings

Operation = dict[str, Any]

CHAIN = {
    "chain-table.enabled": "true",
    "sequence.field": "version",
    "bucket-key": "id",
    "partition.timestamp-pattern": "$day",
    "partition.timestamp-formatter": "yyyyMMdd",
}
CHAIN_BRANCHES = {"scan.fallback-snapshot-branch": "snapshot", "scan.fallback-delta-branch": "delta"}
NEED_A_BRANCH = ("drop-branch", "rename-branch", "fast-forward")
CITIES = ("oslo", "rome", "lima")


def opening(settings: Settings) -> list[Operation]:
    """Creates the table, and the branches that it has for life."""
    partitions = settings["partitions"].split()
    # Paimon names its local lookup files after the partition, and trips over a slash.
    if (
        partitions == ["odd"]
        and settings["deletion vectors"] == "off"
        and settings["changelog"] != "lookup"
    ):
        partitions = ["slashed"]
    create = {
        "kind": "create",
        "columns": [
            "id",
            "name",
            "version",
            *partitions,
            *["picture"] * (settings["layout"] == "blobs"),
        ],
        "partition_keys": partitions,
        "primary_key": [*partitions, "id"] if settings["layout"] in KEYED else [],
        "options": options_of(settings) | (CHAIN if settings["branches"] == "chain" else {}),
    }
    operations: list[Operation] = [create]
    if settings["origin"] == "first schema deleted":
        operations += [
            {"kind": "set-options", "options": {"owner": "sales"}},
            {"kind": "delete-first-schema"},
        ]
    lasting = _lasting_branches(settings)
    operations += [{"kind": "empty-branch", "name": name} for name in lasting if name != "main"]
    if settings["branches"] == "fallback":
        operations.append({"kind": "set-options", "options": {"scan.fallback-branch": "delta"}})
    if settings["branches"] == "chain":
        operations += [
            {"kind": "set-options", "branch": it, "options": CHAIN_BRANCHES} for it in (*lasting, "main")
        ]
    if settings["origin"] == "migrated":
        operations += [
            {"kind": "migrate", "number": it, "branch": lasting[0]} for it in range(len(CITIES))
        ]
    return operations


def operations(settings: Settings, dice: random.Random) -> list[Operation]:
    weights = _weights(settings)
    kinds = ["write", *dice.choices(list(weights), list(weights.values()), k=dice.randint(5, 9))]
    if settings["branches"] == "some":
        kinds.insert(dice.randint(1, 3), "branch")
    # A mirror puts off an expiry of less than an eighth of its snapshots, which no listing allows.
    kinds.insert(7, "expire")
    script, tags, has_branch = opening(settings), set[tuple[str, str]](), False
    for kind in kinds:
        branches = _lasting_branches(settings) + ("dev",) * (has_branch and settings["release"] >= "0.9")
        operation = _operation(kind, dice.choice(branches), dice)
        # What an operation works on is made first, with a commit since then that it can undo.
        if kind.endswith("-tag") and (tag := (operation["branch"], operation["name"])) not in tags:
            tags.add(tag)
            script += [operation | {"kind": "tag"}, _operation("write", operation["branch"], dice)]
            script += [operation | {"kind": "expire", "number": 0}] * dice.randint(0, 1)
        if kind in NEED_A_BRANCH and not has_branch:
            script += [operation | {"kind": "branch"}, _operation("write", "dev", dice)]
        has_branch = kind in ("branch", "empty-branch") or (has_branch and kind not in NEED_A_BRANCH)
        script.append(operation)
    return script


def _lasting_branches(settings: Settings) -> tuple[str, ...]:
    lasting = {
        "fallback": ("main", "delta"),
        "only a branch": ("delta",),
        "chain": ("snapshot", "delta"),
    }
    return lasting.get(settings["branches"], ("main",))


def _weights(settings: Settings) -> dict[str, int]:
    release, layout = settings["release"], settings["layout"]
    has_branches, has_cities = settings["branches"] == "some", settings["partitions"] == "city"
    is_chain = settings["branches"] == "chain"
    return {
        "write": 8,
        "stream": 3,
        "abandon": 1,
        "overwrite": 2,
        "truncate": not is_chain,
        "drop-partition": 3 * has_cities,
        "compact": 4 * (layout in COMPACTED),
        "update-column": 4 * (layout == "data evolution"),
        "compact-manifests": release >= "1.1",
        "analyse": release >= "1.1",
        "add-column": 2 * (settings["branches"] not in ("fallback", "chain")),
        "rollback-schema": release >= "2" and settings["branches"] in ("none", "some"),
        "expire": 4,
        "tag": 4,
        "delete-tag": 2,
        "rename-tag": release >= "1.1",
        "replace-tag": release >= "1.1",
        "rollback": 2,
        "rollback-to-tag": 3,
        "clean-orphans": 2 * (release >= "1.1"),
        "purge": release >= "1.1" and settings["branches"] == "none",
        "consume": len(_lasting_branches(settings)) == 1 and settings["branches"] != "only a branch",
        "mark-done": 2 * (has_cities and release >= "0.9"),
        "serve": 1,
        "branch": 2 * has_branches,
        "empty-branch": has_branches,
        "drop-branch": 3 * has_branches,
        "rename-branch": 2 * (has_branches and release >= "2"),
        # Paimon takes the folder of markers for a tag, and throws.
        "fast-forward": 6 * (has_branches and release >= "0.9" and settings["tags"] != "with markers"),
    }


def _operation(kind: str, branch: str, dice: random.Random) -> Operation:
    operation: Operation = {"kind": kind, "number": dice.randrange(100)}
    if "branch" in kind or kind == "fast-forward":
        return operation | {"name": "dev"}
    if kind in ("rollback-schema", "clean-orphans", "purge", "consume", "serve"):
        return operation
    operation["branch"] = branch
    if "tag" in kind:
        operation["name"] = dice.choice(("a", "a", "b c"))
    elif kind in ("drop-partition", "mark-done"):
        operation["name"] = dice.choice(CITIES)
    elif kind in ("write", "stream", "abandon", "overwrite"):
        operation["ids"] = dice.sample(range(1, 10), dice.randint(1, 2))
        if kind != "overwrite" and dice.random() < 0.3:
            operation["ids"].append(-dice.randint(1, 9))
    return operation
