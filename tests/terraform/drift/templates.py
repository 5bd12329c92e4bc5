"""What a template would make: SAM's own expansion, with conditions and functions worked out."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
from samtranslator.parser.parser import Parser
from samtranslator.translator.translator import Translator
from samtranslator.yaml_helper import yaml_parse

from drift import ACCOUNT, DNS_SUFFIX, PARTITION, REGION, STACK

NO_VALUE = object()
PSEUDO_PARAMETERS = {
    "AWS::AccountId": ACCOUNT,
    "AWS::NoValue": NO_VALUE,
    "AWS::Partition": PARTITION,
    "AWS::Region": REGION,
    "AWS::StackId": f"arn:{PARTITION}:cloudformation:{REGION}:{ACCOUNT}:stack/{STACK}/id",
    "AWS::StackName": STACK,
    "AWS::URLSuffix": DNS_SUFFIX,
}
# Gives a resource's attribute by logical id and name. `Ref` counts as a name.
Attributes = Callable[[str, str], str]


@dataclass(frozen=True)
class Template:
    # Each resource's `Type` and `Properties`, and any other attribute that has an effect.
    resources: dict[str, dict[str, Any]]
    outputs: dict[str, Any]


def load(path: Path) -> Any:
    return yaml_parse(path.read_text())


def evaluate(
    path: Path, parameters: dict[str, str], attributes: Attributes, imports: dict[str, str]
) -> Template:
    template = load(path)
    if "Transform" in template:
        template = _expanded(template)
    declared = template["Parameters"]
    given = {name: parameters.get(name, it.get("Default")) for name, it in declared.items()}
    values = {
        name: str(it).split(",") if declared[name]["Type"] == "CommaDelimitedList" else str(it)
        for name, it in given.items()
    }
    resolve = _Resolver(template, PSEUDO_PARAMETERS | values, attributes, imports)
    ignored = ("Condition", "DependsOn", "Metadata")
    return Template(
        resources={
            name: {key: resolve(value) for key, value in it.items() if key not in ignored}
            for name, it in template["Resources"].items()
            if "Condition" not in it or resolve.holds(it["Condition"])
        },
        outputs={name: resolve(it["Value"]) for name, it in template.get("Outputs", {}).items()},
    )


def _expanded(template: Any) -> Any:
    for resource in template["Resources"].values():
        if "CodeUri" in resource["Properties"]:
            resource["Properties"]["CodeUri"] = "s3://code/function.zip"
    # The session only names the region: the translator makes no client.
    translator = Translator({}, Parser(), boto_session=boto3.Session(region_name=REGION))
    return translator.translate(template, {})


@dataclass(frozen=True)
class _Resolver:
    template: Any
    values: dict[str, Any]
    attributes: Attributes
    imports: dict[str, str]

    def __call__(self, node: Any) -> Any:
        if isinstance(node, list):
            return [it for it in map(self, node) if it is not NO_VALUE]
        if not isinstance(node, dict):
            return node
        if len(node) == 1:
            [(name, argument)] = node.items()
            if name in ("Ref", "Condition") or name.startswith("Fn::"):
                return self._call(name.removeprefix("Fn::"), argument)
        return {name: it for name, value in node.items() if (it := self(value)) is not NO_VALUE}

    def holds(self, condition: str) -> bool:
        return bool(self(self.template["Conditions"][condition]))

    def _named(self, name: str) -> Any:
        resource, _, attribute = name.partition(".")
        return (
            self.values[name] if name in self.values else self.attributes(resource, attribute or "Ref")
        )

    def _substituted(self, text: str, own: dict[str, str]) -> str:
        return re.sub(r"\$\{(.*?)\}", lambda it: str(own.get(it[1]) or self._named(it[1])), text)

    def _call(self, function: str, argument: Any) -> Any:
        if function == "If":
            return self(argument[1] if self.holds(argument[0]) else argument[2])
        match function, self(argument):
            case "Ref", name:
                return self._named(name)
            case "GetAtt", parts:
                return self._named(".".join(parts))
            case "Sub", str(text):
                return self._substituted(text, {})
            case "Sub", [text, own]:
                return self._substituted(text, own)
            case "ImportValue", name:
                return self.imports[name]
            case "FindInMap", [mapping, key, field]:
                return self.template["Mappings"][mapping][key][field]
            case "Join", [separator, parts]:
                return separator.join(parts)
            case "Split", [separator, text]:
                return text.split(separator)
            case "Select", [index, items]:
                return items[index]
            case "Condition", name:
                return self.holds(name)
            case "Equals", [left, right]:
                return left == right
            case "Not", [holds]:
                return not holds
            case "And", conditions:
                return all(conditions)
            case "Or", conditions:
                return any(conditions)
        raise NotImplementedError(f"teach {__name__} the function {function}")
