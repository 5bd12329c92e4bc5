"""Which resource, variable and output stands for which, and where they differ."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from drift import STACK, modules, templates
from drift.modules import Module
from drift.templates import Attributes, Template
from drift.translation import comparable, from_module, from_template, kind_of

# `{}` is the key of a resource that has `for_each`.
LOGICAL_IDS = {
    "aws_cloudformation_stack.source_accounts": "SourceAccountsPolicy",
    "aws_cloudwatch_dashboard.stack": "Dashboard",
    "aws_cloudwatch_event_rule.schedules": "Function{}",
    "aws_cloudwatch_event_rule.tables": "{}",
    "aws_cloudwatch_log_group.function": "FunctionLogs",
    "aws_cloudwatch_log_group.subscribe": "SubscribeLogs",
    "aws_cloudwatch_metric_alarm.all": "{}",
    "aws_dynamodb_table.state": "StateTable",
    "aws_iam_role.forward": "Role",
    "aws_iam_role.function": "FunctionRole",
    "aws_iam_role.mirror": "Role",
    "aws_iam_role.notifications": "NotificationRole",
    "aws_iam_role.subscribe": "SubscribeRole",
    "aws_lambda_event_source_mapping.backfill": "FunctionBackfill",
    "aws_lambda_event_source_mapping.live": "FunctionLive",
    "aws_lambda_event_source_mapping.own_queue": "OwnQueueMapping",
    "aws_lambda_function.mirror": "Function",
    "aws_lambda_function.subscribe": "SubscribeFunction",
    "aws_lambda_invocation.subscribe": "Subscription",
    "aws_lambda_permission.schedules": "Function{}Permission",
    "aws_sqs_queue.backfill": "BackfillQueue",
    "aws_sqs_queue.dead_letters": "DeadLetterQueue",
    "aws_sqs_queue.live": "Queue",
    "aws_sqs_queue_policy.live": "QueuePolicy",
}
# A caller of the modules adds the first subscription like any other, and CloudFormation's resource
# unsubscribes by itself.
UNPAIRED_RESOURCES = {"FirstSubscription", "aws_lambda_invocation.unsubscribe"}
# Only a running function knows an id, and the modules name that function instead of giving its ARN.
UNPAIRED_OUTPUTS = {"SubscriptionId", "SubscribeFunctionArn"}
# The parameters whose variable is not their name in snake_case, and those whose variable is a list.
RENAMED = {
    "EnableEventBridge": "enable_eventbridge",
    "MirrorKmsKeyArn": "mirror_kms_key_arns",
    "SourceKmsKeyArn": "source_kms_key_arns",
}
LISTS = {"Exclude", "Include", "MirrorKmsKeyArn", "SourceAccounts", "SourceBuckets", "SourceKmsKeyArn"}


def snake_case(name: str) -> str:
    return RENAMED.get(name) or re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def stack_module(root: Path, parameters: dict[str, str]) -> Module:
    of_subscription = templates.load(root / "infra/subscription.yaml")["Parameters"]
    own = {name: it for name, it in parameters.items() if name not in of_subscription}
    queue = {"arn": own.pop("OwnQueueArn", None), "kms_key_arn": own.pop("OwnQueueKmsKeyArn", None)}
    return module(root, "stack", own, name=STACK, own_queue=queue if queue["arn"] else None)


def module(root: Path, name: str, parameters: dict[str, str], /, **others: Any) -> Module:
    """A module, given a template's parameters and other variables."""

    def value(parameter: str, text: str) -> Any:
        if parameter in LISTS:
            return text.split(",")
        if re.fullmatch(r"-?\d{1,9}", text):
            return int(text)
        return {"true": True, "false": False}.get(text, text)

    variables = {snake_case(parameter): value(parameter, it) for parameter, it in parameters.items()}
    return modules.evaluate(root / "infra/terraform", name, variables | others)


def stack_differences(root: Path, parameters: dict[str, str]) -> list[str]:
    """Of template.yaml with these parameters, and of the templates that are deployed beside it."""
    stack = stack_module(root, parameters)
    main = templates.evaluate(root / "template.yaml", parameters, _attributes(stack), {})
    outputs = {name: it for name, it in main.outputs.items() if name != "RoleArn"}
    found = [*_differences("template.yaml", Template(main.resources, outputs), stack)]

    # The function's name stands in for its ARN, as either invokes it.
    function = {"SubscribeFunctionArn": stack.outputs["subscribe_function_name"]}
    imports = {f"{STACK}-{name}": it for name, it in (outputs | function).items()}

    def beside(file: str, given: dict[str, str], counterpart: Module) -> Iterator[str]:
        template = templates.evaluate(root / "infra" / file, given, _attributes(counterpart), imports)
        return _differences(file, template, counterpart)

    first = main.resources["FirstSubscription"]["Properties"]["Parameters"]
    own = {name: it for name, it in parameters.items() if name in first}
    subscription = module(root, "subscription", own, stack=stack.outputs)
    found += beside("subscription.yaml", first | function, subscription)
    if stack.outputs["uses_eventbridge"]:
        found += beside("subscription.yaml", own | {"StackName": STACK}, subscription)
    dashboard = module(root, "dashboard", {}, stack=stack.outputs)
    found += beside("dashboard.yaml", {"StackName": STACK}, dashboard)

    grantee = own | {"RoleArn": subscription.outputs["role_arn"]}
    grants = templates.evaluate(
        root / "infra/source-grants.yaml", grantee, _attributes(subscription), {}
    )
    [policy] = grants.resources.values()
    documents = policy["Properties"]["PolicyDocument"], subscription.outputs["source_bucket_policy"]
    found += _unequal("source-grants.yaml", *(comparable(it, "PolicyDocument") for it in documents))
    return found


def source_events_differences(root: Path, parameters: dict[str, str]) -> list[str]:
    events = module(root, "source-events", parameters)
    template = templates.evaluate(root / "infra/source-events.yaml", parameters, _attributes(events), {})
    return [*_differences("source-events.yaml", template, events)]


def _logical_id(address: str) -> str:
    block, _, key = address.partition("[")
    return LOGICAL_IDS.get(block, address).format(key.strip('"]'))


def _attributes(counterpart: Module) -> Attributes:
    """A template's references lead to the module's resources, so that equal wiring gives equal text."""
    addresses = {_logical_id(address): address for address in counterpart.resources}

    def attribute(logical_id: str, name: str) -> str:
        if logical_id not in addresses:
            return f"<{logical_id}.{name}>"
        kind, it = kind_of(addresses[logical_id]), counterpart.resources[addresses[logical_id]]
        if name == "Arn":
            # CloudFormation's ARN of a log group covers its streams, and the provider's does not.
            return f"{it['arn']}:*" if kind == "aws_cloudwatch_log_group" else str(it["arn"])
        if (kind, name) == ("aws_sqs_queue", "Ref"):
            return str(it["url"])
        return str(it.get("name") or it["function_name"])

    return attribute


def _differences(file: str, template: Template, counterpart: Module) -> Iterator[str]:
    sides = (
        {name: from_template(it) for name, it in template.resources.items()},
        {_logical_id(address): it for address, it in from_module(counterpart.resources).items()},
    )
    paired = (
        {name: it for name, it in side.items() if name not in UNPAIRED_RESOURCES} for side in sides
    )
    yield from _unequal(file, *map(comparable, paired))
    for name in template.outputs.keys() - UNPAIRED_OUTPUTS:
        theirs = counterpart.outputs.get(snake_case(name))
        yield from _unequal(f"{file} Outputs {name}", template.outputs[name], theirs)
    yield from (f"{file}: the module refuses {name}" for name, ok in counterpart.valid.items() if not ok)


def _unequal(place: str, template: Any, terraform: Any) -> Iterator[str]:
    if isinstance(template, dict) and isinstance(terraform, dict):
        for name in sorted(template.keys() | terraform.keys()):
            yield from _unequal(f"{place} {name}", template.get(name), terraform.get(name))
    elif isinstance(template, list) and isinstance(terraform, list):
        only_template = [it for it in template if it not in terraform]
        only_terraform = [it for it in terraform if it not in template]
        if len(only_template) == len(only_terraform) == 1:
            yield from _unequal(place, *only_template, *only_terraform)
        elif only_template or only_terraform:
            yield f"{place}: only the template has {only_template}, only Terraform {only_terraform}"
        elif template != terraform:
            yield f"{place}: the order differs"
    elif template != terraform:
        yield f"{place}: the template has {template!r}, Terraform {terraform!r}"
