"""The event rules, scored by the library that EventBridge runs. No emulator refuses a complex rule."""

import json
import subprocess
from pathlib import Path

from samtranslator.yaml_helper import yaml_parse

from rig import ROOT, TOOLS

# AWS does not publish it. Patterns that it is reported to accept score up to 9, and refused ones 12.
LIMIT = 10
JARS = [
    "software.amazon.event.ruler:event-ruler:2.0.1",
    "ch.randelshofer:fastdoubleparser:2.0.1",
    *(f"com.fasterxml.jackson.core:jackson-{it}:2.18.2" for it in ("annotations", "core", "databind")),
]


def complexities(patterns):
    folder = TOOLS / "event-ruler"
    for jar in JARS:
        if not (folder / ("-".join(jar.split(":")[1:]) + ".jar")).exists():
            copy = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy"
            flags = [f"-Dartifact={jar}", f"-DoutputDirectory={folder}"]
            subprocess.run(["mvn", "--quiet", "--batch-mode", copy, *flags], check=True)
    program = Path(__file__).with_name("RuleComplexity.java")
    command = ["java", "-cp", f"{folder}/*", program, *map(json.dumps, patterns)]
    return [int(line) for line in subprocess.check_output(command, text=True).split()]


def test_each_rule_is_simple_enough_and_two_merged_are_not():
    """test_deploy_templates.py and test_terraform_drift.py hold the other templates to the same keys."""
    resources = yaml_parse((ROOT / "template.yaml").read_text())["Resources"].values()
    rules = [it["Properties"]["EventPattern"] for it in resources if it["Type"] == "AWS::Events::Rule"]
    keys = [key for rule in rules[1:3] for key in rule["detail"]["object"]["key"]]
    *each, merged = complexities([*rules, {"detail": {"object": {"key": keys}}}])
    assert len(each) == 5 and max(each) <= LIMIT < merged, (each, merged)
