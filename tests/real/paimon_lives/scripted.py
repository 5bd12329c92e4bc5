"""Lives that are kept as recordings, for the tests that have no JVM."""

from paimon_lives.scripts import Operation, opening
from paimon_lives.settings import RELEASES, VALUES
from referee.contract import Script


def _life(name: str, chosen: dict[str, str], *operations: Operation) -> Script:
    defaults = {setting: next(iter(values)) for setting, values in VALUES.items()}
    settings = defaults | {"release": RELEASES[-1]} | chosen
    return Script(name, settings, [*opening(settings), *operations])


def _do(kind: str, **details: object) -> Operation:
    return {"kind": kind, **details}


def _write(*ids: int, branch: str = "main") -> Operation:
    return _do("write", ids=list(ids), branch=branch)


_LIVES = [
    _life(
        "changelogs_without_a_producer",
        {"release": "1.0.1", "retention": "long changelogs"},
        *(_write(number) for number in range(1, 8)),
    ),
    _life(
        "changelog_of_a_compaction",
        {
            "release": "1.0.1",
            "retention": "long changelogs",
            "layout": "fixed buckets",
            "changelog": "input",
        },
        _write(1),
        _do("compact"),
        _write(2),
        _do("overwrite", ids=[1]),
        *(_write(number) for number in range(3, 5)),
    ),
    _life("equal_file_names", {"origin": "migrated", "partitions": "city"}),
    _life(
        "only_a_branch",
        {"branches": "only a branch", "partitions": "city"},
        _write(1, branch="delta"),
        _write(2, branch="delta"),
        _do("overwrite", ids=[1], branch="delta"),
        _do("expire", branch="delta"),
    ),
    _life(
        "chain",
        {"branches": "chain", "layout": "fixed buckets", "partitions": "day"},
        _write(3, branch="snapshot"),
        _write(1, branch="delta"),
    ),
    _life(
        "branch_beside_main",
        {"branches": "some", "partitions": "city"},
        _write(1),
        _do("branch", name="dev"),
        _write(2, branch="dev"),
        _do("drop-branch", name="dev"),
    ),
    _life(
        "branch_without_first_schema",
        {"release": "0.8.2", "branches": "some", "file format": "avro"},
        _do("add-column"),
        _write(1),
        _do("branch", name="dev"),
    ),
    _life(
        "index_beside_data",
        {
            "layout": "fixed buckets",
            "deletion vectors": "on",
            "index": "btree",
            "index folder": "beside the data",
        },
        _write(1, 2, 3, 4),
        _write(4, 5),
        _do("compact"),
    ),
    _life(
        "bzip2_and_data_folder",
        {"manifest codec": "bzip2", "paths": "unnormalised folder"},
        _write(1),
        _write(2),
    ),
    _life(
        "unused_schemas",
        {},
        _do("set-options", options={"owner": "sales"}),
        _write(1),
        _do("delete-first-schema"),
        _write(2),
        _do("add-column"),
        _write(3),
        _do("expire"),
    ),
]

SCRIPTS = {script.name: script for script in _LIVES}
