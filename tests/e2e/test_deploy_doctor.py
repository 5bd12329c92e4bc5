"""`lakemirror doctor`, against an emulator that enforces IAM."""

import json
from pathlib import Path
from typing import Any

import pytest
import recording

from rig.binaries import Cli, Run
from rig.bucket import Bucket
from rig.deployment import Deployment, Stack
from rig.emulator import ACCOUNT, REGION, Emulator, unique
from rig.tables import folder_files

# The side and the action of each permission that mirroring needs.
NEEDED = [
    ("source", "s3:ListBucket"),
    ("source", "s3:GetObject"),
    ("mirror", "s3:ListBucket"),
    ("mirror", "s3:GetObject"),
    ("mirror", "s3:PutObject"),
    ("mirror", "s3:DeleteObject"),
    ("mirror", "s3:AbortMultipartUpload"),
]
STATE_ACTIONS = [f"dynamodb:{it}" for it in ("GetItem", "Query", "PutItem", "UpdateItem", "DeleteItem")]


@pytest.fixture(scope="module")
def table() -> dict[str, bytes]:
    return recording.load("v9_cow").files(1)


@pytest.fixture(scope="module")
def source(iam_aws: Emulator, table: dict[str, bytes]) -> Bucket:
    bucket = iam_aws.bucket("source")
    bucket.upload(table, "lake/trips")
    return bucket


def allow(bucket: Bucket, action: str) -> dict[str, Any]:
    objects = "" if action == "s3:ListBucket" else "/lake/*"
    return {"Effect": "Allow", "Action": action, "Resource": f"arn:aws:s3:::{bucket.name}{objects}"}


def results(run: Run) -> dict[str, str]:
    return {line["check"]: line["result"] for line in run.json}


def not_ok(run: Run) -> dict[str, str]:
    return {check: result for check, result in results(run).items() if result != "ok"}


@pytest.mark.parametrize(("side", "action"), NEEDED)
def test_it_prints_the_one_missing_statement_and_that_mends_it(
    iam_aws: Emulator, lakemirror: Cli, source: Bucket, table: dict[str, bytes], side: str, action: str
) -> None:
    buckets = {"source": source, "mirror": iam_aws.bucket("mirror")}
    granted = [allow(buckets[it], name) for it, name in NEEDED if (it, name) != (side, action)]

    def doctor(statements: list[dict[str, Any]], code: int) -> Run:
        as_role = lakemirror.with_env(iam_aws.assume(iam_aws.role(statements)))
        locations = [bucket.url("lake") for bucket in buckets.values()]
        return as_role("doctor", *locations, "--scope", "table", "--json", code=code)

    printed = [line["statement"] for line in doctor(granted, 1).json if line["result"] == "failed"]
    assert printed
    assert all(statement == allow(buckets[side], action) for statement in printed)

    mended = doctor([*granted, printed[0]], 0)
    assert not_ok(mended) == {}
    assert {"read metadata", "read data", "copy to mirror"} <= results(mended).keys()
    assert buckets["mirror"].keys() == []
    assert source.files("lake/trips") == table


def test_it_tries_the_state_table_without_writing_to_it(
    iam_aws: Emulator, lakemirror: Cli, source: Bucket
) -> None:
    mirror, name = iam_aws.bucket("mirror"), iam_aws.state_table()
    storage = [allow({"source": source, "mirror": mirror}[side], action) for side, action in NEEDED]
    command = [
        "doctor",
        source.url("lake"),
        mirror.url("lake"),
        "--state",
        f"dynamodb://{name}",
        "--json",
    ]

    denied = lakemirror.with_env(iam_aws.assume(iam_aws.role(storage)))(*command, code=1)
    assert list(not_ok(denied)) == STATE_ACTIONS
    printed = [line["statement"] for line in denied.json if "statement" in line]
    assert not_ok(lakemirror.with_env(iam_aws.assume(iam_aws.role(storage + printed)))(*command)) == {}
    assert iam_aws.client("dynamodb").scan(TableName=name)["Items"] == []


def test_a_missing_bucket_is_named_and_not_taken_for_a_permission(
    iam_aws: Emulator, lakemirror: Cli, source: Bucket
) -> None:
    run = lakemirror("doctor", source.url("lake"), "s3://no-such-bucket", code=1)
    assert "NoSuchBucket" in run.stdout
    assert "Effect" not in run.stdout


def test_a_bucket_that_keeps_versions_for_ever_is_warned_of(
    iam_aws: Emulator, lakemirror: Cli, source: Bucket
) -> None:
    mirror, cli = iam_aws.bucket("mirror"), lakemirror.with_env(iam_aws.env)
    mirror.s3.put_bucket_versioning(Bucket=mirror.name, VersioningConfiguration={"Status": "Enabled"})

    def remedy() -> str | None:
        run = cli("doctor", source.url("lake"), mirror.url("lake"), "--json")
        [line] = [it for it in run.json if it["check"].endswith("versions")]
        return line.get("remedy")

    def expire(prefix: str, **actions: Any) -> None:
        rule = {"ID": "old", "Status": "Enabled", "Filter": {"Prefix": prefix}, **actions}
        mirror.s3.put_bucket_lifecycle_configuration(
            Bucket=mirror.name, LifecycleConfiguration={"Rules": [rule]}
        )

    both = "Add a lifecycle rule with NoncurrentVersionExpiration and ExpiredObjectDeleteMarker"
    versions = {"NoncurrentVersionExpiration": {"NoncurrentDays": 7}}
    assert remedy() == both
    expire("lake/one-table/", **versions)
    assert remedy() == both
    expire("lake/", **versions)
    assert remedy() == "Add a lifecycle rule with ExpiredObjectDeleteMarker"
    expire("", **versions, Expiration={"ExpiredObjectDeleteMarker": True})
    assert remedy() is None


def test_folders_are_checked_and_left_as_they_were(lakemirror: Cli, tmp_path: Path) -> None:
    recording.load("v9_cow").replay(tmp_path / "lake/trips", 1)
    before = folder_files(tmp_path)
    assert not_ok(lakemirror("doctor", tmp_path / "lake", tmp_path / "copy", "--json")) == {}
    assert folder_files(tmp_path) == before
    assert "overlaps" in lakemirror("doctor", tmp_path, tmp_path / "copy", code=2).stderr
    assert "no subscription" in lakemirror("doctor", code=2).stderr


def test_it_checks_a_deployed_subscription_as_its_role_and_finds_each_broken_link(
    stack: Deployment, lakemirror: Cli, table: dict[str, bytes]
) -> None:
    aws, queue = stack.aws, stack.output("QueueUrl")
    source, mirror = aws.bucket("source"), aws.bucket("mirror")
    source.upload(table, "trips")
    subscription = stack.subscribe(SourceBucket=source.name, MirrorBucket=mirror.name).wait()
    stack.wait_until_idle()
    operator = aws.role([{"Effect": "Allow", "Action": "*", "Resource": "*"}])
    cli = lakemirror.with_env(aws.env | aws.assume(operator))

    def doctor(code: int = 0) -> Run:
        flags = ["--state", stack.output("State"), "--queue-url", queue, "--json"]
        return cli("doctor", source.url(), mirror.url(), *flags, code=code)

    assert not_ok(doctor()) == {"assume role": "warning"}
    subscription.update(OperatorArn=operator)
    healthy = doctor()
    assert not_ok(healthy) == {}
    assert {"assume role", "bucket events", "event rule", "queue policy", "last sweep"} <= results(
        healthy
    ).keys()

    rule = stack.resources("AWS::Events::Rule")["HudiRule"]
    aws.client("events").disable_rule(Name=rule)
    try:
        assert not_ok(doctor(1)) == {"event rule": "failed"}
    finally:
        aws.client("events").enable_rule(Name=rule)

    sqs = aws.client("sqs")
    policy = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["Policy"])["Attributes"]["Policy"]
    sqs.set_queue_attributes(QueueUrl=queue, Attributes={"Policy": policy.replace("HudiRule", "Other")})
    try:
        [failed] = [line for line in doctor(1).json if line["result"] == "failed"]
    finally:
        sqs.set_queue_attributes(QueueUrl=queue, Attributes={"Policy": policy})
    assert failed["check"] == "queue policy"
    assert f"{ACCOUNT}:rule/{rule}" in json.dumps(failed["statement"])

    source.s3.put_bucket_notification_configuration(Bucket=source.name, NotificationConfiguration={})
    assert not_ok(doctor()) == {"bucket events": "warning"}


def test_a_source_in_another_region_fails_until_its_events_are_forwarded(
    stack: Deployment, lakemirror: Cli, table: dict[str, bytes]
) -> None:
    aws, far = stack.aws, stack.aws.in_region("eu-west-1")
    source, mirror = Bucket(far.client("s3"), unique("far")), aws.bucket("mirror")
    source.s3.create_bucket(
        Bucket=source.name, CreateBucketConfiguration={"LocationConstraint": "eu-west-1"}
    )
    source.upload(table, "trips")
    stack.subscribe(SourceBucket=source.name, MirrorBucket=mirror.name).wait()

    def forwarding(code: int) -> Any:
        flags = ["--state", stack.output("State"), "--queue-url", stack.output("QueueUrl"), "--json"]
        run = lakemirror.with_env(aws.env)("doctor", source.url(), mirror.url(), *flags, code=code)
        return next(line for line in run.json if line["check"] == "event forwarding")

    assert "infra/source-events.yaml in eu-west-1" in forwarding(1)["remedy"]
    place = {"LakemirrorAccount": ACCOUNT, "LakemirrorRegion": REGION}
    Stack.create(far, "source-events.yaml", SourceBuckets=source.name, **place).wait()
    assert forwarding(0)["result"] == "ok"
