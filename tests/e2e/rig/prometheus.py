"""Scraping `watch --metrics`, and Prometheus's own checker."""

import contextlib
import re
import shutil
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rig import TOOLS
from rig.binaries import Cli
from rig.lakes import background

PROMTOOL = shutil.which("promtool") or shutil.which("promtool", path=TOOLS / "prometheus/usr/bin")


def promtool(*args: str | Path, stdin: str = "") -> None:
    """Asserts that it finds no fault."""
    run = subprocess.run([str(PROMTOOL), *args], input=stdin, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


@dataclass(frozen=True)
class Exporter:
    process: "subprocess.Popen[str]"
    address: str

    def get(self, path: str) -> tuple[int, str]:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self.address}{path}", timeout=120) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def values(self, metric: str, label: str = "table") -> dict[str, float]:
        """The series of `lakemirror_METRIC`, by one of their labels as the text shows it."""
        status, text = self.get("/metrics")
        assert status == 200, text
        series = rf'^lakemirror_{metric}\{{(?:.*,)?{label}="((?:[^"\\]|\\.)*)".*\}} (\S+)$'
        return {name: float(value) for name, value in re.findall(series, text, re.MULTILINE)}


@contextlib.contextmanager
def watching(cli: Cli, *args: str | Path) -> Iterator[Exporter]:
    """Runs `watch` with its metrics on a free loopback port."""
    with background(cli, "watch", *args, "--metrics", "127.0.0.1:0") as process:
        assert process.stderr
        line = process.stderr.readline()
        served = re.fullmatch(r"Serving http://(\S+)/metrics\n", line)
        assert served, line
        yield Exporter(process, served[1])
