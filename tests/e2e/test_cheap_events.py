"""Waking on completions alone, by EventBridge or a bucket's notifications, and `watch --events`."""

import json

import pytest
import real_paimon

from rig import emulator, events
from rig.deployment import Deployment, notify_queue
from rig.lakes import background, recorded
from rig.timelines import assert_same_timeline, timeline_files
from rig.waiting import eventually

HUDI, PAIMON = recorded("v9_cow"), real_paimon.load("append")


@pytest.fixture(scope="module")
def thrifty(built_template, tmp_path_factory):
    """A stack that wakes on completions, with the buckets of its first subscription."""
    with emulator.running(tmp_path_factory.mktemp("thrifty"), enforce_iam=True) as aws:
        source, mirror = aws.bucket("source"), aws.bucket("mirror")
        parameters = {
            "WakeOn": "completions",
            "EventGraceSeconds": "0",
            "SweepSchedule": "'rate(30 days)'",
        }
        buckets = {"SourceBucket": source.name, "MirrorBucket": mirror.name}
        yield Deployment.deploy(aws, built_template, **buckets, **parameters), source, mirror


def notifications(bucket):
    answer = bucket.s3.get_bucket_notification_configuration(Bucket=bucket.name)
    return {name: value for name, value in answer.items() if name != "ResponseMetadata"}


def follow_both_formats(stack, source, mirror, prefix=""):
    stack.wait_until_idle()
    for steps in (1, 2):
        source.apply(HUDI.steps[steps - 1].ops, f"{prefix}hudi")
        source.apply(PAIMON.steps[steps - 1].ops, f"{prefix}paimon")
        eventually(lambda steps=steps: assert_same_timeline(HUDI.files(steps), mirror, "hudi"))
    eventually(lambda: "snapshot/snapshot-1" in mirror.keys("paimon"))
    stack.wait_until_idle()


def test_a_pending_file_wakes_nothing_and_is_no_missed_change(thrifty):
    stack, source, mirror = thrifty
    follow_both_formats(stack, source, mirror)
    pending = ".hoodie/timeline/20991231000000000.commit.requested"
    source.put(f"hudi/{pending}")
    stack.wait_until_idle()
    assert pending not in mirror.keys("hudi")

    stack.run_schedule("Sweep")
    eventually(lambda: pending in mirror.keys("hudi"))
    stack.wait_until_idle()
    assert not any(stack.metric("MissedChanges", stack))


def test_a_bucket_notifies_the_queue_itself_and_keeps_its_other_notifications(thrifty, lakemirror):
    stack, aws = thrifty[0], thrifty[0].aws
    source, mirror = aws.bucket("direct"), aws.bucket("mirror")
    pair = {"SourceBucket": source.name, "MirrorBucket": mirror.name, "SourcePrefix": "lake"}
    queue_arn = notify_queue(aws, source, aws.queue())
    overlapping = notifications(source)

    refused = stack.subscribe(**pair, DirectNotifications="true").wait("ROLLBACK_COMPLETE")
    assert "`billing`" in refused.failures() and queue_arn in refused.failures()
    assert notifications(source) == overlapping

    overlapping["QueueConfigurations"][0]["Filter"]["Key"]["FilterRules"][0]["Value"] = ".csv"
    source.s3.put_bucket_notification_configuration(
        Bucket=source.name, NotificationConfiguration=overlapping
    )
    theirs = notifications(source)
    subscription = stack.subscribe(**pair, DirectNotifications="true").wait()
    [(kind, (billing, *ours))] = notifications(source).items()
    assert (kind, [billing]) == ("QueueConfigurations", theirs["QueueConfigurations"])
    of_rules = {
        (key["suffix"], len(pattern["detail-type"]))
        for pattern in (json.loads(it["EventPattern"]) for it in stack.event_rules())
        for key in pattern["detail"]["object"]["key"]
        if "suffix" in key
    }
    assert {
        (it["Filter"]["Key"]["FilterRules"][-1]["Value"], len(it["Events"])) for it in ours
    } == of_rules

    follow_both_formats(stack, source, mirror, "lake/")
    state = ("--state", stack.output("State"), "--queue-url", stack.output("QueueUrl"))
    checks = lakemirror.with_env(aws.env)("doctor", source.url("lake"), mirror.url(), *state, code=None)
    assert "EventBridge notifications are off" not in checks.stdout + checks.stderr

    subscription.update(DirectNotifications="false")
    assert notifications(source) == theirs | {"EventBridgeConfiguration": {}}
    subscription.update(DirectNotifications="true")
    subscription.delete()
    assert notifications(source) == theirs | {"EventBridgeConfiguration": {}}


def test_direct_notifications_need_a_stack_that_wakes_on_completions(stack):
    source, mirror = stack.aws.bucket("source"), stack.aws.bucket("mirror")
    pair = {"SourceBucket": source.name, "MirrorBucket": mirror.name}
    refused = stack.subscribe(**pair, DirectNotifications="true").wait("ROLLBACK_COMPLETE")
    assert "WakeOn=completions" in refused.failures()
    assert notifications(source) == {}


def test_watch_takes_events_from_a_queue(aws, lakemirror, source_bucket, mirror_bucket):
    queue, sqs = aws.queue(), aws.client("sqs")
    cli, pair = lakemirror.with_env(aws.env), (source_bucket.url(), mirror_bucket.url())
    assert "no-such-queue" in cli("watch", *pair, "--events", f"{queue}-no-such-queue", code=1).stderr

    def announce(table, steps):
        source_bucket.upload(timeline_files(HUDI.files(steps)), table)
        key = max(it for it in HUDI.files(steps) if it.startswith(".hoodie/timeline/") and "_" in it)
        event = events.notification(source_bucket.name, f"{table}/{key}")
        sqs.send_message(QueueUrl=queue, MessageBody=json.dumps(event))
        eventually(lambda: assert_same_timeline(HUDI.files(steps), mirror_bucket, table))

    for table in ("old", "silent"):
        source_bucket.upload(timeline_files(HUDI.files(1)), table)
    with background(cli, "watch", *pair, "--events", queue) as watch:
        assert all("in_sync" in watch.stdout.readline() for _ in range(2))
        source_bucket.upload(timeline_files(HUDI.files(2)), "silent")
        sqs.send_message(QueueUrl=queue, MessageBody="no event")
        announce("old", 2)
        announce("db/new", 2)
        assert_same_timeline(HUDI.files(1), mirror_bucket, "silent")

        def only_the_malformed_message_is_left():
            counts = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])["Attributes"]
            assert (
                sum(int(n) for name, n in counts.items() if name.startswith("ApproximateNumberOf")) == 1
            )

        eventually(only_the_malformed_message_is_left)
