"""Following a real table's recording from one store to another, judged by the format's own reader."""

from collections.abc import Sequence

import real_paimon
import recording

from rig import readers
from rig.binaries import Cli
from rig.bucket import Bucket
from rig.lakes import by_table
from rig.tables import without_reserved

HUDI = recording.names()
PAIMON = ["append", "history", "keyed"]


def follow(cli: Cli, name: str, source: Bucket, mirror: Bucket, flags: Sequence[str] = ()) -> None:
    """Mirrors the table `t` after each step. Its replica must then read as the source did."""
    recorded = recording.load(name) if name in HUDI else real_paimon.load(name)
    pair = (source.url(), mirror.url(), *flags)
    for step in recorded.steps:
        source.apply(step.ops, "t")
        table = by_table(cli("sync", *pair, "--scope", "table", "--json"))["t"]
        assert (table["state"], table["generation"]) == ("in_sync", 1), step.label
    cli("verify", *pair, "--deep")
    scrubbed = by_table(cli("sync", *pair, "--scope", "table", "--scrub", "--json"))["t"]
    assert (scrubbed["copied"], scrubbed["deleted"], scrubbed["scrub"]["mended"]) == (0, 0, 0)

    copy = cli.home / f"{mirror.name}-{name}"
    for key, data in without_reserved(mirror.files("t")).items():
        if not key.endswith("/"):
            (copy / key).parent.mkdir(parents=True, exist_ok=True)
            (copy / key).write_bytes(data)
    rows = readers.as_recorded(readers.read(copy)) if name in HUDI else real_paimon.python_rows(copy)
    assert rows == recorded.steps[-1].rows
