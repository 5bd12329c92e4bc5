"""`repair` puts back what a source lost, and only ever creates."""

import shutil

import pytest
import real_paimon

from rig import proxy
from rig.lakes import PROPERTIES, recorded, stamps, states
from rig.readers import as_recorded, read
from rig.tables import folder_files, without_reserved

TABLES = {
    "hudi": (lambda: recorded("v9_cow"), lambda table: as_recorded(read(table))),
    "paimon": (lambda: real_paimon.load("append"), real_paimon.python_rows),
}


def newest(table, pattern):
    return [max(table.glob(pattern), key=lambda it: it.stat().st_mtime_ns)]


LOSSES = {
    "hudi: a data file": lambda table: newest(table, "city=*/*.parquet"),
    "hudi: a partition": lambda table: [table / "city=osaka"],
    "hudi: a commit": lambda table: newest(table, ".hoodie/timeline/*_*.commit"),
    "hudi: its properties": lambda table: [table / PROPERTIES],
    "hudi: its metadata": lambda table: [table / ".hoodie"],
    "hudi: all": lambda table: [table],
    "paimon: a data file": lambda table: newest(table, "**/bucket-*/*"),
    "paimon: its manifests": lambda table: [table / "manifest"],
    "paimon: its snapshots": lambda table: [table / "snapshot"],
    "paimon: all": lambda table: [table],
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_loss_is_put_back_and_the_hold_ends(lakemirror, tmp_path, loss):
    load, read_rows = TABLES[loss.split(":")[0]]
    pair, source, steps = (tmp_path / "lake", tmp_path / "replica"), tmp_path / "lake/t", 4
    load().replay(source, steps)
    lakemirror("sync", *pair, "--scope", "table")
    mirrored = without_reserved(folder_files(pair[1] / "t"))
    for path in LOSSES[loss](source):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert states(lakemirror("sync", *pair, "--scope", "table", "--scrub", "--json", code=1)) == {
        "t": "held"
    }
    before, left = stamps(pair[0]), folder_files(source)

    planned = lakemirror("repair", *pair, "--dry-run", "--json").json
    assert "nothing was changed" in lakemirror("repair", *pair, stdin="n\n", code=1).stderr
    assert stamps(pair[0]) == before
    run = lakemirror("repair", *pair, "--yes")

    assert "to the source" in run.stderr
    after = folder_files(source)
    assert after == left | mirrored
    assert {it["key"] for it in planned if it["type"] == "object"} == after.keys() - left.keys()
    assert all(stamps(pair[0])[it] == stamp for it, stamp in before.items() if it.is_file())
    assert read_rows(source) == load().steps[steps - 1].rows
    assert states(lakemirror("status", "--json")) == {"t": "in_sync"}
    assert "t has lost nothing" in lakemirror("repair", *pair).stdout


def test_what_the_source_removed_on_purpose_stays_away(lakemirror, tmp_path):
    source, replica, table = tmp_path / "source", tmp_path / "replica", recorded("v9_cow")
    table.replay(source, 4)
    lakemirror("sync", source, replica, "--scope", "table", "--retain", "1d")
    for step in table.steps[4:8]:
        step.apply(source)
    assert "has lost nothing" in lakemirror("repair", source, replica, "--yes").stdout
    assert folder_files(source) == table.files(8)


def test_nothing_is_overwritten_and_another_table_is_left_alone(lakemirror, tmp_path):
    source, replica = tmp_path / "source", tmp_path / "replica"
    recorded("v9_cow").replay(source, 2)
    lakemirror("sync", source, replica, "--scope", "table")
    [cut] = newest(source, "city=*/*.parquet")
    cut.write_bytes(b"PAR1")
    assert cut.name in lakemirror("repair", source, replica, "--yes", code=1).stderr
    assert cut.read_bytes() == b"PAR1"

    shutil.rmtree(source)
    recorded("v8_mor").replay(source, 2)
    before = stamps(tmp_path)
    assert "another table" in lakemirror("repair", source, replica, "--yes", code=1).stderr
    assert "another source" in lakemirror("repair", tmp_path / "x", replica, "--yes", code=1).stderr
    assert stamps(tmp_path) == before


def test_a_whole_table_in_a_bucket_is_no_table_until_it_is_back(
    lakemirror, aws, source_bucket, mirror_bucket
):
    source_bucket.upload(recorded("v9_cow").files(3), "t")
    pair = (source_bucket.url(), mirror_bucket.url())
    lakemirror("sync", *pair, "--scope", "table")
    for key in source_bucket.keys():  # noqa: SIM118
        source_bucket.delete(key)
    with proxy.running(aws.endpoint) as before:
        cli = lakemirror.with_env({"AWS_ENDPOINT_URL": before.endpoint})
        before.rule = lambda it: (
            (403, "AccessDenied") if it.operation == "PUT" and ".commit" in it.path else None
        )
        cli("repair", *pair, "--yes", code=1)
        assert f"t/{PROPERTIES}" not in source_bucket.keys()  # noqa: SIM118
        before.rule = lambda _: None
        cli("repair", *pair, "--yes")
        removals = [it for it in before.take() if it.operation in ("DELETE", "POST")]
    assert not [it for it in removals if source_bucket.name in it.path]
    assert source_bucket.files("t") == without_reserved(mirror_bucket.files("t"))
