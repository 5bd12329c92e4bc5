"""Real Spark takes over promoted replicas, and failback restores each pair.

Source and replica share a file system, so a plan that was resumed would reach the source.
"""

import json
import shutil
from pathlib import Path

import real_hudi
import recording

from rig import backups
from rig.tables import folder_files

WRITER = Path(__file__).with_name("failover_writer.py")
CITIES = ("lisbon", "nairobi", "osaka")
# v9_pending and mor have a pending clean and clustering; v9_cow has commits that get stranded.
TABLES = ("v9_pending", "mor", "v9_cow")


def trips(fare, *numbers):
    return [
        {"id": f"t{n:02}", "rider": f"rider-{n}", "fare": fare + n, "ts": 1, "city": CITIES[n % 3]}
        for n in numbers
    ]


def upserted(rows, batches):
    by_id = {row["id"]: row for batch in [rows, *batches] for row in batch}
    return [by_id[key] for key in sorted(by_id)]


def in_spark(lake, **phases):
    job = lake.parent / "job.json"
    job.write_text(json.dumps(phases))
    real_hudi.run(WRITER, str(job), lake=lake)
    return json.loads(job.read_text())


def names(table, pattern):
    return {path.name for path in (table / ".hoodie/timeline").glob(pattern)}


def test_spark_takes_over_a_promoted_replica_and_failback_restores_the_pair(lakemirror, tmp_path):
    lake = tmp_path / "lake"
    pending, moving = recording.load("v9_pending"), recording.load("v9_cow")
    pending.replay(lake / "v9_pending")
    moving.replay(lake / "v9_cow", 7)
    before = [trips(100, 1, 2, 3), trips(200, 1, 2), trips(300, 1, 3), trips(400, 2)]
    in_spark(lake, leave_plans={"/lake/mor": before})
    rows = {
        "v9_pending": pending.steps[-1].rows,
        "mor": upserted([], before),
        "v9_cow": moving.steps[6].rows,
    }
    for name in TABLES:
        lakemirror("sync", lake / name, lake / "dr" / name, "--scope", "table")
    for name in TABLES[:2]:
        assert names(lake / name, "*.clean.requested")
        assert names(lake / "dr" / name, "*.clustering.requested")
    # As after a pass that stopped between a clean and its plan.
    for name in sorted(names(lake / "dr/v9_cow", "*.clean.*"))[-2:]:
        (lake / "dr/v9_cow/.hoodie/timeline" / name).unlink()
    for step in moving.steps[7:12]:
        step.apply(lake / "v9_cow")
    sources = {name: folder_files(lake / name) for name in TABLES}
    inherited = {name: set(folder_files(lake / "dr" / name)) for name in TABLES}

    promoted = {it["table"]: it for it in lakemirror("promote", lake / "dr", "--yes", "--json").json}
    after = [trips(1000, 1, 2, 3), trips(2000, 1, 9), trips(3000, 2, 3), trips(4000, 1)]
    replicas = [f"/lake/dr/{name}" for name in TABLES]
    alter = promoted["v9_pending"]["catalog_statements"][0].replace(str(lake), "/lake")
    catalog = [
        "create table v9_pending using hudi location '/lake/v9_pending'",
        alter,
        "select id, rider, fare, ts, city from v9_pending order by id",
    ]
    answers = in_spark(lake, write=dict.fromkeys(replicas, after), read=replicas, sql=catalog)

    rows = {name: upserted(rows[name], after) for name in TABLES}
    assert answers["sql"] == rows["v9_pending"]
    for name in TABLES:
        replica = lake / "dr" / name
        assert answers["read"][f"/lake/dr/{name}"] == {"mdt_on": rows[name], "mdt_off": rows[name]}, name
        assert folder_files(lake / name) == sources[name], name
        cleaned = inherited[name] - set(folder_files(replica))
        assert any(key.startswith("city=") for key in cleaned), name
    compactions = {f".hoodie/timeline/{it}" for it in names(lake / "dr/mor", "*_*.commit")}
    assert compactions - inherited["mor"]
    lakemirror("verify", lake / "dr")

    listed = lakemirror("failback", lake / "dr", "--yes", "--json").json
    stranded = {it["table"]: len(it["stranded"]) for it in listed if it["type"] == "failback"}
    assert stranded == {"v9_pending": 0, "mor": 0, "v9_cow": 5}
    for name in TABLES:
        assert lakemirror("verify", lake / "dr" / name, lake / name, "--deep", "--json").json[-1][
            "results"
        ] == {"ok": 1}
    answers = in_spark(lake, read=[f"/lake/{name}" for name in TABLES])
    for name in TABLES:
        assert answers["read"][f"/lake/{name}"] == {"mdt_on": rows[name], "mdt_off": rows[name]}, name


def test_spark_writes_cleans_and_compacts_restored_tables(lakemirror, tmp_path):
    lake = tmp_path / "lake"
    before = [trips(100, 1, 2, 3), trips(200, 1, 2), trips(300, 1, 3), trips(400, 2)]
    in_spark(lake, leave_plans={"/lake/mor": before})
    lakemirror("sync", lake / "mor", lake / "replica", "--scope", "table")
    cow = backups.follow(lakemirror, recording.load("v9_cow"), tmp_path / "cow")
    step, instant = cow.steps[1]
    lakemirror("restore", cow.replica, lake / "then/v9_cow", "--as-of", instant)
    *_, last = (
        it["point"] for it in backups.listed(lakemirror, lake / "replica") if it["operation"] == "upsert"
    )
    lakemirror("restore", lake / "replica", lake / "then/mor", "--before", last)
    rows = {"v9_cow": step.rows, "mor": upserted([], before[:-1])}
    inherited = {name: set(folder_files(lake / "then" / name)) for name in rows}
    tables = [f"/lake/then/{name}" for name in rows]

    restored = in_spark(lake, read=tables)["read"]
    after = [trips(1000, 1, 2, 3), trips(2000, 1, 9), trips(3000, 2, 3), trips(4000, 1), trips(5000, 2)]
    written = in_spark(lake, write=dict.fromkeys(tables, after), read=tables)["read"]
    for name, then in rows.items():
        assert restored[f"/lake/then/{name}"]["mdt_off"] == then, name
        now = upserted(then, after)
        assert written[f"/lake/then/{name}"] == {"mdt_on": now, "mdt_off": now}, name
        cleaned = inherited[name] - set(folder_files(lake / "then" / name))
        assert any(key.startswith("city=") for key in cleaned), name
    compactions = {f".hoodie/timeline/{it}" for it in names(lake / "then/mor", "*_*.commit")}
    assert compactions - inherited["mor"]


def test_a_writer_on_a_plain_copy_deletes_the_sources_files(tmp_path):
    lake = tmp_path / "lake"
    recording.load("v9_pending").replay(lake / "v9_pending")
    shutil.copytree(lake / "v9_pending", lake / "copy/v9_pending")
    before = folder_files(lake / "v9_pending")
    in_spark(lake, clean=["/lake/copy/v9_pending"])
    assert set(folder_files(lake / "v9_pending")) < set(before)
