"""Real Paimon tables through the CLI and the function, judged by real readers."""

import shutil
import tarfile

import pytest
import real_paimon
import recording

from rig import events
from rig import function as functions
from rig.tables import folder_files, without_reserved

# pypaimon cannot read their sources either: unlike Java, it takes a no-break space for a blank.
ONLY_JAVA_READS = {"typed_cast", "typed_legacy"}


def is_metadata(key):
    return "bucket-" not in key and key.split("/")[0] not in ("index", "statistics")


@pytest.mark.parametrize("name", sorted(set(real_paimon.MIRRORED) - ONLY_JAVA_READS))
def test_a_replica_reads_the_same_rows_with_the_source_gone(lakemirror, tmp_path, name):
    source, mirror, gone = tmp_path / "source", tmp_path / "mirror", tmp_path / "gone"
    for step in real_paimon.load(name).steps:
        step.apply(source)
        lakemirror("sync", source, mirror, "--scope", "table")
        source.rename(gone)
        if step.rows:
            assert real_paimon.python_rows(mirror) == step.rows, step.label
        for ref, rows in step.refs.items():
            if ref.startswith("tag:"):
                columns = rows[0].keys()
                read = real_paimon.python_rows(mirror, ref.removeprefix("tag:"))
                assert [{it: row[it] for it in columns if it in row} for row in read] == rows, ref
        gone.rename(source)


@pytest.mark.parametrize("scope", ["timeline", "table"])
def test_paimon_and_hudi_tables_share_a_prefix(lakemirror, source_bucket, mirror_bucket, scope):
    files = real_paimon.load("append").files()
    source_bucket.upload(files, "lake/db.db/orders")
    source_bucket.upload(real_paimon.load("external").files(), "lake/db.db/outside")
    source_bucket.upload(recording.load("v9_cow").files(2), "lake/trips")
    pair = (source_bucket.url("lake"), mirror_bucket.url("copy"), "--scope", scope)

    run = lakemirror("sync", *pair, code=1 if scope == "table" else 0)

    assert ("external path" in run.stdout + run.stderr) == (scope == "table")
    wanted = {key: data for key, data in files.items() if scope == "table" or is_metadata(key)}
    assert without_reserved(mirror_bucket.files("copy/db.db/orders")) == wanted
    assert ".hoodie/hoodie.properties" in mirror_bucket.keys("copy/trips")
    states = {line["source"]: line["state"] for line in lakemirror("status", "--json", code=None).json}
    assert states[source_bucket.url("lake/db.db/orders")] == "in_sync"


def test_a_table_that_changes_its_format_is_reported_once_in_the_new_one(lakemirror, tmp_path):
    source, mirror = tmp_path / "lake", tmp_path / "mirror"
    recording.load("v9_cow").replay(source / "t", 1)
    lakemirror("sync", source, mirror)
    shutil.rmtree(source / "t")
    real_paimon.load("append").replay(source / "t", 2)
    table, summary = lakemirror("sync", source, mirror, "--json").json
    assert (table["format"], table["state"], table["generation"]) == ("paimon", "in_sync", 2)
    assert summary["tables"] == 1


def test_status_sees_a_commit_that_no_pass_has(lakemirror, tmp_path):
    source, recorded = tmp_path / "source", real_paimon.load("history")
    recorded.replay(source, 2)
    lakemirror("sync", source, tmp_path / "mirror")
    [line] = lakemirror("status", "--json").json
    assert (line["state"], line["last_instant"]) == ("in_sync", "1")
    recorded.steps[2].apply(source)
    assert lakemirror("status", "--json", code=None).json[0]["state"] == "behind"
    lakemirror("sync", source, tmp_path / "mirror")
    shutil.rmtree(source / "snapshot")
    assert "lost every snapshot" in lakemirror("sync", source, tmp_path / "mirror", code=1).stderr
    assert lakemirror("status", "--json", code=1).json[0]["state"] == "held"


@pytest.mark.parametrize(("name", "path"), [("append", "wh/db.db/a+b"), ("history", "")])
def test_events_alone_keep_a_replica(aws, source_bucket, mirror_bucket, tmp_path, name, path):
    recorded = real_paimon.load(name)
    with functions.running(aws, tmp_path) as function:
        function.subscribe(source_bucket.url(), mirror_bucket.url(), scope="table")
        for number, step in enumerate(recorded.steps):
            source_bucket.apply(step.ops, path)
            kinds = [
                "ObjectRemoved:Delete" if op.data is None else "ObjectCreated:Copy" for op in step.ops
            ]
            keys = [f"{path}/{op.key}".lstrip("/") for op in step.ops]
            function.handle(*map(events.notification, [source_bucket.name] * len(keys), keys, kinds))

            files = without_reserved(mirror_bucket.files(path))
            snapshots = [key for key in source_bucket.keys(path) if "snapshot/snapshot-" in key]
            assert [key for key in files if "snapshot/snapshot-" in key] == snapshots, step.label
            replica = tmp_path / f"step-{number}"
            for key, data in files.items():
                recording.Op(key, data).apply(replica)
            if step.rows:
                assert real_paimon.python_rows(replica) == step.rows, step.label


def test_every_table_of_the_corpus_is_mirrored(lakemirror, corpus, tmp_path):
    archives = sorted((corpus / "paimon" / "tables").glob("*.tar.gz"))
    assert archives
    for archive in archives:
        source, mirror = tmp_path / "source" / archive.name, tmp_path / "mirror" / archive.name
        with tarfile.open(archive) as packed:
            packed.extractall(source, filter="data")
        lakemirror("sync", source, mirror, "--scope", "table")
        theirs, ours = folder_files(source), without_reserved(folder_files(mirror))
        # A mirror writes the hints that a first commit calls for, as no event tells of them.
        for hint in [it for it in ours.keys() - theirs.keys() if it.endswith("/EARLIEST")]:
            assert hint.replace("EARLIEST", f"snapshot-{ours.pop(hint).decode()}") in ours
        assert ours.items() <= theirs.items()
        # Two commits of this table were rolled back, and each left a data file and its manifests.
        left = [key.split("/")[1] for key in theirs.keys() - ours.keys()]
        assert left == (["app"] * 8 if "2.1.0" in archive.name else [])


def test_timeline_and_report_show_what_the_source_has_expired(lakemirror, tmp_path):
    source, mirror = tmp_path / "source", tmp_path / "mirror"
    for step in real_paimon.load("append").steps:
        step.apply(source)
        lakemirror("sync", source, mirror)
    partition = "city=a%2Fb 50%25"

    lines = lakemirror("timeline", mirror, "--partition", partition, "--json").json

    effects = [(line["label"], line["effects"][partition]) for line in lines if line["archived"]]
    assert effects == [("snapshot 1", "written"), ("snapshot 3", "replaced"), ("snapshot 7", "dropped")]
    lakemirror("report", mirror, "--out", tmp_path / "report.html")
    assert "Paimon, append table" in (tmp_path / "report.html").read_text()


def test_verify_names_a_lost_file_and_resync_repairs_it(lakemirror, tmp_path):
    source, mirror = tmp_path / "source", tmp_path / "mirror"
    real_paimon.load("keyed").replay(source)
    lakemirror("sync", source, mirror, "--scope", "table")
    lakemirror("verify", source, mirror, "--deep")
    lost = next(mirror.glob("index/*"))
    lost.unlink()

    for sides in ([source, mirror], [mirror]):
        lines = lakemirror("verify", *sides, "--json", code=1).json
        found = [(it["key"], it["verdict"]) for it in lines if it["type"] == "finding"]
        assert found == [(f"index/{lost.name}", "mirror_damage")]
    lakemirror("resync", mirror)
    lakemirror("verify", source, mirror, "--deep")


def test_a_promoted_replica_takes_writes_and_fails_back(lakemirror, tmp_path):
    source, replica = tmp_path / "source/db.db/t", tmp_path / "replica/db.db/t"
    recorded = real_paimon.load("history")
    recorded.replay(source, 4)
    lakemirror("sync", source, replica, "--scope", "table")
    recorded.steps[4].apply(source)
    [stranded_file] = [op for op in recorded.steps[4].ops if op.key.endswith(".parquet")]
    source.rename(tmp_path / "gone")

    promoted = lakemirror("promote", replica, "--yes", "--json").json[0]
    assert (promoted["result"], promoted["last_commit"]["id"]) == ("promoted", "snapshot 2")
    assert f"'warehouse' = '{tmp_path}/replica'" in promoted["catalog_statements"][-1]
    new_row = {"id": 9, "name": "ivy", "city": "kyiv"}
    real_paimon.python_append(replica, [new_row])
    (tmp_path / "gone").rename(source)
    lakemirror("sync", source, replica, "--scope", "table")
    rows = [*recorded.steps[3].rows, new_row]
    assert real_paimon.python_rows(replica) == rows

    failback = lakemirror("failback", replica, "--yes", "--json").json[0]
    assert [commit["id"] for commit in failback["stranded"]] == ["snapshot 3"]
    assert real_paimon.python_rows(source) == rows
    assert stranded_file.data in folder_files(source / ".lakemirror").values()
    lakemirror("verify", replica, source, "--deep")
