"""The warning before a source removes commits that its mirror lacks."""

import json
import re
import shutil
from datetime import timedelta

import pytest
import real_paimon

from rig import function as functions
from rig.histories import MARCH, TIMELINE, Done, commit, digits, like_real, write_table
from rig.lakes import Lake, recorded
from rig.prometheus import watching
from rig.waiting import eventually

REPLICA = ("--scope", "table")


@pytest.fixture
def lake(tmp_path):
    return Lake.under(tmp_path)


def margin(lakemirror):
    return lakemirror("status", "--json").json[0]["margin"]


def minute(number):
    return MARCH + timedelta(minutes=number)


def add(table, done):
    (table / TIMELINE / f"{'_'.join(done.times)}.{done.action}").write_bytes(done.metadata)


def clean(at, policy, retains="", deletes=()):
    fields = {"partitionPath": "p", "policy": policy, "deletePathPatterns": list(deletes)}
    partition = fields | {"successDeleteFiles": [], "failedDeleteFiles": []}
    metadata = like_real("clean", earliestCommitToRetain=retains, partitionMetadata={"p": partition})
    return Done(minute(at + 1), "clean", metadata)


# A commit every five minutes, but for a night in which nothing is written.
BEFORE_PAUSE = [0, 5, 10, 15, 600, 605, 610, 615, 620]
FIVE_COMMITS = 5 * 300


@pytest.mark.parametrize(
    ("cleaned", "retention"),
    [
        (clean(620, "KEEP_LATEST_COMMITS", digits(minute(600))), FIVE_COMMITS),
        (
            clean(620, "KEEP_LATEST_FILE_VERSIONS", "", [f"f_0-1-1_{digits(minute(10))}.parquet"]),
            FIVE_COMMITS,
        ),
        (clean(620, "KEEP_LATEST_BY_HOURS", digits(minute(600))), 605 * 60),
    ],
    ids=["commits", "versions", "hours"],
)
def test_the_margin_is_what_the_cleaner_keeps_less_the_backlog(lakemirror, lake, cleaned, retention):
    table = write_table(lake.source / "t", [commit(minute(it), []) for it in BEFORE_PAUSE])
    lakemirror("sync", *lake.pair, *REPLICA)
    lakemirror("pause", "--all")
    assert margin(lakemirror) is None
    add(table, cleaned)
    for lacking in range(7):
        add(table, commit(minute(625 + 5 * lacking), []))
        assert margin(lakemirror) == {
            "removal": "cleaning",
            "retention_seconds": retention,
            "seconds_left": max(retention - 300 * lacking, 0),
            "low": 300 * lacking > retention / 2,
            "spent": 300 * lacking > retention,
        }
    assert lakemirror("status", "--json", "--offline").json[0]["margin"] is None


@pytest.mark.parametrize("name", ["v6_cow", "v9_cow"])
def test_a_table_that_never_cleans_is_measured_by_its_archival(lakemirror, lake, name):
    table = lake.add("t", 7, name)
    lakemirror("sync", *lake.pair, *REPLICA)
    lakemirror("pause", "--all")
    for file in (*table.glob(".hoodie/*.clean*"), *table.glob(f"{TIMELINE}/*.clean*")):
        file.unlink()
    found = lakemirror("status", "--json", code=None).json[0]["margin"]
    assert (found["removal"], found["low"]) == ("archival", False)
    assert 1 < found["seconds_left"] == found["retention_seconds"] < 30


@pytest.mark.parametrize("name", ["v9_cow", "v6_cow"])
def test_real_hudi_removes_nothing_that_is_lacking_without_a_warning(lakemirror, lake, name):
    table = lake.add("t", 4, name)
    lakemirror("sync", *lake.pair, *REPLICA)
    lakemirror("pause", "--all")
    assert not margin(lakemirror)["low"]
    lacking, was_low = set(), False
    for step in recorded(name).steps[4:10]:
        step.apply(table)
        lacking |= {op.key for op in step.ops if re.fullmatch(r"city=.*\.parquet", op.key) and op.data}
        run = lakemirror("status", "--json")
        now = run.json[0]["margin"]
        assert ("commits that the mirror lacks" in run.stderr) == now["low"]
        if not all((table / it).exists() for it in lacking):
            assert was_low and now["spent"] and now["seconds_left"] == 0
            break
        was_low = now["low"]
    else:
        pytest.fail("the writer removed nothing that the mirror lacks")
    assert "margin:   none left" in lakemirror("status").stdout

    lakemirror("resume", "--all")
    lakemirror("sync", *lake.pair, *REPLICA)
    assert margin(lakemirror) is None


@pytest.mark.parametrize("scope", ["timeline", "table"])
def test_a_paimon_mirror_is_measured_by_the_snapshots_that_are_left(lakemirror, lake, scope):
    table, life = lake.source / "t", real_paimon.load("keyed")

    def margin_after(*steps):
        for number in steps:
            life.steps[number].apply(table)
        return margin(lakemirror)

    def second(snapshot):
        return json.loads((table / f"snapshot/snapshot-{snapshot}").read_text())["timeMillis"] / 1000

    life.replay(table, 3)
    lakemirror("sync", *lake.pair, "--scope", scope)
    lakemirror("pause", "--all")
    assert margin_after() is None
    idle = margin_after(3)
    assert idle["seconds_left"] == pytest.approx(second(4) - second(2), abs=0.002)
    # Of snapshots 2 to 7, the mirror lacks those from 5 on.
    behind, retention = margin_after(4, 5), second(7) - second(2)
    left = min(second(5) - second(2), retention * 3 / 5)
    assert behind["seconds_left"] == pytest.approx(left, abs=0.002)
    assert (behind["removal"], behind["spent"]) == ("expiry", False)
    assert margin_after(6)["spent"]


def test_a_hudi_timeline_has_no_margin(lakemirror, lake):
    lake.add("t", 5)
    lakemirror("sync", *lake.pair)
    lakemirror("pause", "--all")
    shutil.rmtree(lake.source / "t")
    lake.add("t", 12)
    assert margin(lakemirror) is None


def test_watch_warns_and_serves_the_margin(lakemirror, lake):
    lake.add("t", 5)
    lakemirror("sync", *lake.pair, *REPLICA)
    lakemirror("pause", "--all")
    for _ in range(4):
        lake.advance("t")
    with watching(lakemirror, *lake.pair, *REPLICA, "--every", "10ms") as watch:
        assert any("warning: table t: the source's cleaning" in it for it in watch.process.stderr)
        assert watch.values("table_margin_seconds") == {"t": 0}
        lakemirror("resume", "--all")
        eventually(lambda: watch.values("table_margin_seconds") == {})


def test_the_census_counts_tables_at_risk(lakemirror, aws, tmp_path, source_bucket, mirror_bucket):
    life, pair = recorded("v9_cow"), (source_bucket.url(), mirror_bucket.url())
    source_bucket.upload(life.files(5), "t")
    with functions.running(aws, tmp_path) as function:
        function.subscribe(*pair, scope="table")
        state = ("--state", f"dynamodb://{function.state_table}")
        lakemirror("sync", *pair, *REPLICA, *state)
        lakemirror("pause", "--all", *state)
        assert function.handle({"lakemirror": "census"}).metric("TablesAtRisk") == [0]
        for step in life.steps[5:7]:
            source_bucket.apply(step.ops, "t")
        assert function.handle({"lakemirror": "census"}).metric("TablesAtRisk") == [1]
