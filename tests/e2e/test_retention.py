"""`--retain`: what leaves a replica is kept, out of sight and at one copy a file, and then expires."""

import json
import shutil
from collections import Counter

import pytest
import real_paimon

from rig import events, proxy
from rig import function as functions
from rig.backups import KEEPING, follow, kept_files, listed
from rig.lakes import by_table, recorded
from rig.readers import as_recorded, read
from rig.tables import folder_files, without_reserved

LONG_AGO = "20200101000000000"


def backdate(files):
    """A kept file's name ends in the moment at which it left the table."""
    return [it.rename(it.with_name(it.name[: -len(LONG_AGO)] + LONG_AGO)) for it in files]


@pytest.mark.parametrize(
    "table",
    [recorded("v9_services"), recorded("v6_mor"), real_paimon.load("keyed")],
    ids=lambda it: it.name,
)
def test_no_data_file_is_lost_and_the_table_is_as_without_a_retention(lakemirror, tmp_path, table):
    source, plain, keeping = (tmp_path / it for it in ("source", "plain", "keeping"))
    inodes, shown = set(), set()
    for step in table.steps:
        step.apply(source)
        lakemirror("sync", source, plain, "--scope", "table")
        lakemirror("sync", source, keeping, *KEEPING)
        assert without_reserved(folder_files(keeping)) == without_reserved(folder_files(plain))
        inodes |= {it.stat().st_ino for it in keeping.glob("[!.]*/**/*") if it.is_file()}
        shown |= {data for key, data in folder_files(plain).items() if not key.startswith(".")}
    held = set(folder_files(keeping).values())
    assert {it for it in shown if it.startswith((b"PAR1", b"#HUDI#", b"ORC"))} <= held
    kept = kept_files(keeping)
    assert kept and {it.stat().st_ino for it in kept} <= inodes, "a folder renames"
    lakemirror("verify", source, keeping, "--deep")


def test_status_shows_the_oldest_point_and_the_bytes_kept(lakemirror, tmp_path):
    followed = follow(lakemirror, recorded("v9_cow"), tmp_path, 8)
    files = kept_files(followed.replica)
    [line] = lakemirror("status", "--json").json
    kept = line["kept"]
    assert (kept["files"], kept["bytes"]) == (len(files), sum(it.stat().st_size for it in files))
    assert (kept["retain_seconds"], kept["oldest_point"]) == (30 * 86400, followed.steps[0][1])
    assert followed.steps[0][1] in lakemirror("status").stdout


def test_a_retention_stays_until_it_is_ended(lakemirror, tmp_path):
    table = recorded("v9_cow")
    followed = follow(lakemirror, table, tmp_path, 1)
    sync = ("sync", followed.source, followed.replica, "--scope", "table")
    counts = []
    for number, step in enumerate(table.steps[1:9], 1):
        step.apply(followed.source)
        lakemirror(*sync, *["--retain", "0"] * (number == 7))
        counts.append(len(kept_files(followed.replica)))
    assert 0 < counts[5] == counts[6] == counts[7]
    refused = lakemirror("sync", followed.source, tmp_path / "audit", "--retain", "1d", code=2)
    assert "has no data to retain" in refused.stderr


@pytest.mark.parametrize("state", ["in_sync", "held"])
def test_an_idle_or_held_table_expires_only_what_left_before_the_window(lakemirror, tmp_path, state):
    table = recorded("v9_cow")
    followed = follow(lakemirror, table, tmp_path, 6)
    old, oldest_left = backdate(kept_files(followed.replica)), followed.steps[-1]
    for step in table.steps[6:10]:
        step.apply(followed.source)
        lakemirror("sync", followed.source, followed.replica, *KEEPING)
    recent = sorted(set(kept_files(followed.replica)) - set(old))
    live = without_reserved(folder_files(followed.replica))
    if state == "held":
        shutil.rmtree(followed.source / ".hoodie")

    flags = ("--scope", "table", "--retain", "29d", "--json")
    run = lakemirror("sync", followed.source, followed.replica, *flags, code=int(state == "held"))

    assert by_table(run)["t"]["state"] == state
    assert old and recent and kept_files(followed.replica) == recent
    assert without_reserved(folder_files(followed.replica)) == live
    assert listed(lakemirror, followed.replica, "gap")
    lakemirror("restore", followed.replica, tmp_path / "then", "--as-of", oldest_left[1])
    assert as_recorded(read(tmp_path / "then")) == oldest_left[0].rows


def test_the_only_copy_of_what_a_source_lost_never_expires(lakemirror, tmp_path):
    followed = follow(lakemirror, recorded("v9_cow"), tmp_path, 1)
    lost = min(followed.source.glob("city=*/*.parquet"))
    content = lost.read_bytes()
    lost.unlink()
    lakemirror("resync", followed.replica, "--yes", code=None)
    assert not (followed.replica / lost.relative_to(followed.source)).exists()
    pair = (followed.source, followed.replica)
    lakemirror("sync", *pair, "--scope", "table", "--retain", "1ms", code=None)
    assert content in folder_files(followed.replica).values()


def test_keeping_follows_the_commit_and_costs_one_copy_a_file(
    lakemirror, aws, source_bucket, mirror_bucket
):
    table, writes = recorded("v9_cow"), {}
    with proxy.running(aws.endpoint) as before:
        cli = lakemirror.with_env({"AWS_ENDPOINT_URL": before.endpoint})
        for number in (6, 7):
            steps = table.steps[:number] if number == 6 else table.steps[6:7]
            source_bucket.apply([op for step in steps for op in step.ops], "t")
            for name, flags in [("plain", KEEPING[:2]), ("keeping", KEEPING)]:
                cli("sync", source_bucket.url("t"), mirror_bucket.url(name), *flags)
                writes[name] = [it for it in before.take() if it.operation in ("COPY", "PUT")]
    cleaned = [op for op in table.steps[6].ops if op.data is None and op.key.startswith("city=")]
    paths = [it.path for it in writes["keeping"]]
    keeps = [number for number, path in enumerate(paths) if "/.lakemirror/kept/" in path]
    assert len(keeps) == len(cleaned) == len(writes["keeping"]) - len(writes["plain"]) > 0
    commits = [n for n, it in enumerate(paths) if "/metadata/" not in it and ".commit?" in it]
    assert max(commits) < min(keeps)


def test_the_function_keeps_by_events_and_expires_by_its_sweep(
    lakemirror, aws, source_bucket, mirror_bucket, tmp_path
):
    table, replica = recorded("v9_cow"), mirror_bucket.url("t")
    with functions.running(aws, tmp_path) as function:
        cli = lakemirror.with_env({"LAKEMIRROR_STATE": f"dynamodb://{function.state_table}"})
        cli("subscribe", source_bucket.url(), mirror_bucket.url(), *KEEPING)
        for step in table.steps[:7]:
            source_bucket.apply(step.ops, "t")
            commit = [op.key for op in step.ops if op.data and op.key.endswith(".commit")][-1]
            function.handle(events.event_bridge(source_bucket.name, f"t/{commit}"))
            function.deliver(function.backfill)
        cli("restore", replica, tmp_path / "then", "--as-of", listed(cli, replica)[0]["point"])
        assert as_recorded(read(tmp_path / "then")) == table.steps[0].rows

        first, *others = mirror_bucket.keys("t/.lakemirror/kept")
        key = f"t/.lakemirror/kept/{first}"
        mirror_bucket.put(key[: -len(LONG_AGO)] + LONG_AGO, mirror_bucket.get(key))
        mirror_bucket.delete(key)
        checkpoint = function.checkpoint(replica)
        checkpoint["kept"]["due"] = "2020-01-31T00:00:00Z"
        function.amend(replica, checkpoint=json.dumps(checkpoint))
        function.proxy.take()
        function.invoke({"source": "aws.events", "detail-type": "Scheduled Event"})
        function.deliver(function.backfill)
        assert mirror_bucket.keys("t/.lakemirror/kept") == others
        assert Counter(it.operation for it in function.proxy.take())["COPY"] == 0
        assert cli("status", "--json").json[0]["kept"]["files"] == len(others)
