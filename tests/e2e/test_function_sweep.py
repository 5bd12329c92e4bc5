"""The sweep, the census and shared copies, in the function's real binary."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
import recording

from rig import events
from rig import function as functions
from rig.commits import SmallTable
from rig.timelines import timeline_files

SWEEP = {"lakemirror": "sweep"}
CENSUS = {"lakemirror": "census"}
NO_GRACE = {"LAKEMIRROR_EVENT_GRACE_SECONDS": "0"}


@pytest.fixture
def function(request, aws, tmp_path):
    with functions.running(aws, tmp_path, getattr(request, "param", None)) as running:
        yield running


def backfilled(function, source, mirror, paths):
    tables = [SmallTable(source, path) for path in paths]
    function.handle(SWEEP | {"subscription": function.subscribe(source.url(), mirror.url())})
    answers = function.deliver(function.backfill)
    assert [it.metric("MissedChanges") + it.metric("LagSeconds") for it in answers] == [[]]
    return tables


def sweep(function):
    """The passes that a scheduled sweep enqueues."""
    assert function.invoke({"source": "aws.events", "detail-type": "Scheduled Event"}).failed == []
    function.handle(*function.take(function.backfill))
    return function.take(function.backfill)


def paths(passes):
    return sorted(work["table"]["path"] for work in passes)


def test_subscribing_only_enqueues_and_walks_no_partition(function, source_bucket, mirror_bucket):
    tables = [SmallTable(source_bucket, path) for path in ("lake/a", "lake/eu/b", "lake/tmp_c", "other")]
    source_bucket.put("lake/a/day=1/hour=2/f.parquet")
    name = function.subscribe(source_bucket.url("lake"), mirror_bucket.url("lake"), exclude=["tmp_*"])
    function.handle(SWEEP | {"subscription": name})
    assert not [request for request in function.proxy.take() if "day=1" in request.path]
    assert mirror_bucket.keys() == []
    assert json.loads(
        function.aws.client("dynamodb").get_item(
            TableName=function.state_table, Key={"pk": {"S": "sweep"}, "sk": {"S": name}}
        )["Item"]["json"]["S"]
    )["started"]

    passes = function.take(function.backfill)
    assert paths(passes) == ["a", "eu/b"]
    function.handle(*passes)
    for table in tables[:2]:
        table.assert_mirrored(mirror_bucket)
    assert function.take(function.live) == []


def test_an_idle_table_costs_two_reads_and_no_write(function, source_bucket, mirror_bucket):
    backfilled(function, source_bucket, mirror_bucket, [f"t{n}" for n in range(5)])
    function.proxy.take()
    assert sweep(function) == []
    made = Counter(it.operation for it in function.proxy.take() if it.operation != "Query")
    assert made == {"LIST": 5 + 1, "HEAD": 5, "PutItem": 1, "SendMessageBatch": 1}


def test_the_sweep_wakes_what_needs_it_and_nothing_else(function, source_bucket, mirror_bucket):
    woken = ["abandoned", "behind", "changed", "resync", "vanished"]
    names = [*woken, "idle", "paused", "promoted", "running"]
    tables = dict(zip(names, backfilled(function, source_bucket, mirror_bucket, names), strict=True))
    url = mirror_bucket.url
    for name, state in [("behind", "behind"), ("promoted", "promoted"), ("running", "backfilling")]:
        function.amend(
            url(name), checkpoint=json.dumps(function.checkpoint(url(name)) | {"state": state})
        )
    function.amend(url("running"), leaseOwner="another")
    function.amend(url("abandoned"), leaseOwner="dead", leaseExpires="2020-01-01T00:00:00.000000000Z")
    function.amend(url("paused"), controls='{"paused":true}')
    function.amend(
        url("resync"), controls='{"resync":{"requested":"2026-01-01T00:00:00Z","deep":false}}'
    )
    for name in ("changed", "paused", "promoted"):
        tables[name].commit()
    for key in source_bucket.keys("vanished"):
        source_bucket.delete(f"vanished/{key}")
    SmallTable(source_bucket, "whole/new")

    passes = sweep(function)
    assert paths(passes) == [*woken, "whole/new"]
    answer = function.handle(*passes)
    tables["changed"].assert_mirrored(mirror_bucket)
    assert answer.metric("MissedChanges") == [], "its event may still come"
    assert [line["source"] for line in answer.logs("held")] == [source_bucket.url("vanished")]
    assert paths(sweep(function)) == ["vanished"]


@pytest.mark.parametrize("function", [NO_GRACE], indirect=True)
def test_a_change_counts_as_missed_unless_its_event_comes_first(function, source_bucket, mirror_bucket):
    lost, late = backfilled(function, source_bucket, mirror_bucket, ["lost", "late"])
    lost.commit()
    late.commit()
    passes = sweep(function)
    announced = function.handle(late.event)
    assert (len(announced.metric("LagSeconds")), announced.metric("MissedChanges")) == (1, [])
    assert announced.metric("ObjectsCopied") == [3]
    assert function.handle(*passes).metric("MissedChanges") == [1]
    lost.assert_mirrored(mirror_bucket)


@pytest.mark.parametrize("function", [NO_GRACE], indirect=True)
def test_a_new_subscription_is_swept_until_its_role_and_its_events_work(
    function, source_bucket, mirror_bucket
):
    table, name = (
        SmallTable(source_bucket, "t"),
        function.subscribe(source_bucket.url(), mirror_bucket.url()),
    )
    dynamodb, key = function.aws.client("dynamodb"), {"pk": {"S": "newcomer"}, "sk": {"S": name}}

    def census_after(minutes):
        assert "Item" in dynamodb.get_item(TableName=function.state_table, Key=key)
        since = datetime.now(UTC) - timedelta(minutes=minutes)
        document = json.dumps({"subscription": name, "since": since.isoformat()})
        dynamodb.put_item(TableName=function.state_table, Item=key | {"json": {"S": document}})
        function.handle(CENSUS)
        answers = function.deliver(function.backfill)
        assert answers and not any(it.metric("MissedChanges") for it in answers)
        table.assert_mirrored(mirror_bucket)

    function.proxy.rule = lambda request: (403, "AccessDenied") if request.service == "s3" else None
    function.handle(SWEEP | {"subscription": name})
    function.proxy.rule = lambda _: None
    assert function.take(function.backfill) == []
    census_after(5)
    table.commit()
    census_after(16)
    function.handle(CENSUS)
    assert function.take(function.backfill) == []


def test_the_census_removes_a_checkpoint_that_outlived_its_subscription(
    function, aws, source_bucket, mirror_bucket
):
    other = aws.bucket("other")
    backfilled(function, other, aws.bucket("mirror"), ["kept"])
    backfilled(function, source_bucket, mirror_bucket, ["orphan", "running"])
    function.amend(mirror_bucket.url("running"), leaseOwner="another")
    function.unsubscribe(function.checkpoint(mirror_bucket.url("orphan"))["subscription"])

    def tables_after_a_census():
        function.handle(CENSUS)
        return {key.rsplit("/", 1)[1] for key in function.items() if "://" in key}

    assert tables_after_a_census() == {"kept", "running"}
    function.amend(mirror_bucket.url("running"), leaseExpires="2020-01-01T00:00:00.000000000Z")
    assert tables_after_a_census() == {"kept"}


def test_a_held_table_is_counted_until_it_recovers(function, source_bucket, mirror_bucket):
    held, healthy = backfilled(function, source_bucket, mirror_bucket, ["held", "healthy"])
    key = "held/.hoodie/hoodie.properties"
    properties = source_bucket.get(key)
    source_bucket.delete(key)
    deleted = events.notification(source_bucket.name, key, "ObjectRemoved:Delete")
    assert function.handle(deleted).metric("TablesHeld") == [1]
    assert function.handle(healthy.commit()).metric("TablesHeld") == []

    function.proxy.take()
    census = function.handle(CENSUS)
    assert [census.metric(name) for name in ("Tables", "TablesHeld", "TablesFailed")] == [[2], [1], [0]]
    assert len(census.metric("SweepAgeSeconds")) == 1
    assert {request.operation for request in function.proxy.take()} == {"Query"}

    source_bucket.put(key, properties)
    function.handle(held.event)
    assert function.handle(SWEEP).metric("TablesHeld") == [0]


def test_a_folder_that_cannot_be_searched_stops_no_other(function, source_bucket, mirror_bucket):
    SmallTable(source_bucket, "open/t")
    SmallTable(source_bucket, "secret/t")
    function.proxy.rule = lambda request: (403, "AccessDenied") if "secret" in request.path else None
    name = function.subscribe(source_bucket.url(), mirror_bucket.url())
    answer = function.handle(SWEEP | {"subscription": name})
    assert answer.metric("SweepProblems") == [1]
    assert source_bucket.url("secret") in answer.logs("not searched")[0]["problem"]
    assert paths(function.take(function.backfill)) == ["open/t"]


def test_a_large_first_copy_is_shared_and_then_followed(function, source_bucket, mirror_bucket):
    recorded = recording.load("v9_cow")
    files = recorded.files(1)
    folder, name = min(key for key in files if key.startswith("city=") and "parquet" in key).split("/")
    source_bucket.upload(files | {f"{folder}/{n}{name}": b"PAR1" for n in range(520)}, "t")
    settings = {"scope": "table", "settings": {"filesPerPlan": 1000}}
    function.subscribe(source_bucket.url(), mirror_bucket.url(), **settings)

    def data(bucket):
        return [key for key in bucket.keys("t") if key.startswith("city=") and key.endswith(".parquet")]

    function.handle(events.event_bridge(source_bucket.name, "t/.hoodie/hoodie.properties"))
    work = function.take(function.backfill)
    shares = [it for it in work if it["lakemirror"] == "share"]
    assert len(shares) == 2
    copied = [sum(function.handle(share).metric("ObjectsCopied")) for share in shares]
    assert copied == [len(it["share"]["files"]) for it in shares]
    assert data(mirror_bucket) == data(source_bucket)
    assert ".hoodie/hoodie.properties" not in mirror_bucket.keys("t"), "not a table until checked"

    rest = [it for it in work if it not in shares] or function.take(function.backfill, wait=20)
    assert sum(function.handle(*rest).metric("ObjectsCopied")) < 100
    assert function.checkpoint(mirror_bucket.url("t"))["state"] == "in_sync"
    assert function.take(function.live) == []

    ops = recorded.steps[1].ops
    source_bucket.apply(ops, "t")
    function.handle(*(events.event_bridge(source_bucket.name, f"t/{op.key}") for op in ops))
    assert data(mirror_bucket) == data(source_bucket)
    assert timeline_files(mirror_bucket.files("t")) == timeline_files(recorded.files(2))
