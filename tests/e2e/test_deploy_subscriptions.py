"""infra/subscription.yaml on a running stack."""

import json
from typing import Any

import pytest
import recording

from rig.bucket import Bucket
from rig.deployment import Deployment, Stack, notify_queue
from rig.timelines import assert_same_timeline, timeline_files
from rig.waiting import eventually

PROPERTIES = ".hoodie/hoodie.properties"


@pytest.fixture(scope="module")
def one_commit() -> dict[str, bytes]:
    return timeline_files(recording.load("v9_cow").files(1))


@pytest.fixture(scope="module")
def second_commit(one_commit: dict[str, bytes]) -> dict[str, bytes]:
    both = timeline_files(recording.load("v9_cow").files(2))
    return {key: data for key, data in both.items() if one_commit.get(key) != data}


def notifications(bucket: Bucket) -> dict[str, Any]:
    answer = bucket.s3.get_bucket_notification_configuration(Bucket=bucket.name)
    return {name: value for name, value in answer.items() if name != "ResponseMetadata"}


def test_two_subscriptions_from_backfill_to_deletion(
    stack: Deployment, one_commit: dict[str, bytes], second_commit: dict[str, bytes]
) -> None:
    aws, two_commits = stack.aws, one_commit | second_commit
    sales, logs, mirror = aws.bucket("sales"), aws.bucket("logs"), aws.bucket("mirror")
    tables = [f"db{n % 5}/t{n}" for n in range(100)]
    for table in tables:
        sales.upload(one_commit, table)
        logs.upload(one_commit, table)
    billing = aws.queue()
    notify_queue(aws, sales, billing)
    own_notification = notifications(sales)

    # Subscribing backfills the 200 tables.
    of_sales = stack.subscribe(
        SourceBucket=sales.name, MirrorBucket=mirror.name, MirrorPrefix="sales"
    ).wait()
    of_logs = stack.subscribe(
        SourceBucket=logs.name, MirrorBucket=mirror.name, MirrorPrefix="logs"
    ).wait()
    assert notifications(sales) == own_notification | {"EventBridgeConfiguration": {}}
    stack.wait_until_idle()
    for table in tables:
        assert_same_timeline(one_commit, mirror, f"sales/{table}")
        assert_same_timeline(one_commit, mirror, f"logs/{table}")

    # New commits arrive by their events.
    sales.upload(second_commit, "db0/t0")
    logs.upload(second_commit, "db0/t0")
    eventually(lambda: assert_same_timeline(two_commits, mirror, "sales/db0/t0"))
    eventually(lambda: assert_same_timeline(two_commits, mirror, "logs/db0/t0"))
    eventually(lambda: bool(stack.metric("LagSeconds", of_sales)))

    # The sweep finds a commit and a table whose events were dropped.
    stack.wait_until_idle()
    for rule in stack.event_rules():
        aws.client("events").disable_rule(Name=rule["Name"])
    try:
        logs.upload(second_commit, "db1/t1")
        logs.upload(one_commit, "new/table")
        stack.wait_until_idle()
        assert_same_timeline(one_commit, mirror, "logs/db1/t1")
        stack.run_schedule("Sweep")
        stack.wait_until_idle()
    finally:
        for rule in stack.event_rules():
            aws.client("events").enable_rule(Name=rule["Name"])
    assert_same_timeline(two_commits, mirror, "logs/db1/t1")
    assert_same_timeline(one_commit, mirror, "logs/new/table")
    eventually(lambda: sum(stack.metric("MissedChanges", of_logs)) >= 1)
    assert sum(stack.metric("MissedChanges", of_sales)) == 0

    # One poisoned table raises its metric, and the others go on.
    poison = one_commit[PROPERTIES].replace(b"hoodie.table.version=9", b"hoodie.table.version=99")
    sales.put(f"db2/t2/{PROPERTIES}", poison)
    sales.upload(second_commit, "db3/t3")
    eventually(lambda: assert_same_timeline(two_commits, mirror, "sales/db3/t3"))
    eventually(lambda: 1 in stack.metric("TablesFailed", of_sales))
    stack.run_schedule("Census")
    eventually(lambda: stack.metric("Tables", of_logs)[-1:] == [101])
    assert max(stack.metric("TablesFailed", of_sales)) == 1
    assert max(stack.metric("TablesFailed", of_logs) + stack.metric("TablesHeld", of_sales)) == 0
    assert_same_timeline(one_commit, mirror, "sales/db2/t2")
    assert_alarms_watch_logged_metrics(stack)

    # Deleting one subscription removes just that.
    others = stack.subscriptions().keys() - {of_sales.output("SubscriptionId")}
    of_sales.delete()
    assert stack.subscriptions().keys() == others
    # The poisoned table's message would come back only after minutes.
    aws.client("sqs").purge_queue(QueueUrl=stack.output("QueueUrl"))
    assert notifications(sales) == own_notification | {"EventBridgeConfiguration": {}}
    billed = stack.waiting(billing)
    sales.upload(second_commit, "db4/t4")
    logs.upload(second_commit, "db4/t4")
    eventually(lambda: assert_same_timeline(two_commits, mirror, "logs/db4/t4"))
    eventually(lambda: stack.waiting(billing) == billed + 1)
    stack.wait_until_idle()
    assert_same_timeline(one_commit, mirror, "sales/db4/t4")
    items = aws.client("dynamodb").get_paginator("scan").paginate(TableName=stack.output("StateTable"))
    assert not [key for key in items.search("Items[].sk.S") if key.startswith(mirror.url("sales"))]


def assert_alarms_watch_logged_metrics(stack: Deployment) -> None:
    """The emulator makes no metrics of log lines, so this matches them as CloudWatch would."""
    logged = {
        (directive["Namespace"], metric["Name"], *((name, line[name]) for name in dimensions))
        for line in stack.logs()
        for directive in line.get("_aws", {}).get("CloudWatchMetrics", [])
        for metric in directive["Metrics"]
        for dimensions in directive["Dimensions"]
    }
    names = list(stack.resources("AWS::CloudWatch::Alarm").values())
    watched = {
        (
            alarm["Namespace"],
            alarm["MetricName"],
            *((it["Name"], it["Value"]) for it in alarm["Dimensions"]),
        )
        for alarm in stack.aws.client("cloudwatch").describe_alarms(AlarmNames=names)["MetricAlarms"]
        if not alarm["Namespace"].startswith("AWS/")
    }
    assert len(watched) == 9
    assert watched <= logged


def test_an_update_changes_the_filter_and_a_new_mirror_replaces_the_old(
    stack: Deployment, one_commit: dict[str, bytes]
) -> None:
    source, mirror = stack.aws.bucket("source"), stack.aws.bucket("mirror")
    for table in ["eu/orders", "us/orders", "us/tmp_orders", "asia/orders"]:
        source.upload(one_commit, table)

    def mirrored(prefix: str) -> set[str]:
        stack.wait_until_idle()
        keys = mirror.keys(prefix)
        return {key.removesuffix(f"/{PROPERTIES}") for key in keys if key.endswith(PROPERTIES)}

    subscription = stack.subscribe(
        SourceBucket=source.name, MirrorBucket=mirror.name, MirrorPrefix="a", Include="eu"
    ).wait()
    first = subscription.output("SubscriptionId")
    assert mirrored("a") == {"eu/orders"}

    subscription.update(Include="{eu,us}/*", Exclude="**/tmp_*", CleanBatchPartitions="7", Adopt="true")
    assert mirrored("a") == {"eu/orders", "us/orders"}
    stored = stack.subscriptions()[first]
    assert (stored["settings"]["cleanBatchPartitions"], stored["adopt"]) == (7, True)

    subscription.update(MirrorPrefix="b")
    assert mirrored("b") == mirrored("a") == {"eu/orders", "us/orders"}
    assert first not in stack.subscriptions()
    assert subscription.output("SubscriptionId") in stack.subscriptions()


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        ({"SourceBucket": "no-such-bucket"}, "NoSuchBucket"),
        ({"Include": "a{"}, "no valid glob"),
        ({"SourceBucket": "one", "MirrorBucket": "one", "MirrorPrefix": "copy"}, "overlaps its source"),
    ],
)
def test_a_bad_subscription_fails_with_its_reason_and_rolls_back(
    stack: Deployment, parameters: dict[str, str], reason: str
) -> None:
    source, before = stack.aws.bucket("source"), stack.subscriptions()
    buckets = {"SourceBucket": source.name, "MirrorBucket": stack.aws.bucket("mirror").name}
    assert reason in stack.subscribe(**buckets | parameters).wait("ROLLBACK_COMPLETE").failures()
    assert stack.subscriptions() == before
    assert notifications(source) == {}


def test_a_second_stack_cannot_take_or_remove_a_subscription(
    stack: Deployment, first_buckets: tuple[Bucket, Bucket]
) -> None:
    (source, mirror), before = first_buckets, stack.subscriptions()
    twin = stack.subscribe(
        SourceBucket=source.name, SourcePrefix="lake", MirrorBucket=mirror.name, MirrorPrefix="copy/"
    )
    assert "already mirrors it" in twin.wait("ROLLBACK_COMPLETE").failures()
    assert stack.subscriptions() == before


def test_two_prefixes_of_one_bucket_leave_its_notifications_alone(stack: Deployment) -> None:
    source, mirror = stack.aws.bucket("source"), stack.aws.bucket("mirror")
    notify_queue(stack.aws, source, stack.aws.queue())
    wanted = notifications(source) | {"EventBridgeConfiguration": {}}
    buckets = {"SourceBucket": source.name, "MirrorBucket": mirror.name}
    both = [stack.subscribe(**buckets, SourcePrefix=it, MirrorPrefix=it).wait() for it in "ab"]
    for subscription in both:
        assert notifications(source) == wanted
        subscription.delete()
    assert notifications(source) == wanted


def test_a_sweep_only_subscription_leaves_the_bucket_untouched(
    stack: Deployment, one_commit: dict[str, bytes]
) -> None:
    source, mirror = stack.aws.bucket("source"), stack.aws.bucket("mirror")
    source.upload(one_commit, "trips")
    stack.subscribe(SourceBucket=source.name, MirrorBucket=mirror.name, EnableEventBridge="false").wait()
    eventually(lambda: assert_same_timeline(one_commit, mirror, "trips"))
    assert notifications(source) == {}


def test_the_dashboard_deploys_beside_the_stack(stack: Deployment) -> None:
    dashboard = Stack.create(stack.aws, "dashboard.yaml", StackName=stack.name).wait()
    [name] = dashboard.resources("AWS::CloudWatch::Dashboard").values()
    body = stack.aws.client("cloudwatch").get_dashboard(DashboardName=name)["DashboardBody"]
    assert "${" not in body
    assert stack.output("StateTable") in body
    assert json.loads(body)["widgets"]
