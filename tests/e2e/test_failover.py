"""verify, promote and failback, as an operator runs them."""

import shlex
import shutil

import pytest
import recording

from rig.tables import folder_files, without_reserved

CLUSTERING = ".hoodie/timeline/20261225052114196.clustering.requested"


@pytest.fixture(scope="module")
def recorded():
    return recording.load("v9_pending")


@pytest.fixture
def pair(lakemirror, recorded, tmp_path):
    """A lake with one table, which has a pending clean and clustering, and its replica."""
    recorded.replay(tmp_path / "lake/trips")
    lakemirror("sync", tmp_path / "lake", tmp_path / "dr", "--scope", "table")
    return tmp_path / "lake", tmp_path / "dr"


def findings(run):
    return [(it["key"], it["verdict"], it["fault"]) for it in run.json if it["type"] == "finding"]


def newest_data_file(table):
    return max(table.glob("city=*/*.parquet"), key=lambda path: path.name.rsplit("_")[-1])


@pytest.mark.parametrize("is_audited", [False, True])
def test_verify_advises_sync_where_a_resync_would_make_no_replica(
    lakemirror, pair, tmp_path, is_audited
):
    lake, mirror = pair[0], tmp_path / "other"
    if is_audited:
        lakemirror("sync", lake, mirror)
    advice = lakemirror("verify", lake, mirror, "--scope", "table", code=1).stderr
    lakemirror(*shlex.split(advice.split(": lakemirror ")[1]))
    lakemirror("verify", lake, mirror, "--scope", "table")


def test_verify_names_damage_and_resync_repairs_it(lakemirror, pair):
    lake, dr = pair
    assert lakemirror("verify", lake, dr, "--deep").stdout.splitlines()[-1] == "1 table: 1 ok"
    lost = newest_data_file(dr / "trips")
    key = lost.relative_to(dr / "trips").as_posix()
    lost.unlink()
    (dr / "trips/stray.csv").write_text("x")

    assert findings(lakemirror("verify", lake, dr, "--json", code=1)) == [
        (key, "mirror_damage", "missing"),
        ("stray.csv", "mirror_damage", "extra"),
    ]
    alone = lakemirror("verify", dr, code=1)
    assert f"mirror damage dangling   trips/{key}" in alone.stdout
    assert f"lakemirror sync --scope table --scrub {lake}/trips {dr}/trips" in alone.stderr
    lakemirror("resync", dr)
    assert findings(lakemirror("verify", lake, dr, "--json")) == []


@pytest.mark.parametrize("scope", ["timeline", "table"])
def test_lag_is_no_damage(lakemirror, recorded, tmp_path, scope):
    source, mirror = tmp_path / "trips", tmp_path / "copy"
    recorded.replay(source, 2)
    lakemirror("sync", source, mirror, "--scope", scope)
    for step in recorded.steps[2:]:
        step.apply(source)
    run = lakemirror("verify", source, mirror, "--json")
    assert {verdict for _, verdict, _ in findings(run)} == {"lag"}
    assert run.json[-1]["results"] == {"behind": 1}


def test_verify_fails_for_a_table_that_either_side_lacks(lakemirror, pair, tmp_path):
    lake, dr = pair
    assert lakemirror("verify", lake, tmp_path / "typo", "--json", code=1).json[-1]["results"] == {
        "damaged": 1
    }
    shutil.rmtree(lake / "trips")
    assert lakemirror("verify", lake, dr, "--json", code=1).json[-1]["results"] == {"source_damaged": 1}
    lakemirror("verify", dr)
    lakemirror("verify", dr, "--deep", code=2)


def test_a_dry_run_and_a_no_change_nothing(lakemirror, pair):
    _, dr = pair
    before = folder_files(dr)
    [table] = lakemirror("promote", dr, "--dry-run", "--json").json
    assert (table["result"], table["last_commit"]["id"]) == ("ready", "20261225052112127")
    assert table["last_contact"]
    assert [it["key"] for it in table["removed"]] == [CLUSTERING]
    for answer in ("", "no\n"):
        asked = lakemirror("promote", dr, stdin=answer, code=1)
        assert CLUSTERING in asked.stdout
        assert "--yes" in asked.stderr
    assert folder_files(dr) == before


def test_the_stream_checkpoint_is_that_of_the_last_commit_which_has_one(lakemirror, tmp_path):
    source = tmp_path / "trips"
    recording.load("v6_cow").replay(source, 2)
    first = min((source / ".hoodie").glob("*.commit"))
    extra = '"extraMetadata" : {'
    first.write_text(
        first.read_text().replace(extra, extra + '"deltastreamer.checkpoint.key": "trips,0:41",')
    )
    lakemirror("sync", source, tmp_path / "dr", "--scope", "table")
    assert "trips,0:41" in lakemirror("promote", tmp_path / "dr", "--dry-run").stdout


def test_promote_refuses_an_audit_copy_and_a_source(lakemirror, pair, tmp_path):
    lake, _ = pair
    lakemirror("sync", lake, tmp_path / "audit")
    before = folder_files(tmp_path)
    assert "scope `timeline`" in lakemirror("promote", tmp_path / "audit", "--yes", code=1).stderr
    assert "no mirror" in lakemirror("promote", lake, "--yes", code=1).stderr
    assert "no promoted table" in lakemirror("failback", tmp_path / "dr", "--yes", code=1).stderr
    assert folder_files(tmp_path) == before


def test_a_promoted_table_is_fenced_against_every_state_store(lakemirror, pair, tmp_path):
    lake, dr = pair
    said = lakemirror("promote", dr, "--without-metadata-table", stdin="yes\n").stdout
    assert f"ALTER TABLE `v9_pending` SET LOCATION '{dr}/trips';" in said
    promoted = folder_files(dr)
    assert not [key for key in without_reserved(promoted) if "/metadata/" in key or "clustering" in key]
    assert [it["state"] for it in lakemirror("status", "--json").json] == ["promoted"]
    lakemirror("sync", lake, dr, "--scope", "table", "--state", tmp_path / "other.db")
    lakemirror("resync", dr)
    assert lakemirror("promote", dr, "--yes", "--json").json[0]["result"] == "already_promoted"
    assert folder_files(dr) == promoted


def test_promote_needs_neither_source_nor_state(lakemirror, recorded, aws, source_bucket, mirror_bucket):
    state = aws.state_table()
    source_bucket.apply([op for step in recorded.steps for op in step.ops], "lake/trips")
    lakemirror(
        "sync",
        source_bucket.url("lake"),
        mirror_bucket.url("lake"),
        "--scope",
        "table",
        "--state",
        f"dynamodb://{state}",
    )
    aws.client("dynamodb").delete_table(TableName=state)
    for key in source_bucket.files():
        source_bucket.delete(key)
    aws.client("s3").delete_bucket(Bucket=source_bucket.name)

    run = lakemirror(
        "promote", mirror_bucket.url("lake"), "--yes", "--json", "--state", f"dynamodb://{state}"
    )
    assert "without the state store" in run.stderr
    assert [(it["result"], it["last_contact"]) for it in run.json] == [("promoted", None)]
    assert f"trips/{CLUSTERING}" not in mirror_bucket.files("lake")
    lakemirror("verify", mirror_bucket.url("lake"))


def test_failback_reverses_a_subscription(lakemirror, tmp_path):
    lake, dr, moving = tmp_path / "lake", tmp_path / "dr", recording.load("v9_cow")
    moving.replay(lake / "trips", 4)
    lakemirror("subscribe", lake, dr, "--scope", "table")
    lakemirror("sync", lake, dr, "--scope", "table")
    moving.steps[4].apply(lake / "trips")
    (lake / "trips/.hoodie/.hoodie.properties.crc").write_bytes(b"crc")
    lakemirror("promote", dr, "--yes")
    before = folder_files(lake)

    [listed] = lakemirror("failback", dr, "--dry-run", "--json").json
    [stranded] = listed["stranded"]
    assert "writes to the former source" in lakemirror("failback", dr, code=1).stderr
    assert folder_files(lake) == before

    done = lakemirror("failback", dr, stdin="y\n")
    assert stranded["id"] in done.stdout
    assert f"lakemirror unsubscribe {lake} {dr}" in done.stderr
    assert without_reserved(folder_files(lake)) == without_reserved(folder_files(dr))
    kept = folder_files(lake / "trips/.lakemirror").values()
    assert all(
        data in kept for key, data in before.items() if stranded["id"] in key and "/metadata/" not in key
    )

    for step in moving.steps[4:7]:
        step.apply(dr / "trips")
    lakemirror("sync", lake, dr, "--scope", "table")
    lakemirror("unsubscribe", lake, dr)
    lakemirror("subscribe", dr, lake, "--scope", "table")
    lakemirror("sync", dr, lake, "--scope", "table")
    assert lakemirror("verify", dr, lake, "--deep", "--json").json[-1]["results"] == {"ok": 1}


def test_a_drill_leaves_replication_running(lakemirror, pair, tmp_path):
    lake, dr = pair
    before = folder_files(dr)
    lakemirror("sync", dr / "trips", tmp_path / "drill", "--scope", "table")
    lakemirror("promote", tmp_path / "drill", "--yes")
    assert "itself the mirror" in lakemirror("failback", tmp_path / "drill", "--yes", code=1).stderr
    assert folder_files(dr) == before
    assert lakemirror("sync", lake, dr, "--scope", "table", "--json").json[0]["state"] == "in_sync"
