"""`purge` removes what a replica keeps, and `verify --erased-before` names what remains."""

import json
import shutil

import real_paimon

from rig.backups import KEEPING, follow, kept_files
from rig.lakes import recorded, stamps
from rig.tables import folder_files, without_reserved


def remnants(cli, source, replica, point, code=1):
    run = cli("verify", source, replica, "--erased-before", point, "--json", code=code)
    assert "keys and column bounds" in run.json[-1]["unseen"]
    return {(it["place"], it["key"]) for it in run.json if it["type"] == "remnant"}


def base_files(files):
    return {key for key in files if key.startswith("city=") and key.endswith(".parquet")}


def ever_committed(table, steps):
    return {op.key for it in table.steps[:steps] if "failed" not in it.label for op in it.ops if op.data}


def superseded(files):
    """Of a copy-on-write table's base files, those that are not the newest of their group."""
    newest = {key.split("_")[0]: key for key in sorted(base_files(files), key=lambda it: it[-25:])}
    return base_files(files) - set(newest.values())


def test_a_superseded_file_is_named_wherever_it_is_until_it_is_purged(lakemirror, tmp_path):
    table = recorded("v9_cow")
    followed = follow(lakemirror, table, tmp_path, 4)
    pair, point = (followed.source, followed.replica), followed.steps[3][1]
    old, present = superseded(ever_committed(table, 4)), table.files(4)
    places = {key: ("source", "replica") if key in present else ("kept",) for key in old}
    assert remnants(lakemirror, *pair, followed.steps[0][1], code=0) == set()
    assert remnants(lakemirror, *pair, point) == {(it, key) for key in old for it in places[key]}

    for step in table.steps[4:11]:
        step.apply(followed.source)
    assert remnants(lakemirror, *pair, point) == {(places[key][-1], key) for key in old}
    lakemirror("sync", *pair, *KEEPING)
    assert remnants(lakemirror, *pair, point) == {("kept", key) for key in old}
    assert "it is kept until 20" in lakemirror("verify", *pair, "--erased-before", point, code=1).stdout

    before, kept = stamps(followed.replica), kept_files(followed.replica)
    assert "nothing to purge" in lakemirror("purge", followed.replica, "--older-than", "1h").stdout
    planned = lakemirror("purge", followed.replica, "--older-than", "0", "--dry-run", "--json").json
    assert sorted(it["object"] for it in planned if it["type"] == "object") == sorted(map(str, kept))
    lakemirror("purge", followed.replica, "--older-than", "0", stdin="n\n", code=1)
    assert stamps(followed.replica) == before

    live = without_reserved(folder_files(followed.replica))
    lakemirror("purge", followed.replica, "--older-than", "0", stdin="y\n")
    assert remnants(lakemirror, *pair, point, code=0) == set()
    assert without_reserved(folder_files(followed.replica)) == live
    [log] = (followed.replica / ".lakemirror/purges").iterdir()
    assert json.loads(log.read_text())["kept"]["files"] == len(kept)
    status = lakemirror("status", "--json").json[0]["kept"]
    assert status["files"] == 0
    lakemirror("restore", followed.replica, tmp_path / "then", "--as-of", status["oldest_point"])


def test_what_was_set_aside_goes_only_when_that_is_asked_for(lakemirror, tmp_path):
    followed = follow(lakemirror, recorded("v9_cow"), tmp_path, 1)
    pair, lost = (followed.source, followed.replica), min(followed.source.glob("city=*/*.parquet"))
    content = lost.read_bytes()
    lost.unlink()
    lakemirror("resync", followed.replica, "--yes")
    run = lakemirror("purge", followed.replica, "--older-than", "0", "--yes")
    assert "only --set-aside removes" in run.stderr
    assert content in folder_files(followed.replica).values()
    shutil.rmtree(followed.source / ".hoodie")
    assert ("set_aside", str(lost.relative_to(pair[0]))) in remnants(lakemirror, *pair, "now")
    lakemirror("purge", followed.replica, "--older-than", "0", "--set-aside", "--yes")
    assert content not in folder_files(followed.replica).values()


def test_paimon_names_what_an_expiry_removed_and_the_replica_keeps(lakemirror, tmp_path):
    table = real_paimon.load("keyed")
    followed = follow(lakemirror, table, tmp_path)
    written = {op.key for step in table.steps for op in step.ops}
    found = remnants(lakemirror, followed.source, followed.replica, followed.steps[-1][1])
    kept = {key for place, key in found if place == "kept"}
    assert kept and kept <= written - table.files().keys()
    assert len(kept) == len(kept_files(followed.replica))


def test_only_the_replica_of_a_dropped_table_can_be_retired(lakemirror, tmp_path):
    followed = follow(lakemirror, recorded("v9_cow"), tmp_path, 6)
    roots = (followed.source.parent, followed.replica.parent)
    assert "is still a table" in lakemirror("purge", roots[1], "--retire", "--yes", code=1).stderr
    live = base_files(folder_files(followed.replica))
    shutil.rmtree(followed.source)
    assert remnants(lakemirror, *roots, "now") >= {("dropped_replica", key) for key in live}

    lakemirror("purge", roots[1], "--retire", "--yes")
    [log] = folder_files(followed.replica).items()
    assert log[0].startswith(".lakemirror/purges/") and json.loads(log[1])["retired"]
    assert lakemirror("status", "--json").json == []


def test_old_versions_in_a_versioned_bucket_remain(lakemirror, source_bucket, mirror_bucket):
    mirror_bucket.s3.put_bucket_versioning(
        Bucket=mirror_bucket.name, VersioningConfiguration={"Status": "Enabled"}
    )
    table, pair = recorded("v9_cow"), (source_bucket.url("t"), mirror_bucket.url("t"))
    for steps in (table.steps[:4], table.steps[4:11]):
        source_bucket.apply([op for step in steps for op in step.ops], "t")
        lakemirror("sync", *pair, "--scope", "table")
    commit = [op.key for op in table.steps[3].ops if op.key.endswith(".commit")][-1]
    third = commit.split("/")[-1][:17]
    assert remnants(lakemirror, *pair, third) == {
        ("old_version", key) for key in superseded(table.files(4))
    }
