"""From ministack, which the environment names, to MinIO with a profile of its own, and back."""

import os
import shlex

import pytest

import replays
from rig.bucket import Bucket
from rig.lakes import background, recorded, states
from rig.waiting import eventually
from servers import MINIO_KEYS


@pytest.fixture
def cli(lakemirror, aws):
    keys = "".join(f"{name.lower()} = {value}\n" for name, value in MINIO_KEYS.items())
    (lakemirror.home / "credentials").write_text(f"[minio]\n{keys}")
    return lakemirror.with_env({"AWS_SHARED_CREDENTIALS_FILE": str(lakemirror.home / "credentials")})


@pytest.fixture
def twin(minio, source_bucket):
    """A bucket on MinIO with the name of the one on ministack."""
    bucket = Bucket(minio.client("s3", MINIO_KEYS), source_bucket.name)
    bucket.s3.create_bucket(Bucket=bucket.name)
    return bucket


def on_minio(side, minio):
    return [f"--{side}-endpoint", minio.endpoint, f"--{side}-profile", "minio"]


@pytest.mark.parametrize("name", ["v9_services", "v6_restore", "keyed"])
def test_a_table_goes_to_minio_and_back(cli, minio, source_bucket, twin, mirror_bucket, name):
    replays.follow(cli, name, source_bucket, twin, on_minio("mirror", minio))
    back = (twin.url(), mirror_bucket.url(), *on_minio("source", minio))
    cli("sync", *back, "--scope", "table")
    cli("verify", *back, "--deep")


def test_minio_is_followed_as_a_source(cli, minio, source_bucket, twin):
    replays.follow(cli, "v8_mor", twin, source_bucket, on_minio("source", minio))


def test_a_file_of_several_parts_is_streamed_whole(cli, minio, source_bucket, twin):
    source_bucket.upload(recorded("v9_cow").files(1) | {"large.bin": os.urandom(17 << 20)}, "t")
    cli("sync", source_bucket.url(), twin.url(), "--scope", "table", *on_minio("mirror", minio))
    assert twin.get("t/large.bin") == source_bucket.get("t/large.bin")


def test_the_keys_of_the_environment_do_not_open_minio(cli, minio, source_bucket, twin):
    source_bucket.upload(recorded("v9_cow").files(1), "t")
    pair = (source_bucket.url(), twin.url(), "--mirror-endpoint", minio.endpoint)
    refused = cli("sync", *pair, code=1).stderr
    assert f"s3+{minio.endpoint}/{twin.name}/t" in refused
    assert "InvalidAccessKeyId" in refused
    assert "absent" in cli("sync", *pair, "--mirror-profile", "absent", code=1).stderr
    assert twin.keys() == []


def test_a_subscription_keeps_the_names_and_no_secret(cli, minio, source_bucket, twin):
    table = recorded("v9_cow")
    source_bucket.upload(table.files(1), "t")
    cli("subscribe", source_bucket.url(), twin.url(), *on_minio("mirror", minio))
    [stored] = cli("subscriptions", "--json").json
    assert (stored["mirror"], stored["mirror_profile"]) == (f"s3+{minio.endpoint}/{twin.name}", "minio")
    with background(cli, "watch"):
        eventually(lambda: states(cli("status", "--json", "--offline")) == {"t": "in_sync"})
    source_bucket.apply(table.steps[1].ops, "t")
    assert states(cli("status", "--json")) == {"t": "behind"}
    for file in (cli.home / ".local/state/lakemirror").glob("state.db*"):
        assert file.is_dir() or MINIO_KEYS["AWS_SECRET_ACCESS_KEY"].encode() not in file.read_bytes()


def test_the_advice_of_verify_reaches_both_servers(cli, minio, source_bucket, twin):
    source_bucket.upload(recorded("v9_cow").files(2), "t")
    pair = (source_bucket.url(), twin.url(), *on_minio("mirror", minio))
    cli("sync", *pair, "--scope", "table")
    twin.delete(max(key for key in twin.keys() if "/city=" in key))  # noqa: SIM118
    cli(*shlex.split(cli("verify", *pair, code=1).stderr.split(": lakemirror ")[1]))
    cli("verify", *pair)


def test_a_failback_writes_to_minio_with_the_sources_profile(cli, minio, source_bucket, twin):
    table, replica = recorded("v9_cow"), source_bucket
    twin.upload(table.files(1), "t")
    cli("sync", twin.url(), replica.url(), "--scope", "table", *on_minio("source", minio))
    cli("promote", replica.url(), "--yes", "--source-profile", "minio")
    replica.apply(table.steps[1].ops, "t")
    cli("failback", replica.url(), "--yes", "--source-profile", "minio")
    cli("verify", replica.url(), twin.url(), "--deep", *on_minio("mirror", minio))
    assert {key for key in table.files(2) if key.startswith("city=")} <= set(twin.keys("t"))


def test_doctor_says_which_guarantee_is_weaker_on_minio(cli, minio, source_bucket, twin):
    source_bucket.upload(recorded("v9_cow").files(1), "t")
    lines = cli("doctor", source_bucket.url(), twin.url(), *on_minio("mirror", minio), "--json").json
    [warning] = [it for it in lines if it["result"] != "ok"]
    assert (warning["check"], warning["result"]) == ("conditional delete", "warning")
    assert [it["abilities"] for it in lines if "abilities" in it] == [
        {
            "conditional_writes": "yes",
            "conditional_deletes": "no",
            "kept_times": "no",
            "ordered_listings": "yes",
        }
    ]
    assert twin.keys() == []
