"""Locations as people type them, and what is refused before any write."""

import os
import shutil
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from rig.binaries import binary
from rig.lakes import PROPERTIES, Lake, background, recorded, stamps, states
from rig.tables import folder_files, without_reserved
from rig.timelines import HISTORY, timeline_files

NOBODY = 65534


@pytest.fixture
def lake(tmp_path):
    return Lake.under(tmp_path)


def test_every_spelling_of_a_folder_is_the_same_table(lakemirror, lake, tmp_path):
    table, mirror = lake.add("my städte"), lake.mirror / "my städte"
    (tmp_path / "link").symlink_to(table)
    lakemirror("sync", table, mirror)
    before = stamps(lake.mirror)
    for source, target in [
        (f"{table}/", f"{mirror}//"),
        (f"file://{quote(str(table))}", f"file:{mirror}"),
        ("lake/my städte", "./mirror/new/../my städte"),
        ("link", "link/../../mirror/my städte"),
        (table / ".hoodie", mirror),
        (f"{table}/.hoodie/timeline/", mirror / ".hoodie"),
        (table / PROPERTIES, mirror),
    ]:
        line = lakemirror("sync", source, target, "--json", cwd=tmp_path).json[0]
        assert (line["source"], line["mirror"], line["state"]) == (str(table), str(mirror), "in_sync")
    lakemirror("sync", ".", mirror, cwd=table / ".hoodie")
    lakemirror("sync", *lake.pair)
    assert stamps(lake.mirror) == before
    lake.assert_mirrored("my städte")
    assert len(lakemirror("status", "--json").json) == 1


def test_every_spelling_of_a_prefix_is_the_same_table(lakemirror, source_bucket, mirror_bucket):
    files = timeline_files(recorded("v6_cow").files(1))
    source_bucket.upload(files | {".hoodie_$folder$": b"", ".hoodie/": b"", "p/": b""}, "a b/é")
    for source in ("s3://{}/a b/é", "s3a://{}/a b/é/", "s3n://{}/a b/é/.hoodie/"):
        lakemirror("sync", source.format(source_bucket.name), mirror_bucket.url() + "/")
        assert without_reserved(mirror_bucket.files()) == files


@pytest.mark.parametrize("mirror", ["lake", "lake/copy", ".", "lake/t/.hoodie", "link", "link/new/er"])
def test_a_mirror_that_overlaps_its_source_is_refused(lakemirror, lake, tmp_path, mirror):
    lake.add("t")
    (tmp_path / "link").symlink_to("lake")
    before = stamps(tmp_path)
    for command in ("sync", "watch", "subscribe"):
        assert "overlaps" in lakemirror(command, "lake", mirror, cwd=tmp_path, code=2).stderr
    assert stamps(tmp_path) == before


def test_links_below_the_roots_never_lead_a_write_into_the_source(lakemirror, lake):
    table = lake.add("t")
    lake.add("u")
    lake.mirror.mkdir()
    (lake.mirror / "t").symlink_to(table)
    before = stamps(lake.source)
    assert "symbolic link" in lakemirror("sync", *lake.pair, "--adopt", code=1).stderr
    assert stamps(lake.source) == before

    (lake.mirror / "t").unlink()
    (lake.source / "backup").symlink_to(lake.mirror)
    assert "overlaps the mirror" in lakemirror("sync", *lake.pair, code=1).stderr
    assert not (lake.mirror / "backup").exists()
    lake.assert_mirrored("t", "u")


def test_foreign_files_are_refused_unless_adopted(lakemirror, lake):
    lake.add("t")
    foreign = lake.mirror / "t/p/f9.parquet"
    foreign.parent.mkdir(parents=True)
    foreign.write_bytes(b"PAR1")
    before = stamps(lake.mirror)
    for flags in ([], ["--dry-run"]):
        refusal = lakemirror("sync", *lake.pair, *flags, code=1).stderr
        assert str(foreign) in refusal
        assert "--adopt" in refusal
    assert stamps(lake.mirror) == before
    lakemirror("sync", *lake.pair, "--adopt")
    foreign.unlink()
    lake.assert_mirrored("t")


def test_the_mirror_of_another_source_is_refused(lakemirror, lake):
    first, second = lake.add("first"), lake.add("second")
    lakemirror("sync", first, lake.mirror)
    before = stamps(lake.mirror)
    for flags in ([], ["--adopt"], ["--state", "another.db"]):
        assert (
            f"another source, {first}" in lakemirror("sync", second, lake.mirror, *flags, code=1).stderr
        )
    assert stamps(lake.mirror) == before
    assert states(lakemirror("status", "--json")) == {"first": "in_sync"}
    assert lakemirror("status", "--json", "--state", "another.db").json == []


def test_a_forgotten_scope_harms_neither_a_replica_nor_its_status(lakemirror, lake):
    lake.add("t")
    lakemirror("sync", *lake.pair, "--scope", "table")
    before = stamps(lake.mirror)
    assert "--scope table" in lakemirror("sync", *lake.pair, code=1).stderr
    assert stamps(lake.mirror) == before
    [line] = lakemirror("status", "--json").json
    assert (line["scope"], line["state"]) == ("table", "in_sync")


@pytest.mark.parametrize(
    ("key", "old", "new"),
    [
        (HISTORY + "manifest_3", b'"fileName" : "', b'"fileName" : "../../../../'),
        (PROPERTIES, b"hoodie.timeline.path=timeline", b"hoodie.timeline.path=../../other"),
    ],
)
def test_a_name_that_escapes_the_table_is_refused(lakemirror, lake, key, old, new):
    path = lake.add("t", 7) / key
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))
    assert str(path) in lakemirror("sync", *lake.pair, code=1).stderr
    assert not lake.mirror.exists()


def test_finding_nothing_is_an_error_that_says_so(lakemirror, lake, source_bucket):
    for source, cause in [
        (lake.source, "no Hudi or Paimon table was found"),
        (source_bucket.url("empty"), "no Hudi or Paimon table was found"),
        (lake.source / "mistyped", "no such folder"),
        ("s3://no-such-bucket/lake", "NoSuchBucket"),
    ]:
        run = lakemirror("sync", source, lake.mirror, "--json", code=1)
        assert (run.stdout, cause in run.stderr, str(source) in run.stderr) == ("", True, True), run
    assert "no such folder" in lakemirror("watch", lake.source / "mistyped", lake.mirror, code=1).stderr
    assert not lake.mirror.exists()


def test_instants_without_properties_are_a_table_that_fails(lakemirror, lake):
    (lake.add("t") / ".hoodie/hoodie.properties").unlink()
    assert "hoodie.properties" in lakemirror("sync", *lake.pair, code=1).stderr


def test_a_zips_resource_forks_are_no_tables(lakemirror, lake):
    lake.add("t")
    forks = lake.source / "__MACOSX/t/.hoodie"
    forks.mkdir(parents=True)
    (forks / "._hoodie.properties").write_bytes(b"\0\5\26\7")
    assert states(lakemirror("sync", *lake.pair, "--json")) == {"t": "in_sync"}


def test_odd_names_cannot_take_over_the_terminal(lakemirror, lake):
    table = "t\x1b[2J\nerror"
    lake.add(table)
    (lake.source / os.fsdecode(b"caf\xe9")).mkdir()
    sync, status = lakemirror("sync", *lake.pair), lakemirror("status")
    for text in (sync.stdout, status.stdout):
        assert "\x1b" not in text
        assert r"t\u{1b}[2J\nerror" in text
    assert "warning: skipping" in sync.stderr
    assert states(lakemirror("status", "--json")) == {table: "in_sync"}


@pytest.mark.parametrize("closed", [PROPERTIES, HISTORY, HISTORY + "_version_", ".hoodie/timeline", "."])
def test_a_file_that_may_not_be_read_is_never_taken_for_absent(lakemirror, closed):
    with tempfile.TemporaryDirectory() as scratch:
        lake, options = Lake.under(Path(scratch)), {}
        lake.add("open")
        lake.add("t", 7)
        if os.geteuid() == 0:
            # Nothing is closed to root, and the build folder may be closed to others.
            options = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            options["executable"] = shutil.copy(binary("lakemirror"), scratch)
            os.chown(scratch, NOBODY, NOBODY)
        (lake.source / "t" / closed).chmod(0)
        with background(
            lakemirror, "sync", *lake.pair, "--state", "s.db", cwd=scratch, **options
        ) as run:
            _, errors = run.communicate(timeout=300)
        assert run.returncode == 1
        assert f"{lake.source}/t" in errors
        assert "Permission denied" in errors
        assert folder_files(lake.mirror / "t") == {}
        lake.assert_mirrored("open")
