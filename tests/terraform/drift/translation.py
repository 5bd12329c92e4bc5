"""Puts a module's resources and a template's into one form, which is nearly CloudFormation's.

Whatever is not named here keeps its value under its name in PascalCase, so that a new argument or
property on one side shows as a difference.
"""

import json
from typing import Any

TYPES = {
    "aws_cloudformation_stack": "AWS::Events::EventBusPolicy",
    "aws_cloudwatch_dashboard": "AWS::CloudWatch::Dashboard",
    "aws_cloudwatch_event_rule": "AWS::Events::Rule",
    "aws_cloudwatch_log_group": "AWS::Logs::LogGroup",
    "aws_cloudwatch_metric_alarm": "AWS::CloudWatch::Alarm",
    "aws_dynamodb_table": "AWS::DynamoDB::Table",
    "aws_iam_role": "AWS::IAM::Role",
    "aws_lambda_event_source_mapping": "AWS::Lambda::EventSourceMapping",
    "aws_lambda_function": "AWS::Lambda::Function",
    "aws_lambda_invocation": "Custom::LakemirrorSubscription",
    "aws_lambda_permission": "AWS::Lambda::Permission",
    "aws_sqs_queue": "AWS::SQS::Queue",
    "aws_sqs_queue_policy": "AWS::SQS::QueuePolicy",
}
# Resources that are a property of another in CloudFormation: that one's kind, the argument that
# names it, and its attribute with that name.
PARTS = {
    "aws_cloudwatch_event_target": ("aws_cloudwatch_event_rule", "rule", "name"),
    "aws_iam_role_policy": ("aws_iam_role", "role", "name"),
    "aws_lambda_function_recursion_config": ("aws_lambda_function", "function_name", "function_name"),
}
RENAMED = {
    "assume_role_policy": "AssumeRolePolicyDocument",
    "message_retention_seconds": "MessageRetentionPeriod",
    "ok_actions": "OKActions",
    "policy": "PolicyDocument",
    "target_id": "Id",
    "visibility_timeout_seconds": "VisibilityTimeout",
}
JSON_TEXTS = {
    "AssumeRolePolicyDocument",
    "DashboardBody",
    "EventPattern",
    "PolicyDocument",
    "RedrivePolicy",
}
# CloudFormation makes up the names, and AWS the rest.
IDENTIFIERS = {"name", "name_prefix", "alarm_name", "arn", "url"}
# SAM builds and uploads a function's code, and a caller of the module says where it is.
CODE = {"Filename", "SourceCodeHash", "S3Bucket", "S3Key", "S3ObjectVersion"}


def kind_of(address: str) -> str:
    return address.partition(".")[0]


def from_module(resources: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """By address. A part that belongs to no resource stays on its own."""
    whole: dict[str, Any] = {
        address: {"Type": TYPES.get(kind_of(address)), "Properties": _properties(kind_of(address), it)}
        for address, it in resources.items()
    }
    for address, part in resources.items():
        if kind_of(address) in PARTS:
            kind, argument, attribute = PARTS[kind_of(address)]
            for owner, it in resources.items():
                if kind_of(owner) == kind and it[attribute] == part[argument]:
                    _add_part(whole[owner]["Properties"], kind_of(address), _without(part, {argument}))
                    del whole[address]
    return whole


def from_template(resource: dict[str, Any]) -> dict[str, Any]:
    it = dict(resource["Properties"])
    match resource["Type"]:
        case "AWS::Lambda::Function":
            del it["Code"]
            it["Tags"] = [tag for tag in it["Tags"] if tag["Key"] != "lambda:createdBy"]
            it["LoggingConfig"] = {"LogFormat": "Text"} | it["LoggingConfig"]
        case "AWS::Events::EventBusPolicy":
            del it["StatementId"]
        case "Custom::LakemirrorSubscription":
            # Terraform waits for as long as the function runs.
            del it["ServiceTimeout"]
            it |= {side: it[side].rstrip("/") for side in ("Source", "Mirror")}
    return resource | {"Properties": it}


def comparable(node: Any, name: str = "", in_policy: bool = False) -> Any:
    """Drops what means nothing to AWS: types of scalars, empty values, and a policy's order."""
    if name in JSON_TEXTS and isinstance(node, str):
        node = json.loads(node)
    in_policy = in_policy or name == "Statement"
    if isinstance(node, dict):
        return {key: comparable(it, key, in_policy) for key, it in node.items() if it not in (None, [])}
    if isinstance(node, list):
        items = [comparable(it, "", in_policy) for it in node]
        if in_policy and len(items) == 1:
            return items[0]
        return sorted(items, key=lambda it: json.dumps(it, sort_keys=True)) if in_policy else items
    return node if isinstance(node, str) else json.dumps(node)


def _properties(kind: str, arguments: dict[str, Any]) -> dict[str, Any]:
    it = _pascal_case(_without(arguments, IDENTIFIERS))
    match kind:
        case "aws_cloudformation_stack":
            [wrapped] = json.loads(it.pop("TemplateBody"))["Resources"].values()
            assert wrapped["Type"] == TYPES[kind]
            it |= from_template(wrapped)["Properties"]
        case "aws_cloudwatch_metric_alarm":
            it["Dimensions"] = [{"Name": k, "Value": v} for k, v in arguments["dimensions"].items()]
        case "aws_dynamodb_table":
            it["AttributeDefinitions"] = [
                {"AttributeName": key["Name"], "AttributeType": key["Type"]}
                for key in it.pop("Attribute")
            ]
            it["KeySchema"] = [
                {"AttributeName": it.pop("HashKey"), "KeyType": "HASH"},
                {"AttributeName": it.pop("RangeKey"), "KeyType": "RANGE"},
            ]
            recovery, encryption = it.pop("PointInTimeRecovery"), it.pop("ServerSideEncryption")
            it["PointInTimeRecoverySpecification"] = _prefixed("PointInTimeRecovery", recovery)
            it["SSESpecification"] = _prefixed("SSE", encryption)
        case "aws_lambda_function":
            it = _without(it, {"FunctionName", *CODE})
            it["Environment"] = {"Variables": arguments["environment"]["variables"]}
        case "aws_lambda_invocation" if "Subscribe" in (sent := json.loads(it["Input"])):
            globs = {name: ",".join(sent["Subscribe"][name]) for name in ("Include", "Exclude")}
            it["ServiceToken"] = it.pop("FunctionName")
            it = _without(it, {"Input"}) | sent["Subscribe"] | globs
        case "aws_sqs_queue_policy":
            it["Queues"] = [it.pop("QueueUrl")]
    return dict(it)


def _add_part(owner: dict[str, Any], kind: str, arguments: dict[str, Any]) -> None:
    part = _pascal_case(arguments)
    match kind:
        case "aws_cloudwatch_event_target":
            owner.setdefault("Targets", []).append(part)
        case "aws_iam_role_policy":
            owner.setdefault("Policies", []).append({"PolicyName": part.pop("Name"), **part})
        case _:
            owner |= part


def _pascal_case(node: Any) -> Any:
    if isinstance(node, list):
        return [_pascal_case(it) for it in node]
    if isinstance(node, dict):
        return {
            RENAMED.get(name, name.title().replace("_", "")): _pascal_case(it)
            for name, it in node.items()
        }
    return node


def _prefixed(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {prefix + name: it for name, it in values.items()}


def _without(values: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: it for name, it in values.items() if name not in names}
