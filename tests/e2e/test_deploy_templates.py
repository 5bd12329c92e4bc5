"""What the templates promise, where an emulator cannot show it."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import recording
from botocore.exceptions import ClientError
from samtranslator.yaml_helper import yaml_parse

from rig import ROOT
from rig.bucket import Bucket
from rig.deployment import Stack
from rig.emulator import ACCOUNT, REGION, Emulator

TEMPLATES = [ROOT / "template.yaml", *sorted((ROOT / "infra").glob("*.yaml"))]
MAIN = yaml_parse(TEMPLATES[0].read_text())


def properties(template: Any, kind: str) -> dict[str, Any]:
    resources = template["Resources"].items()
    return {name: it["Properties"] for name, it in resources if it["Type"] == kind}


def patterns(template: Any) -> dict[str, Any]:
    """Those of a stack with the default `WakeOn`."""
    rules = properties(template, "AWS::Events::Rule").items()
    conditions = {name: it.get("Condition") for name, it in template["Resources"].items()}
    return {name: it["EventPattern"] for name, it in rules if conditions[name] != "WakesOnCompletions"}


def statements(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and "Effect" in node:
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from statements(child)


def firing(aws: Emulator, key: str, kind: str = "Object Created") -> int:
    """How many of the stack's rules match an event for `key`."""
    event = {
        "id": "1",
        "account": ACCOUNT,
        "region": REGION,
        "time": "2026-03-01T10:00:00Z",
        "resources": [],
        "source": "aws.s3",
        "detail-type": kind,
        "detail": {"bucket": {"name": "lake"}, "object": {"key": key}},
    }
    test = aws.client("events").test_event_pattern
    answers = (
        test(EventPattern=json.dumps(it), Event=json.dumps(event)) for it in patterns(MAIN).values()
    )
    return sum(answer["Result"] for answer in answers)


def test_of_all_that_real_hudi_writes_only_timelines_and_properties_fire_a_rule(aws: Emulator) -> None:
    keys = (op.key for name in recording.names() for it in recording.load(name).steps for op in it.ops)
    shapes = {re.sub(r"city=\w+|[0-9a-f-]{36}|\B\d+", "", key): key for key in keys}
    metadata = re.compile(
        r"(\.hoodie/metadata/)?\.hoodie/(\d|timeline/|archived/|hoodie\.properties|\.index_defs/index\.json$)"
    )
    assert len(shapes) > 100
    for key in shapes.values():
        assert firing(aws, f"sales/trips/{key}") == bool(metadata.match(key)), key


@pytest.mark.parametrize(
    "key",
    [
        ".hoodie/hoodie.properties",
        ".hoodie/hoodie.properties.backup",
        ".hoodie/20260301100000001.newaction",
        ".hoodie/00000000000001.commit",
        ".hoodie/.commits_.archive.1_1-0-1",
        ".hoodie/old/.commits_.archive.1_1-0-1",
        ".hoodie/timeline/20260301100000001_20260301100000002.newaction",
        ".hoodie/timeline/history/_version_",
        ".hoodie/custom/20260301100000001_20260301100000002.deltacommit",
        ".hoodie/custom/past/_version_",
        "snapshot/snapshot-1",
        "schema/schema-0",
        "tag/tag-monday",
        "changelog/changelog-1",
        "branch/branch-b/snapshot/snapshot-1",
    ],
)
def test_exactly_one_rule_fires_on_creation_and_deletion(aws: Emulator, key: str) -> None:
    for table in ["", "sales/trips/"]:
        assert [firing(aws, table + key, kind) for kind in ("Object Created", "Object Deleted")] == [
            1,
            1,
        ]
    assert firing(aws, key, "Object Tags Added") == 0


@pytest.mark.parametrize(
    "key",
    [
        ".lakemirror/marker.json",
        ".lakemirror/aside/1/_%2Ehoodie/_timeline/_20260301100000001_20260301100000002.commit~0a1b2c3d4e5f",
        ".lakemirror/generations/1/_%2Ehoodie/_archived/_%2Ecommits_.archive.1_1-0-1~kept",
        ".lakemirror/aside/1/_snapshot/_snapshot-1~0a1b2c3d4e5f",
        "bucket-0/data-0a1b-0.parquet",
        "bucket-0/changelog-0a1b-0.parquet",
        "manifest/manifest-list-0a1b-0",
    ],
)
def test_no_rule_fires_on_kept_objects_or_paimon_data(aws: Emulator, key: str) -> None:
    assert firing(aws, f"sales/trips/{key}") == 0


def test_patterns_are_short_and_have_few_wildcards() -> None:
    for pattern in patterns(MAIN).values():
        assert len(json.dumps(pattern, separators=(",", ":"))) <= 640
        assert json.dumps(pattern).count("*") <= 6


def test_the_source_side_forwards_the_same_events_for_its_buckets(aws: Emulator) -> None:
    forwarder = Stack.create(
        aws,
        "source-events.yaml",
        LakemirrorAccount="1" * 12,
        LakemirrorRegion="eu-west-1",
        SourceBuckets="a,b",
    ).wait()
    events = aws.client("events")
    rules = forwarder.resources("AWS::Events::Rule")
    assert rules.keys() == patterns(MAIN).keys()
    for name, rule in rules.items():
        pattern = json.loads(events.describe_rule(Name=rule)["EventPattern"])
        assert pattern["detail"].pop("bucket") == {"name": ["a", "b"]}
        assert pattern == patterns(MAIN)[name]
        [target] = events.list_targets_by_rule(Rule=rule)["Targets"]
        assert target["Arn"] == "arn:aws:events:eu-west-1:111111111111:event-bus/default"


def test_the_source_side_grants_reads_of_the_prefix_alone(iam_aws: Emulator) -> None:
    source, role = iam_aws.bucket("source"), iam_aws.role([])
    Stack.create(
        iam_aws, "source-grants.yaml", SourceBucket=source.name, SourcePrefix="lake/", RoleArn=role
    ).wait()
    source.upload({"lake/file": b"ours", "other/file": b""})
    s3 = iam_aws.client("s3", iam_aws.assume(role))
    assert Bucket(s3, source.name).files("lake") == {"file": b"ours"}
    with pytest.raises(ClientError, match="AccessDenied"):
        s3.get_object(Bucket=source.name, Key="other/file")
    with pytest.raises(ClientError, match="AccessDenied"):
        s3.put_object(Bucket=source.name, Key="lake/file")


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.name)
def test_no_grant_has_a_wildcard_action_resource_or_principal(template: Path) -> None:
    text = template.read_text()
    found = list(statements(yaml_parse(text)))
    assert len(found) == text.count("Effect:")
    for statement in found:
        assert "*" not in json.dumps([statement["Action"], statement.get("Principal")])
        assert statement.get("Resource") not in ("*", ["*"])
    assert "ManagedPolicyArns" not in text


def test_only_the_two_buckets_are_required() -> None:
    required = [name for name, it in MAIN["Parameters"].items() if "Default" not in it]
    assert required == ["SourceBucket", "MirrorBucket"]


def test_queues_are_encrypted_state_is_recoverable_and_logs_expire() -> None:
    assert [it["SqsManagedSseEnabled"] for it in properties(MAIN, "AWS::SQS::Queue").values()] == [
        True
    ] * 3
    [table] = properties(MAIN, "AWS::DynamoDB::Table").values()
    assert table["PointInTimeRecoverySpecification"]["PointInTimeRecoveryEnabled"]
    groups = properties(MAIN, "AWS::Logs::LogGroup")
    for function in properties(MAIN, "AWS::Serverless::Function").values():
        assert groups[function["LoggingConfig"]["LogGroup"]["Ref"]]["RetentionInDays"]


def test_a_message_stays_hidden_for_longer_than_a_lease() -> None:
    engine = (ROOT / "shared/engine/src/engine.rs").read_text()
    [margin] = re.findall(r"LEASE_MARGIN: Duration = Duration::from_secs\((\d+)\)", engine)
    for timeout in MAIN["Parameters"]["TimeoutSeconds"]["AllowedValues"]:
        assert MAIN["Mappings"]["ByTimeout"][timeout]["Visibility"] > int(timeout) + int(margin)


def test_the_runbook_has_an_entry_for_every_alarm() -> None:
    headings = re.findall(r"^### (\w+Alarm)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(headings) == sorted(properties(MAIN, "AWS::CloudWatch::Alarm"))
