"""Replicas that have followed a recording with a retention."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recording import Recording, Step

from rig.binaries import Cli

KEEPING = ("--scope", "table", "--retain", "30d")


@dataclass(frozen=True)
class Followed:
    source: Path
    replica: Path
    # Each step, with the instant that `sync` printed after it.
    steps: list[tuple[Step, str]]


def follow(cli: Cli, recorded: Recording, folder: Path, steps: int | None = None) -> Followed:
    followed = Followed(folder / "lake/t", folder / "replica/t", [])
    for step in recorded.steps[:steps]:
        step.apply(followed.source)
        line = cli("sync", followed.source, followed.replica, *KEEPING, "--json").json[0]
        followed.steps.append((step, line["last_instant"]))
    return followed


def listed(cli: Cli, replica: Path | str, kind: str = "point") -> list[Any]:
    return [it for it in cli("restore", replica, "--list", "--json").json if it["type"] == kind]


def kept_files(replica: Path) -> list[Path]:
    return sorted(it for it in (replica / ".lakemirror/kept").rglob("*") if it.is_file())
