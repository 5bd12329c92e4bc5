"""What `promote` and `drill` say that a failover would lose."""

import shutil

import pytest
import real_paimon

from rig import proxy
from rig.lakes import Lake, by_table, recorded, stamps


def commits(table):
    return {it.name.split("_")[0] for it in (table / ".hoodie/timeline").glob("*_*.commit")}


@pytest.fixture
def lake(lakemirror, tmp_path):
    """Tables that are named after their states, the sound one first."""
    lake = Lake.under(tmp_path)
    for table in ("a_idle", "behind", "dropped", "held"):
        lake.add(table, 2)
    lakemirror("sync", *lake.pair, "--scope", "table")
    max((lake.source / "held/.hoodie/timeline").glob("*_*.commit")).unlink()
    lakemirror("sync", *lake.pair, "--scope", "table", "--include", "held", code=1)
    for _ in ("a failed write", "its rollback and a commit"):
        lake.advance("behind")
    shutil.rmtree(lake.source / "dropped")
    return lake


@pytest.mark.parametrize(("flag", "knows_them"), [("--yes", True), ("--dry-run", False)])
def test_doubtful_tables_come_first_with_what_they_lack(lakemirror, lake, tmp_path, flag, knows_them):
    state = [] if knows_them else ["--state", tmp_path / "empty.db"]
    [lost] = commits(lake.source / "behind") - commits(lake.mirror / "behind")
    run = lakemirror("promote", lake.mirror, flag, "--json", *state)

    assert [(it["table"], it["state"], it["doubtful"]) for it in run.json] == [
        ("dropped", "dropped", True),
        ("held", "held", True),
        ("behind", "behind", True),
        ("a_idle", "in_sync", False),
    ]
    tables = by_table(run)
    assert [it["id"] for it in tables["behind"]["lost_commits"]] == [lost]
    assert (tables["a_idle"]["lost_commits"], tables["a_idle"]["warnings"]) == ([], [])
    assert tables["a_idle"]["equal_at"]
    assert tables["held"]["equal_at"] is None
    assert max(commits(lake.mirror / "behind")) in tables["behind"]["flink_resumes_from"]
    assert [line.split()[2] for line in run.stderr.splitlines()] == ["dropped:", "held:", "behind:"]


def test_the_question_counts_the_doubtful(lakemirror, lake):
    asked = lakemirror("promote", lake.mirror, stdin="no\n", code=1)
    headings = [line.split()[:2] for line in asked.stdout.splitlines() if line[0] != " "]
    assert headings == [*(["doubtful", it] for it in ("dropped", "held", "behind")), ["ready", "a_idle"]]
    assert "Promote 4 tables (3 doubtful)?" in asked.stderr


def test_without_the_source_a_held_table_looks_no_fresher_than_an_idle_one(lakemirror, lake, tmp_path):
    shutil.rmtree(lake.source)
    tables = by_table(lakemirror("promote", lake.mirror, "--dry-run", "--json"))
    held, idle = tables["held"], tables["a_idle"]
    assert held["last_contact"] > idle["last_contact"]
    assert (held["state"], held["equal_at"], bool(held["behind_since"])) == ("held", None, True)
    assert (idle["state"], idle["equal_at"]) == ("in_sync", idle["last_contact"])
    assert all(it["lost_commits"] is None and it["source_error"] for it in tables.values())
    unknown = lakemirror("promote", lake.mirror, "--dry-run", "--json", "--state", tmp_path / "empty.db")
    assert {(it["state"], it["doubtful"]) for it in unknown.json} == {("unknown", True)}


def test_a_paimon_replica_lists_its_lost_snapshots(lakemirror, tmp_path):
    history = real_paimon.load("history")
    history.replay(tmp_path / "t", 4)
    lakemirror("sync", tmp_path / "t", tmp_path / "replica", "--scope", "table")
    history.steps[4].apply(tmp_path / "t")
    [table] = lakemirror("promote", tmp_path / "replica", "--dry-run", "--json").json
    assert (table["state"], [it["id"] for it in table["lost_commits"]]) == ("behind", ["snapshot 3"])


def test_statements_keep_the_scheme_and_a_closed_source_stops_nothing(
    lakemirror, aws, source_bucket, mirror_bucket
):
    source_bucket.upload(recorded("v9_cow").files(2), "t")
    lakemirror("sync", source_bucket.url(), mirror_bucket.url(), "--scope", "table")
    typed = mirror_bucket.url("t").replace("s3://", "s3a://")
    with proxy.running(aws.endpoint) as before:
        before.rule = lambda it: (403, "AccessDenied") if source_bucket.name in it.path else None
        said = lakemirror.with_env({"AWS_ENDPOINT_URL": before.endpoint})(
            "promote", typed, "--yes"
        ).stdout
    assert f"SET LOCATION '{typed}';" in said
    assert "-- Run in Spark SQL" in said
    assert "lost                 not known (" in said


def test_a_drill_reports_the_loss_and_leaves_nothing(lakemirror, lake, tmp_path):
    before, scratch = stamps(lake.mirror), tmp_path / "scratch"
    run = lakemirror(
        "drill", lake.mirror, scratch, "--include", "a_idle", "--include", "behind", "--json"
    )
    *tables, summary = run.json
    assert [(it["table"], it["result"]) for it in tables] == [("behind", "passed"), ("a_idle", "passed")]
    assert (summary["lost_commits"], set(summary["seconds"])) == (1, {"copy", "promote", "verify"})
    assert not list(scratch.rglob("*"))
    assert stamps(lake.mirror) == before
    assert len(lakemirror("status", "--json", "--offline", code=None).json) == 4
    assert lakemirror("drill", lake.mirror, scratch, "--json", code=1).json[-1]["results"] == {
        "passed": 2,
        "stale": 2,
    }


def test_a_drill_fails_on_a_damaged_replica(lakemirror, lake, tmp_path):
    lost = max((lake.mirror / "a_idle").glob("city=*/*.parquet"), key=lambda it: it.name.rsplit("_")[-1])
    lost.unlink()
    run = lakemirror("drill", lake.mirror / "a_idle", tmp_path / "scratch", code=1)
    assert lost.name in run.stderr
    assert not list((tmp_path / "scratch").rglob("*"))


def test_a_drill_deletes_only_where_it_began_with_nothing(lakemirror, lake, tmp_path):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/notes.txt").write_text("mine")
    before = stamps(tmp_path)
    for flags in ([], ["--clean-up"]):
        assert "notes.txt" in lakemirror("drill", lake.mirror, tmp_path / "used", *flags, code=1).stderr
    for scratch in (lake.mirror / "new", lake.source / "behind/new", tmp_path):
        assert "overlaps" in lakemirror("drill", lake.mirror, scratch, code=2).stderr
    assert stamps(tmp_path) == before


def test_kept_copies_are_promoted_tables_until_they_are_cleaned_up(
    lakemirror, source_bucket, mirror_bucket
):
    source_bucket.upload(recorded("v9_pending").files(), "t")
    replica, scratch = mirror_bucket.url("lake"), mirror_bucket.url("drill")
    lakemirror("sync", source_bucket.url(), replica, "--scope", "table")
    before = mirror_bucket.files()
    for _ in range(2):
        lakemirror("drill", replica, scratch, "--keep")
    assert lakemirror("promote", scratch, "--dry-run", "--json").json[0]["result"] == "already_promoted"
    mirror_bucket.put("drill/t/city=quito/")
    lakemirror("drill", replica, scratch, "--clean-up")
    assert mirror_bucket.files() == before
