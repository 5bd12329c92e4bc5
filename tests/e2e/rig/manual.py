"""The commands that the docs and `--help` show, and a shell that runs them as a reader would."""

import os
import re
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from rig import ROOT, TOOLS
from rig.binaries import binary
from rig.emulator import free_port

PAGES = ["README.md", *sorted(str(it.relative_to(ROOT)) for it in (ROOT / "docs").glob("*.md"))]


def shell_blocks(page: str) -> list[list[str]]:
    """The commands of each, without their remarks."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [_commands(block) for block in blocks]


def help_examples(help_text: str) -> list[str]:
    return _commands(help_text.split("Examples:\n")[1].split("\n\n")[0])


def _commands(script: str) -> list[str]:
    lines = re.sub(r" *\\\n *", " ", script).splitlines()
    return [re.sub(r" +# .*", "", line).strip() for line in lines if line.strip()]


@dataclass
class Shell:
    """`meanings` replaces the names and placeholders of the examples, which are its patterns."""

    folder: Path
    env: dict[str, str]
    meanings: dict[str, str] = field(default_factory=dict)

    def run(self, command: str) -> str:
        """Asserts success, and returns stdout. It says yes when asked, and stops `watch`."""
        for pattern, meaning in self.meanings.items():
            command = re.sub(pattern, meaning, command)
        if exported := re.fullmatch(r"export (\w+)=(\S+)", command):
            self.env[exported[1]] = exported[2]
            return ""
        # For SQS, version 1 of the AWS CLI ignores the variable. The dead proxy stops any other escape.
        command = re.sub("^aws ", 'aws --endpoint-url "$AWS_ENDPOINT_URL" ', command)
        proxies = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{free_port()}")
        folders = [binary("lakemirror").parent, TOOLS / "sam/bin", TOOLS / "aws/bin"]
        path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
        with subprocess.Popen(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=self.folder,
            env=self.env | proxies | {"HOME": str(self.folder), "PATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        ) as process:
            assert process.stdout
            printed = ""
            if "lakemirror watch" in command:
                while "in_sync" not in printed and (line := process.stdout.readline()):
                    printed += line
                os.killpg(process.pid, signal.SIGINT)
            printed += process.communicate("y\n", timeout=600)[0]
        assert process.returncode == 0, f"`{command}` exited {process.returncode}:\n{printed}"
        return printed
