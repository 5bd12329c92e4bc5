"""Google Cloud Storage as a source, on fake-gcs-server."""

import pytest

import replays
from rig.lakes import by_table, recorded


@pytest.fixture
def cli(lakemirror, gcs):
    return lakemirror.with_env(gcs.env)


@pytest.mark.parametrize("name", ["v6_mor", "v9_services", "upgrade_v6_v9", "history"])
def test_a_recording_is_followed_to_s3(cli, gcs, mirror_bucket, name):
    replays.follow(cli, name, gcs.bucket(), mirror_bucket)


def test_folder_markers_odd_names_and_many_pages_are_read(cli, gcs, tmp_path):
    source, files = gcs.bucket(), recorded("v9_cow").files(2)
    markers = {f"{key.rpartition('/')[0]}/": b"" for key in files if "/" in key}
    notes = {f"notes/{n} + é%3A?": b"x" for n in range(1100)}
    source.upload(files | markers | notes, "a lake/t")
    pair = (source.url("a lake"), tmp_path)
    cli("sync", *pair, "--scope", "table")
    assert len(list((tmp_path / "t/notes").iterdir())) == len(notes)
    cli("verify", *pair)
    assert by_table(cli("sync", *pair, "--scope", "table", "--json"))["t"]["copied"] == 0
    assert {it["result"] for it in cli("doctor", *pair, "--json").json} == {"ok"}
    assert cli("timeline", source.url(), "--json").json


def test_a_missing_bucket_is_no_empty_one(cli, tmp_path):
    assert "bucket does not exist" in cli("sync", "gs://absent/t", tmp_path, code=1).stderr
