"""What a benchmark stands on: the servers, the three tools, and a place for its figures."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.server import Server, Trace
from rig import TOOLS, function
from rig.binaries import binary
from rig.emulator import Emulator, offline_environment

US = "lakemirror"
PEERS = ("rclone", "s5cmd")
MB = 1_000_000
IN_FLIGHT = "256"


@dataclass(frozen=True)
class Measured:
    """One run of a program. `memory` is its peak resident size in bytes."""

    seconds: float
    cpu_seconds: float
    memory: int
    trace: Trace
    stdout: Path
    started: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.memory / MB:.0f} MB, {len(self.trace):,} requests"


@dataclass(frozen=True)
class Stand:
    aws: Emulator
    server: Server
    folder: Path
    divisor: int
    traces: Path | None

    def size(self, full: int) -> int:
        """A workload's size, made smaller for a quick try."""
        return max(full // self.divisor, 1)

    def report(self, work: str, figure: str, target: str = "", met: bool | None = None) -> None:
        verdict = {None: "", True: "met", False: "**missed**"}[met]
        print(f"| {work} | {figure} | {target} | {verdict} |", flush=True)

    def report_growth(self, work: str, **factors: float) -> None:
        """For ten times the work. Linear is ten times the time or memory, with a fifth for noise."""
        figure = ", ".join(f"{name} x{factor:.1f}" for name, factor in factors.items())
        self.report(work, figure, "linear", max(factors.values()) <= 12)

    def keep(self, name: str, trace: Trace) -> None:
        if self.traces:
            lines = (f"{it.round_trip} {it.operation} {it.target}\n" for it in trace.requests)
            (self.traces / f"{name}.txt").write_text("".join(lines))

    def lakemirror(self, *args: str | Path) -> Measured:
        return self._measure(binary(US), *args)

    def copy(self, tool: str, source: str, mirror: str) -> Measured:
        """Makes `mirror` the same as `source`, with the tool at its fastest settings."""
        if tool == US:
            return self.lakemirror("sync", source, mirror, "--scope", "table")
        program = TOOLS / "peers" / "bin" / tool
        if tool == "s5cmd":
            flags = ["--log", "error", "--numworkers", IN_FLIGHT]
            return self._measure(program, *flags, "sync", "--delete", f"{source}/*", f"{mirror}/")
        flags = ["--fast-list", "--checksum", "--s3-no-check-bucket", "--s3-no-head"]
        flags += ["--transfers", IN_FLIGHT, "--checkers", IN_FLIGHT]
        remotes = (url.replace("s3://", "s:") for url in (source, mirror))
        return self._measure(program, "sync", *flags, *remotes)

    @contextlib.contextmanager
    def function(self) -> Iterator[function.Function]:
        """The function's binary, with a state table of its own."""
        endpoint = {"AWS_ENDPOINT_URL": self.server.endpoint}
        with function.running(self.aws, self.folder, endpoint) as started:
            yield started

    @contextlib.contextmanager
    def watch(self, *args: str) -> Iterator[subprocess.Popen[bytes]]:
        command = [str(binary(US)), "watch", *args]
        with subprocess.Popen(command, env=self._environment(), stdout=subprocess.DEVNULL) as watch:
            try:
                yield watch
            finally:
                watch.terminate()

    def _environment(self) -> dict[str, str]:
        endpoint = self.server.endpoint
        return offline_environment(endpoint) | {
            "HOME": str(self.folder),
            "RCLONE_CONFIG": os.devnull,
            "RCLONE_CONFIG_S_ENDPOINT": endpoint,
            "RCLONE_CONFIG_S_ENV_AUTH": "true",
            "RCLONE_CONFIG_S_PROVIDER": "Minio",
            "RCLONE_CONFIG_S_TYPE": "s3",
            "S3_ENDPOINT_URL": endpoint,
        }

    def _measure(self, *command: str | Path) -> Measured:
        env = self._environment()
        peak, stdout, stderr = (self.folder / name for name in ("peak", "stdout", "stderr"))
        # A child of this large process would inherit its peak memory. One of GNU time's does not.
        timed: list[str | Path] = ["/usr/bin/time", "--format=%M", f"--output={peak}", *command]
        self.server.take()
        with stdout.open("wb") as out, stderr.open("wb") as errors:
            started = time.perf_counter()
            with subprocess.Popen(timed, env=env, stdout=out, stderr=errors) as process:
                _, status, usage = os.wait4(process.pid, 0)
                seconds = time.perf_counter() - started
        assert status == 0, f"{command} failed:\n{stderr.read_text()[-2000:]}"
        memory = int(peak.read_text()) * 1024
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return Measured(seconds, cpu_seconds, memory, self.server.take(), stdout, started)


def next_second() -> None:
    """S3 tells times in seconds, and a copy made in its original's second is compared again."""
    time.sleep(1.01 - time.time() % 1)
