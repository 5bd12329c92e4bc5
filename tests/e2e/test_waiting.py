"""Tables that wait for their writer: to create them, or to finish a step."""

import json
import os
import time

import pytest

from rig import events
from rig import function as functions
from rig.lakes import PROPERTIES, Lake, background, recorded, states
from rig.waiting import eventually

REPLICA = ("--scope", "table")
RESTORE = ".hoodie/timeline/29990101000000000.restore.inflight"


@pytest.fixture
def lake(tmp_path):
    return Lake.under(tmp_path)


@pytest.fixture
def function(aws, tmp_path, source_bucket, mirror_bucket):
    with functions.running(aws, tmp_path) as running:
        running.subscribe(source_bucket.url(), mirror_bucket.url(), scope="table")
        yield running


@pytest.mark.parametrize("scope", ["timeline", "table"])
def test_a_folder_without_properties_is_no_table_yet(lakemirror, lake, scope):
    (lake.source / "t/.hoodie/timeline").mkdir(parents=True)
    for command in (["sync"], ["sync", "--dry-run"], ["verify"]):
        run = lakemirror(*command, *lake.pair, "--scope", scope, "--json")
        assert [(it["type"], it["tables"]) for it in run.json] == [("summary", 0)]
        assert "no table yet" in run.stderr
    assert not lake.mirror.exists()
    assert lakemirror("status", "--json").json == []

    with background(lakemirror, "watch", *lake.pair, "--scope", scope, "--every", "50ms") as watch:
        assert "Watching" in watch.stderr.readline()
        lake.add("t")
        eventually((lake.mirror / "t" / PROPERTIES).exists)


def test_the_function_claims_and_counts_no_table_that_is_not_yet_one(
    function, source_bucket, mirror_bucket
):
    source_bucket.put("t/.hoodie/timeline/")
    function.handle({"lakemirror": "sweep"})
    _, passed = function.deliver(function.backfill)
    assert passed.metric("TablesHeld") + passed.metric("TablesFailed") == []
    assert function.handle({"lakemirror": "census"}).metric("Tables") == [0]
    assert mirror_bucket.keys() == []

    source_bucket.upload(recorded("v9_cow").files(1), "t")
    function.handle(events.event_bridge(source_bucket.name, f"t/{PROPERTIES}"))
    assert function.checkpoint(mirror_bucket.url("t"))["state"] == "in_sync"


def test_status_sends_the_operator_to_the_writer_of_an_abandoned_restore(lakemirror, lake):
    restore = lake.add("t") / RESTORE
    lakemirror("sync", *lake.pair, *REPLICA)
    restore.touch()
    for _ in ("before a pass", "after one"):
        [line] = lakemirror("status", "--json").json
        assert (line["state"], line["next_command"]) == ("behind", None)
        assert line["waiting_since"] and "restore" in line["progress"]
        assert "finish or undo that operation in the source" in lakemirror("status").stdout
        lakemirror("sync", *lake.pair, *REPLICA, code=1)

    restore.unlink()
    lake.advance("t")
    [line] = lakemirror("status", "--json").json
    assert (line["waiting_since"], line["next_command"].split()[1]) == (None, "sync")
    assert states(lakemirror("sync", *lake.pair, *REPLICA, "--json")) == {"t": "in_sync"}


def test_a_long_wait_raises_the_lag_alarm_while_commits_go_on(function, source_bucket, mirror_bucket):
    source_bucket.upload(recorded("v9_cow").files(1), "t")
    event, mirror = events.event_bridge(source_bucket.name, f"t/{PROPERTIES}"), mirror_bucket.url("t")
    function.handle(event)
    source_bucket.put(f"t/{RESTORE}")
    assert function.handle(event).logs("waiting") == []
    long_ago = dict.fromkeys(["waitingSince", "behindSince"], "2020-01-01T00:00:00Z")
    function.amend(mirror, checkpoint=json.dumps(function.checkpoint(mirror) | long_ago))

    source_bucket.apply(recorded("v9_cow").steps[1].ops, "t")
    [warning] = function.handle(event).logs("waiting")
    assert "restore 29990101000000000" in warning["problem"]
    assert function.handle({"lakemirror": "census"}).metric("BehindSeconds")[0] > 900


def test_max_lag_fails_for_a_table_that_is_past_it(lakemirror, lake):
    lake.add("idle")
    table = lake.add("t")
    lakemirror("sync", *lake.pair)
    lakemirror("status", "--max-lag", "0")
    known = set(table.rglob("*"))
    lake.advance("t")
    for path in set(table.rglob("*")) - known:
        os.utime(path, (time.time() - 3600,) * 2)
    lakemirror("status", "--max-lag", "1d")
    late = lakemirror("status", "--max-lag", "5m", code=1).stderr
    assert "table t:" in late and "idle" not in late
    assert "not known" in lakemirror("status", "--offline", "--max-lag", "0", code=1).stderr
