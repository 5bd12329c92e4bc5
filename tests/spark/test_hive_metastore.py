"""Real Spark reads the replica through a real Hive metastore, whose entries lakemirror rewrote.

Hudi's own sync makes the entries. They pass through the Glue double, where `catalog` and `promote`
work on them, and go back into the metastore under other names.
"""

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import real_hudi
import recording

from rig import glue as glue_double
from rig.waiting import eventually

SCRIPT = Path(__file__).with_name("hive_metastore.py")
HOME, STANDBY = "us-east-1", "us-west-2"
TABLES, COPIED = ("v9_cow", "v8_mor"), 5


def held(glue, region):
    entries = glue.regions[region]["sales"].entries.items()
    return {
        name: {"table": it.table, "partitions": list(it.partitions.values())} for name, it in entries
    }


def as_hive_reads_it(entry):
    """Without Spark's parameters it is a Hive table, which is read at its partitions' own locations."""
    parameters = {k: v for k, v in entry["table"]["Parameters"].items() if not k.startswith("spark.")}
    return entry | {"table": entry["table"] | {"Parameters": parameters}}


def rewrite(lakemirror, lake, replicas, before):
    with glue_double.running() as glue:
        home = glue.client(HOME)
        home.create_database(DatabaseInput={"Name": "sales"})
        for name, entry in before.items():
            home.create_table(DatabaseName="sales", TableInput=entry["table"])
            home.batch_create_partition(
                DatabaseName="sales", TableName=name, PartitionInputList=entry["partitions"]
            )
        cli = lakemirror.with_env({"AWS_ENDPOINT_URL_GLUE": glue.endpoint})
        cli("catalog", lake, replicas, "--from", f"glue://{HOME}", "--to", f"glue://{STANDBY}")
        promoted = cli("promote", replicas, "--yes", "--json", "--catalog", f"glue://{HOME}").json
    [statements] = [it["catalog_statements"] for it in promoted if it.get("table") == "v9_cow"]
    ways = {"standby": held(glue, STANDBY), "promoted": held(glue, HOME)}
    entries = {
        f"{way}_{name}": (name, it) for way, all_of in ways.items() for name, it in all_of.items()
    }
    entries |= {f"hive_{way}": ("v9_cow", as_hive_reads_it(it["v9_cow"])) for way, it in ways.items()}
    return entries, [it for it in statements if not it.startswith("--")]


def test_spark_reads_the_replicas_rows_and_not_the_sources(lakemirror, tmp_path):
    lake, replicas = tmp_path / "lake", tmp_path / "dr"
    recorded = {name: recording.load(name) for name in TABLES}
    for name, it in recorded.items():
        it.replay(lake / name, COPIED)
    lakemirror("sync", lake, replicas, "--scope", "table")
    for name, it in recorded.items():
        it.steps[COPIED].apply(lake / name)
    old, new = ({name: it.steps[n].rows for name, it in recorded.items()} for n in (COPIED - 1, COPIED))
    assert all(old[name] != new[name] for name in TABLES)
    (tmp_path / "tables.json").write_text(json.dumps({name: f"file:{lake / name}" for name in TABLES}))

    with ThreadPoolExecutor() as pool:
        spark, job = pool.submit(real_hudi.run, SCRIPT, str(tmp_path)), {}
        try:
            eventually(lambda: spark.done() or (tmp_path / "before.json").exists(), timeout=600)
            before = json.loads((tmp_path / "before.json").read_text())
            assert set(before) == {"v9_cow", "v8_mor", "v8_mor_ro", "v8_mor_rt"}
            entries, statements = rewrite(lakemirror, lake, replicas, before)

            # The two half measures, which show that this test can tell the sides apart.
            half = copy.deepcopy(before["v9_cow"])
            half["table"]["StorageDescriptor"]["Location"] = f"file:{replicas}/v9_cow"
            stale = entries["promoted_v9_cow"][1] | {"partitions": before["v9_cow"]["partitions"]}
            entries |= {
                "only_location": ("v9_cow", half),
                "hive_stale": ("v9_cow", as_hive_reads_it(stale)),
            }
            expected = {
                "only_location": new["v9_cow"],
                "hive_stale": new["v9_cow"],
                "v8_mor_rt": new["v8_mor"],
                "v9_cow": old["v9_cow"],
            }
            for way in ("standby", "promoted"):
                expected |= dict.fromkeys([f"{way}_v9_cow", f"hive_{way}"], old["v9_cow"])
                expected |= {f"{way}_v8_mor_rt": old["v8_mor"]}
            synced = {"v9_cow": f"file:{replicas}/v9_cow"}
            job = {
                "entries": entries,
                "statements": statements,
                "synced": synced,
                "read": list(expected),
            }
        finally:
            (tmp_path / "job.json").write_text(json.dumps(job))
            (tmp_path / "job.json").rename(tmp_path / "rewritten.json")
        spark.result()

    after = json.loads((tmp_path / "after.json").read_text())
    assert after["rows"] == expected
    assert len(after["synced"]["v9_cow"]["partitions"]) == 3
    assert str(lake) not in json.dumps(after["synced"])
