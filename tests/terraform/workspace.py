"""A folder with the configuration of docs/terraform.md, and OpenTofu confined to one emulator."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import ROOT, TOOLS
from rig.binaries import binary
from rig.deployment import FUNCTIONS, Deployment
from rig.emulator import REGION, ROOT_KEYS, Emulator, free_port
from rig.manual import shell_blocks

PAGE = "docs/terraform.md"
COMMANDS = [command for block in shell_blocks(PAGE) for command in block]
PLUGINS = TOOLS / "tofu-provider/plugins"
# With only a folder to install from, `init` asks no registry. The override spares every later
# command the checksum of 1.3 GB.
INSTALLATION = """provider_installation {{
  dev_overrides {{ "hashicorp/aws" = {} }}
  filesystem_mirror {{ path = {} }}
}}
"""
# All that the provider may call for these modules.
SERVICES = (
    *("cloudformation", "cloudwatch", "dynamodb", "events", "iam", "kms"),
    *("lambda", "logs", "s3", "s3control", "sqs", "sts"),
)


@dataclass(frozen=True)
class Workspace:
    aws: Emulator
    folder: Path

    @classmethod
    def create(cls, aws: Emulator, folder: Path) -> "Workspace":
        workspace = cls(aws, folder)
        shutil.copytree(ROOT / "infra/terraform", folder / "lakemirror/infra/terraform")
        _build_zips(aws, folder / "lakemirror/target/lambda")
        blocks = re.findall(r"^```hcl\n(.*?)^```", (ROOT / PAGE).read_text(), re.MULTILINE | re.DOTALL)
        # One emulator stands for both accounts, and each further provider takes seconds to start.
        (folder / "main.tf").write_text("\n".join(blocks).replace("aws.source", "aws"))
        provider = {
            "region": REGION,
            "access_key": ROOT_KEYS["AWS_ACCESS_KEY_ID"],
            "secret_key": ROOT_KEYS["AWS_SECRET_ACCESS_KEY"],
            "skip_metadata_api_check": True,
            "s3_use_path_style": True,
            "endpoints": dict.fromkeys(SERVICES, aws.endpoint),
        }
        workspace.write("providers", {"provider": {"aws": provider}})
        [package] = PLUGINS.glob("*/hashicorp/aws/*/*")
        (folder / "tofurc").write_text(
            INSTALLATION.format(*map(json.dumps, (str(package), str(PLUGINS))))
        )
        return workspace

    def write(self, name: str, configuration: dict[str, Any]) -> None:
        (self.folder / f"{name}.tf.json").write_text(json.dumps(configuration))

    def override(self, module: str, **arguments: Any) -> None:
        """Changes arguments of one of the page's modules, in place of earlier changes to it."""
        self.write(f"{module}_override", {"module": {module: arguments}})

    def run(self, command: str, code: int = 0) -> str:
        """Runs a `terraform` command, says yes if it asks, and returns what it printed."""
        # The dead proxy stops a request that no endpoint covers.
        proxies = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{free_port()}")
        settings = {
            "CHECKPOINT_DISABLE": "1",
            "HOME": str(self.folder),
            "TF_CLI_ARGS": "-no-color",
            "TF_CLI_CONFIG_FILE": str(self.folder / "tofurc"),
        }
        inherited = {name: it for name, it in self.aws.env.items() if not name.startswith("TF_")}
        done = subprocess.run(
            [TOOLS / "tofu/bin/tofu", *shlex.split(command.removeprefix("terraform "))],
            cwd=self.folder,
            env=inherited | proxies | settings,
            input="yes\n",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
            check=False,
        )
        assert done.returncode == code, f"`{command}` exited {done.returncode}:\n{done.stdout[-8000:]}"
        return done.stdout

    def outputs(self) -> dict[str, Any]:
        state = json.loads((self.folder / "terraform.tfstate").read_text())
        return {name: it["value"] for name, it in state["outputs"].items()}


class AppliedStack(Deployment):
    """The module `stack`, for those of a deployment's methods that need only its outputs."""

    def __init__(self, aws: Emulator, outputs: dict[str, Any]) -> None:
        super().__init__(aws, outputs["name"])
        self._outputs = {name.title().replace("_", ""): it for name, it in outputs.items()}

    def output(self, name: str) -> str:
        return str(self._outputs[name])


def _build_zips(aws: Emulator, folder: Path) -> None:
    """By the page's command, or from the debug binaries where `rig.deployment.build` takes those."""
    runs_here = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    if runs_here and not os.getenv("LAKEMIRROR_SKIP_SAM_BUILD"):
        [command] = (it for it in COMMANDS if it.startswith("cargo lambda "))
        env = aws.env | {"PATH": f"{TOOLS / 'sam/bin'}{os.pathsep}{os.environ['PATH']}"}
        env.setdefault("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
        subprocess.run(shlex.split(command), cwd=ROOT, env=env, check=True)
        shutil.copytree(ROOT / os.getenv("CARGO_TARGET_DIR", "target") / "lambda", folder)
        return
    for name in FUNCTIONS.values():
        (folder / name).mkdir(parents=True)
        subprocess.run(["strip", "-o", folder / name / "bootstrap", binary(name)], check=True)
        with zipfile.ZipFile(folder / name / "bootstrap.zip", "w", zipfile.ZIP_DEFLATED) as packed:
            packed.write(folder / name / "bootstrap", "bootstrap")
