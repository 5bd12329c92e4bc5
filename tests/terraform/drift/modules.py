"""What a Terraform module would make, as tfparse evaluates it."""

import json
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tfparse

from drift import ACCOUNT, DNS_SUFFIX, PARTITION, REGION

DATA_SOURCES = {
    "aws_partition": {"partition": PARTITION, "dns_suffix": DNS_SUFFIX},
    "aws_caller_identity": {"account_id": ACCOUNT},
}
WITH_ARN = (
    "aws_cloudwatch_event_rule",
    "aws_cloudwatch_log_group",
    "aws_dynamodb_table",
    "aws_lambda_function",
    "aws_sqs_queue",
)
NOT_ARGUMENTS = {"__tfmeta", "id", "count", "for_each", "depends_on", "lifecycle"}


@dataclass(frozen=True)
class Module:
    # Arguments and computed attributes, by an address such as `aws_lambda_permission.all["Sweep"]`.
    resources: dict[str, dict[str, Any]]
    outputs: dict[str, Any]
    # Whether each variable's value passes its validation.
    valid: dict[str, bool]


def evaluate(modules: Path, name: str, variables: dict[str, Any]) -> Module:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(shutil.copytree(modules, Path(folder, "root")))
        for file in root.glob(f"{name}/*.tf"):
            file.write_text(_with_computed_attributes(file.read_text()))
        arguments = _assignments({"source": f"./{name}", **variables})
        (root / "main.tf").write_text(f'module "it" {{\n{arguments}}}\n')
        blocks = tfparse.load_from_path(root, stop_on_hcl_error=True, allow_downloads=False)
    return Module(
        resources={
            it["__tfmeta"]["path"].removeprefix("module.it."): _arguments(it)
            for of_kind in blocks.values()
            for it in of_kind
            if it["__tfmeta"].get("type") == "resource"
        },
        outputs={it["__tfmeta"]["label"]: it["value"] for it in blocks.get("output", [])},
        valid={
            it["__tfmeta"]["label"]: it.get("validation", {"condition": True})["condition"] is True
            for it in blocks["variable"]
        },
    )


def _with_computed_attributes(text: str) -> str:
    """tfparse has no provider, so the attributes that AWS would give are written into each block."""

    def complete(block: re.Match[str]) -> str:
        mode, kind, name, body = block.groups()
        computed = DATA_SOURCES[kind] if mode == "data" else _computed(kind, name, body)
        return f'{mode} "{kind}" "{name}" {{\n{_assignments(computed)}{body or ""}}}'

    blocks = r'^(resource|data) "(\w+)" "(\w+)" \{(\n.*?^)?\}'
    return re.sub(blocks, complete, text, flags=re.MULTILINE | re.DOTALL)


def _computed(kind: str, name: str, body: str) -> dict[str, str]:
    if re.search(r"^  for_each ", body, re.MULTILINE):
        name += "-${each.key}"
    if kind == "aws_iam_role":
        path = re.search(r'^  path += "(.*)"', body, re.MULTILINE)
        arn = f"arn:{PARTITION}:iam::{ACCOUNT}:role{path[1] if path else '/'}{name}"
        return {"name": name, "arn": arn}
    computed = {"arn": f"arn:{PARTITION}:{kind}:{REGION}:{ACCOUNT}:{name}"} if kind in WITH_ARN else {}
    return computed | ({"url": f"https://queues/{name}"} if kind == "aws_sqs_queue" else {})


def _assignments(values: dict[str, Any]) -> str:
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items())


def _arguments(node: Any) -> Any:
    if isinstance(node, list):
        return [_arguments(it) for it in node]
    if isinstance(node, dict):
        return {name: _arguments(it) for name, it in node.items() if name not in NOT_ARGUMENTS}
    return node
