"""`lakemirror doctor --canary`, on the deployed stack."""

import pytest

from rig.commits import SmallTable


@pytest.fixture
def lake(stack):
    """A source with a table of somebody's, and its replica."""
    source, mirror = stack.aws.bucket("source"), stack.aws.bucket("mirror")
    SmallTable(source, "theirs")
    buckets = {"SourceBucket": source.name, "MirrorBucket": mirror.name}
    subscription = stack.subscribe(**buckets, Scope="table", Exclude="excluded").wait()
    stack.wait_until_idle()
    return source, mirror, subscription


@pytest.fixture
def cli(stack, lakemirror):
    return lakemirror.with_env(stack.aws.env | {"LAKEMIRROR_STATE": stack.output("State")})


def test_it_times_each_arrival_and_leaves_nothing(stack, cli, lake):
    source, mirror, subscription = lake
    before = source.files(), mirror.files(), cli("status", mirror.url(), "--offline", "--json").json

    lines = cli("doctor", "--canary", source.url("scratch/canary"), "--json", stdin="yes\n").json
    arrivals = ["new table arrives", *["commit arrives"] * 3, "archival arrives"]
    checks = [*arrivals, "verify the canary", "by events alone", "remove the canary"]
    assert [(line["check"], line["result"]) for line in lines] == [(it, "ok") for it in checks]
    assert [line["check"] for line in lines if "seconds" in line] == arrivals

    stack.wait_until_idle()
    assert (source.files(), mirror.files()) == before[:2]
    tables = cli("status", mirror.url(), "--offline", "--json").json
    assert [line["mirror"] for line in tables] == [line["mirror"] for line in before[2]]
    for alarming in ("TablesHeld", "TablesFailed", "MissedChanges"):
        assert not any(stack.metric(alarming, subscription)), alarming


def test_it_writes_nowhere_unasked_and_fails_without_events(cli, lake):
    source, mirror, _ = lake
    source.put("notes/todo.txt", b"mine")
    mirror.put("taken/file", b"mine")
    before = source.files(), mirror.files()
    for prefix, cause in [
        ("", "whole source"),
        ("notes", "it is not empty"),
        ("taken", "it is not empty"),
        ("theirs/day=1", "it lies in the table"),
        ("excluded", "no subscription mirrors it"),
    ]:
        assert cause in cli("doctor", "--canary", source.url(prefix), "--yes", code=1).stderr, prefix
    assert "not confirmed" in cli("doctor", "--canary", source.url("canary"), code=1).stderr

    source.s3.put_bucket_notification_configuration(Bucket=source.name, NotificationConfiguration={})
    run = cli("doctor", "--canary", source.url("canary"), "--yes", "--wait", "1s", "--json", code=1)
    results = [(line["check"], line["result"]) for line in run.json]
    assert results == [("new table arrives", "failed"), ("remove the canary", "ok")]
    assert (source.files(), mirror.files()) == before
