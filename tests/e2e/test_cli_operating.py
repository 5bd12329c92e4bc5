"""`status`, `watch` and the commands that steer tables."""

import json
import os
import shlex
import shutil
import signal
import threading
import time

import pytest

from rig import proxy
from rig.lakes import PROPERTIES, Lake, assert_timeline, background, by_table, recorded, stamps, states
from rig.tables import folder_files
from rig.timelines import timeline_files
from rig.waiting import eventually


@pytest.fixture
def lake(tmp_path):
    return Lake.under(tmp_path)


def run_next_command(lakemirror, line):
    lakemirror(*shlex.split(line["next_command"])[1:])


def newest_commit(table):
    return max(table.glob(".hoodie/timeline/*_*.commit"))


def messages(aws, queue):
    sqs = aws.client("sqs")
    received = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10, VisibilityTimeout=900)
    return [json.loads(message["Body"]) for message in received.get("Messages", [])]


def test_status_tells_an_idle_table_from_one_that_is_behind(lakemirror, lake):
    lake.add("idle")
    moving = lake.add("it's moving")
    lakemirror("sync", *lake.pair)
    first, known = newest_commit(moving), set(moving.rglob("*"))
    lake.advance("it's moving")
    an_hour_ago = time.time() - 3600
    for path in set(moving.rglob("*")) - known:
        os.utime(path, (an_hour_ago, an_hour_ago))

    before = stamps(lake.mirror)
    idle, behind = lakemirror("status", "--json").json
    assert (idle["state"], idle["lag_seconds"], idle["checked"]) == ("in_sync", 0, True)
    assert (behind["state"], behind["last_instant"]) == ("behind", first.name.split("_")[0])
    assert 3599 <= behind["lag_seconds"] <= time.time() - an_hour_ago + 1
    assert idle["last_contact"]
    assert "2 tables: 1 in sync, 1 behind" in lakemirror("status").stdout
    offline = lakemirror("status", "--json", "--offline").json
    assert [(line["state"], line["checked"]) for line in offline] == [("in_sync", False)] * 2
    assert stamps(lake.mirror) == before

    run_next_command(lakemirror, behind)
    assert set(states(lakemirror("status", "--json")).values()) == {"in_sync"}


def test_status_is_cheap_and_survives_a_closed_source(lakemirror, aws, lake, source_bucket):
    for table in "abc":
        source_bucket.upload(timeline_files(recorded("v9_cow").files(7)), table)
    lakemirror("sync", source_bucket.url(), lake.mirror)
    with proxy.running(aws.endpoint) as watched:
        cli = lakemirror.with_env({"AWS_ENDPOINT_URL": watched.endpoint})
        cli("status", "--offline")
        assert watched.take() == []
        cli("status")
        assert 3 <= len(watched.take()) <= 3 * 3
        watched.rule = lambda _: (403, "AccessDenied")
        run = cli("status", "--json")
    assert [(line["state"], line["checked"]) for line in run.json] == [("in_sync", False)] * 3
    assert "3 tables could not be asked" in run.stderr


def test_tables_are_named_as_people_would(lakemirror, lake):
    for table in ("sales/eu", "sales/us", "sales2/eu2"):
        lake.add(table)
    lakemirror("sync", *lake.pair)
    for words, expected in [
        (lake.pair, ["sales/eu", "sales/us", "sales2/eu2"]),
        ([lake.source / "sales"], ["sales/eu", "sales/us"]),
        ([lake.mirror / "sales/us"], ["sales/us"]),
        ([lake.source / "sales/eu/.hoodie", lake.mirror], ["sales/eu"]),
        (["sales/eu"], ["sales/eu"]),
        (["us"], ["sales/us"]),
    ]:
        assert list(states(lakemirror("status", *words, "--json"))) == expected
    assert "names no mirrored table" in lakemirror("pause", "elsewhere", code=1).stderr
    assert "--all" in lakemirror("pause", code=2).stderr


def test_a_paused_table_stands_still_until_it_is_resumed(lakemirror, lake):
    lake.add("t")
    lake.add("u")
    lakemirror("sync", *lake.pair)
    lakemirror("pause", lake.source / "t")
    before = stamps(lake.mirror / "t")
    lake.advance("t")
    lake.advance("u")
    for flags in (["--dry-run"], []):
        assert states(lakemirror("sync", *lake.pair, *flags, "--json"))["t"] == "paused"
    assert stamps(lake.mirror / "t") == before
    lake.assert_mirrored("u")
    paused = by_table(lakemirror("status", "--json"))["t"]
    assert (paused["state"], paused["checked"]) == ("paused", True)
    run_next_command(lakemirror, paused)
    lakemirror("sync", *lake.pair)
    lake.assert_mirrored("t")


@pytest.mark.parametrize("state_is_lost", [False, True])
def test_resync_ends_a_hold_and_keeps_what_was_lost(lakemirror, lake, state_is_lost):
    lost = newest_commit(lake.add("t", 2))
    lakemirror("sync", *lake.pair)
    content = lost.read_bytes()
    lost.unlink()
    assert states(lakemirror("status", "--json", code=1)) == {"t": "held"}
    assert lost.name.split("_")[0] in lakemirror("sync", *lake.pair, code=1).stderr
    text = lakemirror("status", "--offline", code=1).stdout
    assert "cause:" in text
    assert f"lakemirror resync {lake.mirror}/t" in text

    [held] = lakemirror("status", "--json", code=1).json
    if state_is_lost:
        shutil.rmtree(lakemirror.home / ".local")
    run_next_command(lakemirror, held)
    lake.assert_mirrored("t")
    assert content in folder_files(lake.mirror / "t/.lakemirror/aside").values()
    [line] = lakemirror("status", "--json").json
    assert (line["state"], line["resync_pending"]) == ("in_sync", False)


def test_a_deep_resync_finds_changed_bytes_of_the_same_size(lakemirror, lake):
    lake.add("t", 2)
    lakemirror("sync", *lake.pair)
    damaged = newest_commit(lake.mirror / "t")
    times = damaged.stat()
    damaged.write_bytes(bytes(times.st_size))
    os.utime(damaged, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "nothing written" in lakemirror("resync", "--all").stdout
    lakemirror("resync", *lake.pair, "--deep")
    lake.assert_mirrored("t")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_watch_follows_commits_and_new_tables_until_a_signal(lakemirror, lake, stop):
    def has_states(expected):
        assert states(lakemirror("status", "--json", "--offline", code=None)) == expected

    lake.add("old", 1, "v6_cow")
    with background(lakemirror, "watch", *lake.pair, "--every", "50ms", "--json") as watch:
        eventually(lambda: lake.assert_mirrored("old"))
        lake.add("db/new")
        for _ in range(6):
            lake.advance("old")
            lake.advance("db/new")
        eventually(lambda: lake.assert_mirrored("old", "db/new"))
        eventually(lambda: has_states({"db/new": "in_sync", "old": "in_sync"}))

        (lake.source / "old").rename(lake.source.with_name("away"))
        eventually(lambda: has_states({"db/new": "in_sync", "old": "held"}))
        lake.source.with_name("away").rename(lake.source / "old")
        lake.advance("old")
        eventually(lambda: lake.assert_mirrored("old"))
        watch.send_signal(stop)
        printed, _ = watch.communicate(timeout=120)
    assert watch.returncode == 0
    assert {json.loads(line)["table"] for line in printed.splitlines()} == {"old", "db/new"}
    assert [line["lease"] for line in lakemirror("status", "--json").json] == [None, None]


def test_watch_follows_stored_subscriptions(lakemirror, lake):
    assert "no subscription" in lakemirror("watch", code=2).stderr
    lakemirror("subscribe", *lake.pair, "--exclude", "tmp")
    with background(lakemirror, "watch", "--every", "50ms"):
        lake.add("tmp")
        lake.add("t")
        eventually(lambda: lake.assert_mirrored("t"))
    assert not (lake.mirror / "tmp").exists()
    lakemirror("unsubscribe", lake.source)
    assert lakemirror("status", "--json").json == []
    lake.assert_mirrored("t")


def test_unsubscribe_forgets_the_tables_of_a_sync(lakemirror, lake):
    for table in ("db/t", "db/u", "db/subscribed", "other"):
        lake.add(table)
    lakemirror("sync", *lake.pair)
    lakemirror("sync", lake.source / "db/t", lake.mirror / "db/t")
    lakemirror("subscribe", lake.source / "db/subscribed", lake.mirror / "db/subscribed")
    lakemirror("unsubscribe", lake.source / "db", lake.mirror / "db")
    assert set(states(lakemirror("status", "--json"))) == {"subscribed", "other"}
    lakemirror("unsubscribe", lake.source / "db", lake.mirror / "db", code=1)
    lake.assert_mirrored("db/t", "db/u")


class Stall:
    """Holds every copy into the mirror until `release` is set."""

    def __init__(self):
        self.reached, self.release = threading.Event(), threading.Event()

    def __call__(self, request):
        if request.operation == "COPY":
            self.reached.set()
            self.release.wait(300)
            return 503, "SlowDown"
        return None


@pytest.fixture
def stalled(lakemirror, aws, source_bucket, mirror_bucket):
    """A CLI whose copies hang, the stall, and a table's source and mirror."""
    source_bucket.upload(recorded("v9_cow").files(1), "t")
    with proxy.running(aws.endpoint) as slow:
        slow.rule = stall = Stall()
        cli = lakemirror.with_env({"AWS_ENDPOINT_URL": slow.endpoint})
        yield cli, stall, (source_bucket.url("t"), mirror_bucket.url("t"))
        stall.release.set()


def test_a_killed_run_on_sqlite_needs_no_unlock(lakemirror, stalled, mirror_bucket):
    slow, stall, pair = stalled
    with background(slow, "sync", *pair) as run:
        assert stall.reached.wait(120)
        run.send_signal(signal.SIGSTOP)
        [line] = lakemirror("status", pair[0], "--json").json
        assert line["state"] == "backfilling"
        assert f"process {run.pid} " in line["lease"]["owner"]
        assert f"process {run.pid} " in lakemirror("sync", *pair, "--wait", "200ms", code=1).stderr
        assert "still runs" in lakemirror("unlock", *pair, code=1).stderr
    lakemirror("sync", *pair, "--wait", "0")
    assert_timeline(recorded("v9_cow").files(1), mirror_bucket.files("t"))


@pytest.mark.parametrize(("scope", "expires"), [("timeline", True), ("table", False)])
def test_a_killed_run_on_dynamodb_is_unlocked(
    lakemirror, stalled, state_table, mirror_bucket, scope, expires
):
    slow, stall, pair = stalled
    state = ("--state", f"dynamodb://{state_table}")
    sync = ("sync", *pair, "--scope", scope, *state)
    with background(slow, *sync):
        assert stall.reached.wait(120)
    [line] = lakemirror("status", *state, "--json").json
    assert (line["lease"]["expires"] is not None) == expires
    assert ("lakemirror unlock" in lakemirror(*sync, "--wait", "0", code=1).stderr) != expires
    assert lakemirror("unlock", pair[1], *state, "--json").json[0]["unlocked"]
    lakemirror(*sync, "--wait", "0")
    assert PROPERTIES in mirror_bucket.keys("t")


def test_a_signal_releases_a_lease_that_would_never_expire(
    lakemirror, stalled, state_table, mirror_bucket
):
    slow, stall, pair = stalled
    state = ("--state", f"dynamodb://{state_table}")
    with background(slow, "sync", *pair, "--scope", "table", *state) as run:
        assert stall.reached.wait(120)
        run.terminate()
        assert any("Stopping" in line for line in run.stderr)
        stall.release.set()
        assert run.wait(120) == 1
    assert PROPERTIES not in mirror_bucket.keys("t")
    assert lakemirror("status", *state, "--json").json[0]["lease"] is None


def test_subscriptions_are_stored_listed_and_removed(lakemirror, aws, state_table):
    queue = aws.queue()
    cli = lakemirror.with_env({"LAKEMIRROR_STATE": f"dynamodb://{state_table}"})
    role = "arn:aws:iam::000000000000:role/a"
    cli("subscribe", "s3://lake/a", "s3://dr/a", "--role", role)
    assert messages(aws, queue) == []
    flags = ("--scope", "table", "--exclude", "tmp", "--clean-batch-partitions", "2", "--json")
    [changed] = cli("subscribe", "s3a://lake/a/", "s3://dr/a", *flags, "--queue-url", queue).json
    [other] = cli.with_env({"LAKEMIRROR_QUEUE_URL": queue})(
        "subscribe", "s3://lake/b", "s3://dr/b", "--json"
    ).json
    assert messages(aws, queue) == [
        {"lakemirror": "sweep", "subscription": it["id"]} for it in (changed, other)
    ]
    first, _ = cli("subscriptions", "--json").json
    assert (first["scope"], first["exclude"], first["clean_batch_partitions"]) == ("table", ["tmp"], 2)
    assert first["role"] == role
    assert "--exclude tmp" in cli("subscriptions").stdout

    assert "feed" in cli("subscribe", "s3://dr/a", "s3://lake/a", code=1).stderr
    assert "folder" in cli("subscribe", "lake", "s3://dr/c", code=2).stderr
    cli("unsubscribe", "s3://lake/a", "s3://dr/b", code=1)
    cli("unsubscribe", "s3://lake/a", "s3://dr/a")
    assert [it["id"] for it in cli("subscriptions", "--json").json] == [other["id"]]
    cli("unsubscribe", other["id"])
    assert aws.client("dynamodb").scan(TableName=state_table)["Items"] == []


def test_resume_and_resync_wake_the_function(lakemirror, aws, source_bucket, mirror_bucket, state_table):
    source_bucket.upload(timeline_files(recorded("v9_cow").files(1)), "t")
    pair, queue = (source_bucket.url(), mirror_bucket.url()), aws.queue()
    cli = lakemirror.with_env({"LAKEMIRROR_STATE": f"dynamodb://{state_table}"})
    [subscription] = cli("subscribe", *pair, "--json").json
    cli("sync", *pair)
    cli("pause", "--all")
    for command in ("resume", "resync"):
        cli(command, source_bucket.url("t"), "--queue-url", queue)
        [message] = messages(aws, queue)
        assert (message["subscription"], message["table"]["path"]) == (subscription["id"], "t")
    assert cli("status", "--json").json[0]["resync_pending"]
    cli("sync", *pair)
    assert not cli("status", "--json").json[0]["resync_pending"]


def test_status_resync_and_watch_act_under_the_role_of_a_subscription(lakemirror, iam_aws):
    source, mirror = iam_aws.bucket(), iam_aws.bucket()
    source.upload(timeline_files(recorded("v9_cow").files(1)), "t")
    role = iam_aws.role([{"Effect": "Allow", "Action": "s3:*", "Resource": "*"}])
    lakemirror("subscribe", source.url(), mirror.url(), "--role", role)

    def allowed_to(action):
        statement = {"Effect": "Allow", "Action": action, "Resource": "*"}
        return lakemirror.with_env(iam_aws.assume(iam_aws.role([statement])))

    operator = allowed_to("sts:AssumeRole")
    with background(operator, "watch") as watch:
        assert "in_sync" in watch.stdout.readline()
    assert operator("status", "--json").json[0]["checked"]
    assert states(operator("resync", "--all", "--json")) == {"t": "in_sync"}

    run = allowed_to("s3:*")("status", "--json")
    assert run.json[0]["checked"]
    assert "Using your own credentials" in run.stderr
