"""The Terraform modules make what the SAM templates make, property for property."""

import re
import shutil

import pytest
from drift import comparison, templates

from rig import ROOT

PARAMETERS = templates.load(ROOT / "template.yaml")["Parameters"]
KEY = "arn:aws:kms:eu-west-1:111111111111:key/"
BUCKETS = {"SourceBucket": "lake", "MirrorBucket": "copy"}
NO_DEFAULT_LEFT = BUCKETS | {
    "SourcePrefix": "warehouse/eu/",
    "MirrorPrefix": "sales",
    "Scope": "table",
    "Include": "a/*,b",
    "Exclude": "**/tmp_*",
    "Adopt": "true",
    "FollowRecreated": "true",
    "RetainDays": "7",
    "CleanBatchPartitions": "7",
    "EnableEventBridge": "false",
    "DirectNotifications": "true",
    "SourceKmsKeyArn": f"{KEY}a,{KEY}b",
    "MirrorKmsKeyArn": f"{KEY}c",
    "OperatorArn": "arn:aws:iam::111111111111:role/operator",
    "SourceCatalog": "glue://us-east-1/222222222222",
    "MirrorCatalog": "glue://eu-west-1",
    "DatabasePrefix": "dr_",
    "DatabaseSuffix": "_copy",
    "Events": "none",
    "WakeOn": "completions",
    "OwnQueueArn": "arn:aws:sqs:eu-west-1:111111111111:own",
    "OwnQueueKmsKeyArn": f"{KEY}d",
    "SourceAccounts": "222222222222,333333333333",
    "SweepSchedule": "rate(15 minutes)",
    "ScrubEveryHours": "0",
    "LiveConcurrency": "1000",
    "BackfillConcurrency": "2",
    "TimeoutSeconds": "900",
    "Architecture": "arm64",
    "LagAlarmSeconds": "61",
    "SweepAlarmSeconds": "62",
    "EventGraceSeconds": "0",
    "AlarmTopicArn": "arn:aws:sns:eu-west-1:111111111111:alarms",
    "LogRetentionDays": "14",
}
CASES = {
    "defaults": BUCKETS,
    "no default left": NO_DEFAULT_LEFT,
    "sweep only": BUCKETS | {"Events": "none", "Adopt": "true"},
    "cheapest": BUCKETS | {"WakeOn": "completions", "DirectNotifications": "true"},
    "a queue without a key": BUCKETS | {"OwnQueueArn": NO_DEFAULT_LEFT["OwnQueueArn"]},
    **{
        f"time-out {it}": BUCKETS | {"TimeoutSeconds": it}
        for it in PARAMETERS["TimeoutSeconds"]["AllowedValues"][1:]
    },
}
FORWARDING = {"LakemirrorAccount": "1" * 12, "LakemirrorRegion": "eu-west-1", "SourceBuckets": "a,b"}


def assert_none(differences):
    assert not differences, "\n".join(["infra/terraform has drifted from the templates:", *differences])


@pytest.mark.parametrize("case", CASES)
def test_the_stack_a_subscription_and_the_dashboard_equal_their_templates(case):
    assert_none(comparison.stack_differences(ROOT, CASES[case]))


def test_the_source_side_forwards_as_its_template_does():
    assert_none(comparison.source_events_differences(ROOT, FORWARDING))


def test_every_template_and_parameter_is_compared():
    compared = re.findall(r"[\w-]+\.yaml", (ROOT / "tests/terraform/drift/comparison.py").read_text())
    assert {it.name for it in ROOT.glob("infra/*.yaml")} <= set(compared)
    defaults = {name: str(it.get("Default")) for name, it in PARAMETERS.items()}
    assert [name for name, it in defaults.items() if NO_DEFAULT_LEFT.get(name, it) == it] == []


def test_the_modules_refuse_what_the_templates_refuse():
    bad = {
        "SourceBucket": "s3://lake",
        "SourcePrefix": "/lake",
        "MirrorBucket": "a",
        "MirrorPrefix": "copy/*",
        "Scope": "all",
        "CleanBatchPartitions": "0",
        "SourceKmsKeyArn": "alias/lake",
        "MirrorKmsKeyArn": f"{KEY}*",
        "SourceCatalog": "us-east-1",
        "MirrorCatalog": "glue://*",
        "DatabasePrefix": "DR",
        "DatabaseSuffix": "*",
        "Events": "sqs",
        "WakeOn": "commits",
        "SourceAccounts": "12345678901",
        "TimeoutSeconds": "60",
        "Architecture": "arm",
        "LagAlarmSeconds": "0",
        "SweepAlarmSeconds": "0",
        "EventGraceSeconds": "-1",
        "ScrubEveryHours": "-1",
    }
    stack = comparison.stack_module(ROOT, bad)
    valid = stack.valid | comparison.module(ROOT, "subscription", bad, stack=stack.outputs).valid
    assert {name for name, it in valid.items() if not it} == set(map(comparison.snake_case, bad))


@pytest.mark.parametrize(
    ("file", "old", "new", "reported"),
    [
        ("template.yaml", "suffix: .rollback", "suffix: .undo", "HudiRule Properties EventPattern"),
        ("template.yaml", ", dynamodb:UpdateItem", "", "FunctionRole Properties Policies"),
        ("template.yaml", "Visibility: 180", "Visibility: 150", "Queue Properties VisibilityTimeout"),
        ("template.yaml", "Default: 10800", "Default: 7200", "SweepAgeAlarm Properties Threshold"),
        ("template.yaml", "MemorySize: 256", "MemorySize: 256\n      Tracing: Active", "TracingConfig"),
        ("template.yaml", "  DeadLettersAlarm:", "  NewAlarm:", "NewAlarm: the template has"),
        ("infra/subscription.yaml", "Effect: Deny", "Effect: Allow", "Role Properties Policies"),
        ("infra/terraform/event-keys.yaml", "*tag/tag-*", "tag/*", "PaimonSchemaAndTagRule"),
        ("infra/terraform/stack/subscribe.tf", "540", "60", "SubscribeFunction Properties Timeout"),
        ("infra/terraform/stack/events.tf", "queue.live.arn", "queue.backfill.arn", "Targets Arn"),
        ("infra/terraform/stack/alarms.tf", '"ignore"', '"missing"', "Properties TreatMissingData"),
    ],
    ids=lambda it: it.split()[0] if it else "",
)
def test_a_change_to_one_side_is_reported(tmp_path, file, old, new, reported):
    shutil.copy(ROOT / "template.yaml", tmp_path)
    shutil.copytree(ROOT / "infra", tmp_path / "infra")
    text = (tmp_path / file).read_text()
    assert old in text
    (tmp_path / file).write_text(text.replace(old, new, 1))
    assert reported in "\n".join(comparison.stack_differences(tmp_path, BUCKETS))
