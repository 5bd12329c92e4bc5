"""The function's real binary, invoked as Lambda would."""

import json
import threading
import time
from collections import Counter

import pytest
import recording

from rig import ROOT, events
from rig import function as functions
from rig.commits import SmallTable
from rig.timelines import assert_same_timeline
from rig.waiting import eventually

NO_QUEUE = {"LAKEMIRROR_QUEUE_URL": "", "LAKEMIRROR_BACKFILL_QUEUE_URL": ""}


@pytest.fixture
def function(request, aws, tmp_path, source_bucket, mirror_bucket):
    with functions.running(aws, tmp_path, getattr(request, "param", None)) as running:
        running.subscribe(source_bucket.url(), mirror_bucket.url())
        yield running


@pytest.mark.parametrize("path", ["", "env=a/c++ x", "ts=10%3A00/städte"])
def test_every_shape_of_event_mirrors_its_commit(function, source_bucket, mirror_bucket, path):
    table = SmallTable(source_bucket, path)

    def encoded_event_bridge(bucket, key):
        return events.event_bridge(bucket, table.event["Records"][0]["s3"]["object"]["key"])

    wrappings = [lambda it: it, events.sqs, events.sns, lambda it: events.sqs(events.sns_body(it))]
    for make in (events.event_bridge, encoded_event_bridge, events.notification):
        for wrap in wrappings:
            table.commit()
            assert function.invoke(wrap(make(source_bucket.name, table.last_key))).failed == []
            assert mirror_bucket.get(table.last_key) == b"{}"
    table.assert_mirrored(mirror_bucket)
    assert [key for key in function.items() if "://" in key] == [mirror_bucket.url(path)]


@pytest.mark.parametrize("name", ["v9_cow", "v6_cow"])
def test_events_alone_follow_a_real_table(function, source_bucket, mirror_bucket, name):
    recorded = recording.load(name)
    for number, step in enumerate(recorded.steps, 1):
        ops = [op for op in step.ops if op.key.startswith(".hoodie/") and "/metadata/" not in op.key]
        source_bucket.apply(ops, "t")
        kinds = ["Object Deleted" if op.data is None else "Object Created" for op in step.ops]
        keys = [f"t/{op.key}" for op in step.ops]
        function.handle(*map(events.event_bridge, [source_bucket.name] * len(keys), keys, kinds))
        assert_same_timeline(recorded.files(number), mirror_bucket, "t")
    version = recorded.files().get(".hoodie/timeline/history/_version_", b"0")
    assert function.checkpoint(mirror_bucket.url("t"))["lastArchivedManifestVersion"] == int(version)
    assert len(json.dumps(function.items()[mirror_bucket.url("t")])) < 1024, "one write unit"


def test_events_alone_follow_a_paimon_table(function, source_bucket, mirror_bucket):
    def snapshots(bucket):
        return {key: data for key, data in bucket.files("t/snapshot").items() if "snapshot-" in key}

    for step in recording.load("keyed", ROOT / "tests/fixtures/paimon").steps[:4]:
        source_bucket.apply(step.ops, "t")
        function.handle(*(events.event_bridge(source_bucket.name, f"t/{op.key}") for op in step.ops))
        assert snapshots(mirror_bucket) == snapshots(source_bucket)
    assert len(snapshots(mirror_bucket)) > 1


def test_what_is_no_commit_of_a_subscribed_table_costs_no_lease(function, source_bucket, mirror_bucket):
    instant = ".hoodie/timeline/20260301100000001_20260301100000002.commit"
    noise = ["t/p/f1-0_0-1-1_20260301100000001.parquet", "t/.hoodie/.temp/20260301100000001/MARKERS0"]
    test_event = {"Service": "Amazon S3", "Event": "s3:TestEvent"}
    assert function.invoke(test_event).failed == []
    function.handle(test_event, *(events.notification(source_bucket.name, key) for key in noise))
    assert function.proxy.take() == []

    function.handle(
        events.event_bridge(mirror_bucket.name, f"t/{instant}"),
        events.event_bridge("unsubscribed", f"t/{instant}"),
        events.event_bridge(source_bucket.name, f"t/.hoodie/metadata/{instant}"),
    )
    assert [request.operation for request in function.proxy.take()] == ["Query"]


@pytest.mark.parametrize("of_mirror", [False, True], ids=["metadata table", "mirror"])
def test_an_event_that_is_always_dropped_reads_no_subscriptions(
    function, source_bucket, mirror_bucket, of_mirror
):
    table = SmallTable(source_bucket, "t")
    key = table.last_key.replace(".hoodie/", ".hoodie/metadata/.hoodie/")
    place = (mirror_bucket.name, table.last_key) if of_mirror else (source_bucket.name, key)

    def is_free():
        """Once in five seconds they are read again anyway."""
        function.proxy.take()
        function.handle(events.event_bridge(*place))
        return function.proxy.take() == []

    eventually(is_free, timeout=20)


def test_an_unreadable_subscription_fails_only_what_no_other_takes(
    aws, function, source_bucket, mirror_bucket
):
    other = aws.bucket("other")
    broken = function.subscribe(other.url(), aws.bucket("mirror").url(), scope="everything")
    ours, theirs = SmallTable(source_bucket, "t"), SmallTable(other, "t")
    batch = events.sqs(ours.event, theirs.event, {"lakemirror": "sweep"})
    answer = function.invoke(batch)
    assert answer.failed == [it["messageId"] for it in batch["Records"][1:]]
    assert broken in answer.logs("a subscription cannot be read")[0]["problem"]
    ours.assert_mirrored(mirror_bucket)
    assert len(function.take(function.backfill)) == 1, "the readable one is still swept"


def test_deleting_a_pending_commit_or_clean_starts_no_pass(function, source_bucket):
    SmallTable(source_bucket, "t")

    def requests(name, kind="Object Deleted"):
        key = f"t/.hoodie/timeline/20260301090000001{name}"
        function.handle(events.event_bridge(source_bucket.name, key, kind))
        return function.proxy.take()

    for name in [".commit.requested", ".inflight", ".deltacommit.inflight", ".clean.requested"]:
        assert requests(name) == [], name
        assert requests(name, "Object Created"), name
    for name in ["_20260301090000002.commit", ".rollback.requested", ".savepoint.inflight"]:
        assert requests(name), name


def test_only_the_messages_of_a_failing_table_come_again(function, source_bucket, mirror_bucket):
    good, denied = SmallTable(source_bucket, "good"), SmallTable(source_bucket, "denied")
    key = "denied/.hoodie/hoodie.properties"
    function.proxy.rule = lambda it: (
        (403, "AccessDenied") if f"{source_bucket.name}/{key}" in it.path else None
    )
    batch = events.sqs(denied.event, good.event, "not json", denied.commit(), good.commit(), {"a": 1})
    answer = function.invoke(batch)

    assert answer.failed == ["0", "2", "3", "5"]
    good.assert_mirrored(mirror_bucket)
    assert mirror_bucket.keys("denied") == []
    [failure], [success] = answer.logs("failed"), answer.logs("mirrored")
    assert (failure["level"], failure["source"]) == ("ERROR", source_bucket.url("denied"))
    assert source_bucket.url(key) in failure["problem"] and "doctor" in failure["problem"]
    assert (success["source"], success["copied"]) == (source_bucket.url("good"), 7)
    assert success["span"]["requestId"]
    assert len(answer.logs("malformed")) == 2
    assert answer.metric("TablesFailed") == [1]

    direct = function.invoke(denied.event)
    assert direct.is_error and source_bucket.url(key) in direct.body["errorMessage"]
    assert function.invoke({"a": 1}).is_error
    function.proxy.rule = lambda _: None
    function.handle(denied.event)
    denied.assert_mirrored(mirror_bucket)


def test_a_table_that_hangs_holds_up_no_other(function, source_bucket, mirror_bucket):
    hanging, good = SmallTable(source_bucket, "hanging"), SmallTable(source_bucket, "good")
    over = threading.Event()

    def hang(request):
        if request.operation == "COPY" and "/hanging/" in request.path:
            over.wait()

    function.proxy.rule = hang
    try:
        function.handle(hanging.event, good.event, timeout=12)
    finally:
        over.set()
    good.assert_mirrored(mirror_bucket)
    assert "leaseOwner" in function.items()[mirror_bucket.url("hanging")], "the copy may still land"
    assert "unanswered write" in function.checkpoint(mirror_bucket.url("hanging"))["progress"]


def test_slow_down_is_waited_out(function, source_bucket, mirror_bucket):
    table, seen = SmallTable(source_bucket, "t"), set()

    def throttle_once(request):
        if request.service == "s3" and (request.operation, request.path) not in seen:
            seen.add((request.operation, request.path))
            return 503, "SlowDown"

    function.proxy.rule = throttle_once
    function.handle(table.event)
    table.assert_mirrored(mirror_bucket)


def with_slow_copies(function, table, seconds, timeout):
    """Lets no copy end until the pass has run this long. No write starts in the last quarter."""
    arrivals = []

    def hold(request):
        if request.operation != "Query":
            arrivals.append(time.monotonic())
        if request.operation == "COPY":
            time.sleep(max(0, arrivals[0] + seconds - time.monotonic()))

    function.proxy.rule = hold
    try:
        return function.invoke(events.sqs(table.event), timeout)
    finally:
        function.proxy.rule = lambda _: None


def test_a_slow_first_copy_and_a_pass_at_its_deadline_are_continued(
    function, source_bucket, mirror_bucket
):
    table = SmallTable(source_bucket, "t")
    assert with_slow_copies(function, table, 5, timeout=240).failed == []
    assert function.checkpoint(mirror_bucket.url("t"))["state"] == "backfilling"
    assert "leaseOwner" not in function.items()[mirror_bucket.url("t")]
    assert ".hoodie/hoodie.properties" not in mirror_bucket.keys("t")
    assert function.take(function.live) == [], "a first copy never queues among live commits"
    [rest] = function.take(function.backfill)
    assert rest["hops"] == 1
    function.handle(rest)
    table.assert_mirrored(mirror_bucket)

    table.commit()
    assert with_slow_copies(function, table, 10.5, timeout=14).failed == []
    assert len(function.deliver(function.live)) == 1
    table.assert_mirrored(mirror_bucket)


@pytest.mark.parametrize("function", [{"LAKEMIRROR_BACKFILL_QUEUE_URL": ""}], indirect=True)
def test_with_one_queue_a_first_copy_has_the_whole_invocation(function, source_bucket, mirror_bucket):
    table = SmallTable(source_bucket, "t")
    assert with_slow_copies(function, table, 5, timeout=240).failed == []
    table.assert_mirrored(mirror_bucket)


@pytest.mark.parametrize("function", [NO_QUEUE], indirect=True)
def test_without_a_queue_unfinished_work_fails_its_message(function, source_bucket, mirror_bucket):
    table, other = SmallTable(source_bucket, "t"), SmallTable(source_bucket, "other")
    assert with_slow_copies(function, table, 10.5, timeout=14).failed == ["0"]
    function.handle(table.event)
    table.assert_mirrored(mirror_bucket)
    assert function.invoke({"lakemirror": "sweep"}).failed == []
    other.assert_mirrored(mirror_bucket)


def test_a_busy_table_is_left_to_its_holder_or_tried_later(function, source_bucket, mirror_bucket):
    table, mirror = SmallTable(source_bucket, "t"), mirror_bucket.url("t")
    function.handle(table.event)
    function.amend(mirror, leaseOwner="another")
    function.handle(table.commit())
    assert "dirty" in function.items()[mirror]
    assert table.last_key not in mirror_bucket.files()

    name = function.checkpoint(mirror)["subscription"]
    full = {"lakemirror": "table", "subscription": name, "table": {"path": "t", "format": "hudi"}}
    full["depth"] = "full"
    assert function.handle(full | {"hops": 500}).logs("left for the next event or sweep")
    function.handle(full)
    [again] = function.take(function.backfill, wait=20)
    assert (again["depth"], again["hops"]) == ("full", 1)
    assert function.take(function.live) == []


def test_a_warm_function_sees_subscriptions_come_and_go(function, aws, source_bucket, mirror_bucket):
    function.handle(SmallTable(source_bucket, "warm").event)
    table = SmallTable(aws.bucket(), "t")
    name = function.subscribe(table.bucket.url("t"), mirror_bucket.url("new"))
    function.handle(table.event)
    table.assert_mirrored(mirror_bucket, "new")

    function.unsubscribe(name)
    eventually(lambda: not function.handle(table.commit()).logs("mirrored"), every=1)


def test_a_second_mirror_gets_what_a_stale_cache_kept_from_it(function, aws, source_bucket):
    table, second = SmallTable(source_bucket, "t"), aws.bucket()
    name = function.subscribe(source_bucket.url(), second.url())
    function.handle({"lakemirror": "sweep", "subscription": name})
    first = function.take(function.backfill)
    function.handle(*(work for work in first if work["lakemirror"] == "table"))
    table.commit()
    again = [work for work in first if work["lakemirror"] == "sweep"]
    function.handle(*(again or function.take(function.backfill, wait=20)))
    function.deliver(function.backfill)
    table.assert_mirrored(second)


def test_a_table_turned_round_gets_what_a_stale_cache_took_for_its_mirrors(function, aws):
    home, standby = aws.bucket(), aws.bucket()
    function.subscribe(home.url(), standby.url(), exclude=["t"])
    table = SmallTable(standby, "t")
    name = function.subscribe(standby.url("t"), home.url("t"))
    function.handle({"lakemirror": "sweep", "subscription": name})
    first = function.take(function.backfill)
    function.handle(*(work for work in first if work["lakemirror"] == "table"))
    table.commit()
    again = [work for work in first if work["lakemirror"] == "sweep"]
    function.handle(*(again or function.take(function.backfill, wait=20)))
    function.deliver(function.backfill)
    table.assert_mirrored(home)


def test_a_subscription_works_under_its_own_role(iam_aws, tmp_path):
    source, mirror = iam_aws.bucket(), iam_aws.bucket()

    def allow(actions, bucket):
        arn = f"arn:aws:s3:::{bucket.name}"
        return {"Effect": "Allow", "Action": actions, "Resource": [arn, f"{arn}/*"]}

    read = ["s3:ListBucket", "s3:GetObject"]
    role = iam_aws.role([allow(read, source), allow([*read, "s3:PutObject", "s3:DeleteObject"], mirror)])
    own = [
        {"Effect": "Allow", "Action": ["dynamodb:Query", "dynamodb:UpdateItem"], "Resource": "*"},
        {"Effect": "Allow", "Action": "sts:AssumeRole", "Resource": role},
    ]
    with functions.running(iam_aws, tmp_path, iam_aws.assume(iam_aws.role(own))) as function:
        roles = {"with": role, "without": None, "forbidden": iam_aws.role([])}
        tables = [SmallTable(source, path) for path in roles]
        for path, arn in roles.items():
            function.subscribe(source.url(path), mirror.url(path), role=arn)
        answer = function.invoke(events.sqs(*(table.event for table in tables)))
    assert answer.failed == ["1", "2"], answer.lines
    assert [line["kind"] for line in answer.logs("failed")] == ["Denied", "Denied"]
    tables[0].assert_mirrored(mirror)


def test_requests_for_a_commit_and_for_a_repeated_event(function, source_bucket):
    table = SmallTable(source_bucket, "t")
    function.handle(table.event)

    def requests(event):
        """Reading the subscriptions is left out: a warm function does so once in five seconds."""
        function.proxy.take()
        function.handle(event)
        made = function.proxy.take()
        own = [request for request in made if request.operation != "Query"]
        assert len(made) - len(own) <= 1
        rounds = own[-1].round_trip - own[0].round_trip + 1
        return Counter(request.operation for request in own), rounds

    lease = {"UpdateItem": 2}
    assert requests(table.commit())[0] == lease | {"LIST": 2, "GET": 5, "COPY": 3}
    assert requests(table.event)[0] == lease | {"LIST": 1, "GET": 1, "HEAD": 2}
    # A busy machine can make parallel requests look serial, never the reverse.
    function.proxy.delay = 0.25
    eventually(lambda: requests(table.commit())[1] <= 6, timeout=60)
