"""The real binaries when S3 drops connections, confirms nothing, throttles or is behind a proxy."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import recording

from rig import events, proxy
from rig import function as functions
from rig.commits import SmallTable
from rig.emulator import free_port
from rig.lakes import PROPERTIES

MIB = 1 << 20


@pytest.fixture
def function(aws, tmp_path):
    with functions.running(aws, tmp_path) as running:
        yield running


@pytest.fixture
def table():
    return recording.load("v9_cow").files(1)


def data_files(files):
    return {key: data for key, data in files.items() if key.startswith("city=") and "parquet" in key}


def first_copies_meet(fates):
    """A rule that gives each key's fate to the first copy of it."""
    fates = dict(fates)

    def rule(request):
        key = request.path.split("?")[0].split("/t/", 1)[-1]
        return fates.pop(key, None) if request.operation == "COPY" else None

    return rule


def assert_goes_on_after_the_margin(function, mirror):
    """The lease ends 30 s after the write and not with the invocation, and a pass is queued for then."""
    expires = datetime.fromisoformat(function.items()[mirror]["leaseExpires"]["S"])
    assert expires <= datetime.now(UTC) + timedelta(seconds=30)
    sqs, delayed = function.aws.client("sqs"), "ApproximateNumberOfMessagesDelayed"
    counts = [
        sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=[delayed])["Attributes"][delayed]
        for queue in (function.live, function.backfill)
    ]
    assert sorted(counts) == ["0", "1"]


def test_a_data_file_whose_copy_was_not_confirmed_is_copied_again(
    function, table, source_bucket, mirror_bucket
):
    source_bucket.upload(table, "t")
    name = function.subscribe(source_bucket.url(), mirror_bucket.url(), scope="table")
    reset, unconfirmed, *_ = data_files(table)
    function.proxy.rule = first_copies_meet({reset: proxy.HANG_UP, unconfirmed: (200, "")})
    function.handle(
        {"lakemirror": "table", "subscription": name, "table": {"path": "t", "format": "hudi"}}
    )
    assert function.checkpoint(mirror_bucket.url("t"))["state"] == "in_sync"
    assert data_files(mirror_bucket.files("t")) == data_files(table)
    assert_goes_on_after_the_margin(function, mirror_bucket.url("t"))


def test_an_unanswered_commit_is_not_sent_again_and_raises_no_alarm(
    function, source_bucket, mirror_bucket
):
    table, mirror = SmallTable(source_bucket, "t"), mirror_bucket.url("t")
    function.subscribe(source_bucket.url(), mirror_bucket.url())
    function.handle(table.event)
    table.commit()
    function.proxy.rule = first_copies_meet({table.last_key.removeprefix("t/"): proxy.HANG_UP})
    assert function.handle(table.event).metric("TablesFailed") == []
    assert table.last_key not in mirror_bucket.files()
    checkpoint = function.checkpoint(mirror)
    assert checkpoint["state"] == "behind" and table.last_key in checkpoint["progress"]
    assert_goes_on_after_the_margin(function, mirror)


def test_a_large_file_is_resumed_by_the_next_invocation(function, table, source_bucket, mirror_bucket):
    key = min(data_files(table))
    table = table | {key: b"a" * 64 * MIB + b"b" * 64 * MIB + b"c"}
    source_bucket.upload(table, "t")
    function.subscribe(source_bucket.url(), mirror_bucket.url(), scope="table")

    def parts():
        paths = (it.path for it in function.proxy.take() if it.operation == "COPY")
        return {path.split("partNumber=")[1][0] for path in paths if "partNumber=" in path}

    # A first copy leaves the live queue after 5 s, with the last part still refused.
    function.proxy.rule = lambda request: (503, "SlowDown") if "partNumber=3" in request.path else None
    function.handle(events.event_bridge(source_bucket.name, f"t/{PROPERTIES}"))
    assert parts() == {"1", "2", "3"}
    [note] = mirror_bucket.files("t/.lakemirror/uploads").values()
    assert json.loads(note)["tags"].keys() == {"1", "2"}
    assert key not in mirror_bucket.keys("t")

    function.proxy.rule = lambda _: None
    function.deliver(function.backfill)
    assert parts() == {"3"}
    assert mirror_bucket.get(f"t/{key}") == table[key]
    assert function.checkpoint(mirror_bucket.url("t"))["state"] == "in_sync"
    assert mirror_bucket.keys("t/.lakemirror/uploads") == []


def test_a_table_whose_pass_broke_off_is_not_shown_in_sync(
    function, lakemirror, source_bucket, mirror_bucket
):
    function.subscribe(source_bucket.url(), mirror_bucket.url())
    function.handle(SmallTable(source_bucket, "t").event)
    function.amend(
        mirror_bucket.url("t"), leaseOwner="dead", leaseExpires="2020-01-01T00:00:00.000000000Z"
    )
    [line] = lakemirror(
        "status", "--offline", "--state", f"dynamodb://{function.state_table}", "--json"
    ).json
    assert (line["state"], line["progress"]) == ("behind", "its last pass broke off")


def test_requests_go_through_https_proxy(lakemirror):
    tunnels = []

    class Refusing(proxy.QuietHandler):
        def do_CONNECT(self):
            tunnels.append(self.path)
            self.answer(403, {})

    server = f"127.0.0.1:{free_port()}"
    with proxy.serving(Refusing) as address:
        settings = {"AWS_ENDPOINT_URL": f"https://{server}", "HTTPS_PROXY": f"http://{address}"}
        lakemirror.with_env(settings)("doctor", "s3://lake", "s3://mirror", code=1)
        assert tunnels == [], "NO_PROXY names loopback"
        cli = lakemirror.with_env(settings | {"NO_PROXY": "", "no_proxy": ""})
        cli("doctor", "s3://lake", "s3://mirror", code=1)
    assert set(tunnels) == {server}
