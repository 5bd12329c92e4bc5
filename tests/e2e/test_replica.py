"""hudi-rs reads the source's rows from a replica whose source is gone."""

import os
import shutil

import pytest
import recording

from rig.readers import as_recorded, read
from rig.tables import corpus_tables, unzip_table

# hudi-rs cannot read these steps, counted from 1, from the source either.
UNREADABLE = {"v6_mor": {13}, "upgrade_v6_v8": {8, 9}, "upgrade_v6_v9": {9, 10}}


@pytest.mark.parametrize("name", recording.names())
def test_a_replica_reads_right_after_every_step(lakemirror, tmp_path, name):
    source, away, replica = tmp_path / "source", tmp_path / "away", tmp_path / "replica"
    steps = recording.load(name).steps
    for number, step in enumerate(steps, 1):
        step.apply(source)
        lakemirror("sync", source, replica, "--scope", "table")
        if step.rows is not None and number not in UNREADABLE.get(name, ()):
            source.rename(away)
            assert as_recorded(read(replica)) == step.rows, step.label
            away.rename(source)

    lakemirror("sync", source, tmp_path / "first-copy", "--scope", "table")
    shutil.rmtree(source)
    assert as_recorded(read(tmp_path / "first-copy")) == steps[-1].rows


@pytest.mark.parametrize("archive", corpus_tables(), ids=lambda archive: archive.stem)
def test_a_corpus_table_reads_the_same_from_its_replica(lakemirror, tmp_path, archive):
    source = unzip_table(archive, tmp_path / "unzipped")
    rows = read(source)
    assert rows or "empty" in archive.stem
    lakemirror("sync", source, tmp_path / "replica", "--scope", "table")
    shutil.rmtree(tmp_path / "unzipped")
    assert read(tmp_path / "replica") == rows
    assert (tmp_path / "replica/.hoodie/timeline").is_dir() == ("_v6_" not in archive.stem)


@pytest.mark.parametrize(("name", "warns"), [("v9_services", False), ("v6_slices", True)])
def test_a_replica_in_a_bucket_reads_right(
    lakemirror, aws, source_bucket, mirror_bucket, monkeypatch, name, warns
):
    recorded = recording.load(name)
    for step in recorded.steps:
        source_bucket.apply(step.ops, "t")
    run = lakemirror("sync", source_bucket.url(), mirror_bucket.url(), "--scope", "table", "--json")
    assert any("Hudi 1.x" in warning["cause"] for warning in run.json[0]["warnings"]) == warns

    for key in source_bucket.keys():  # noqa: SIM118
        source_bucket.delete(key)
    # hudi-rs prefers the environment to its options.
    for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
        monkeypatch.delenv(variable)
    for variable, value in (aws.env | {"AWS_ALLOW_HTTP": "true"}).items():
        monkeypatch.setenv(variable, value)
    assert as_recorded(read(mirror_bucket.url("t"))) == recorded.steps[-1].rows
