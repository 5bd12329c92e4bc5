"""A life is a script and the requests that it led to, stored as a recording."""

import dataclasses
import hashlib
import io
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import recording
import zstandard
from recording import Op

from referee.contract import Script, Step
from rig import ROOT

EXTENSION = ".tar.zst"


def kept_folder(format_name: str) -> Path:
    """Where the lives lie that the tests replay."""
    return ROOT / "tests" / "fixtures" / format_name / "lives"


def fingerprint(script: Script) -> str:
    return hashlib.sha256(json.dumps(dataclasses.asdict(script)).encode()).hexdigest()[:12]


def source_name(script: Script) -> str:
    """The table's folder, which its plans name."""
    return f"source-{script.name}"


@dataclass(frozen=True)
class Life:
    script: Script
    steps: list[Step]

    @property
    def ops(self) -> list[Op]:
        return [op for step in self.steps for op in step.ops]

    def replay(self, table: Path, requests: int) -> None:
        """Makes a new folder into the table as it was after this many requests."""
        table.mkdir()
        for op in {op.key: op for op in self.ops[:requests]}.values():
            if op.data is not None:
                op.apply(table)

    def save(self, archive: Path, rows: list[Any] | None = None, schedules: Any = None) -> None:
        """As one solid archive, since most blobs are nearly alike.

        A life that is kept has `rows`, an item a step, and the `schedules` on which it failed.
        """
        blobs: dict[str, bytes] = {}

        def describe(op: Op) -> dict[str, Any]:
            if op.data is None:
                return {"op": "delete", "key": op.key}
            digest = hashlib.sha256(op.data).hexdigest()[:16]
            blobs[f"blobs/{digest}"] = op.data
            return {"op": "put", "key": op.key, "blob": digest, "mtime_ms": op.mtime_ms}

        steps = [
            vars(step) | {"ops": [describe(op) for op in step.ops], "rows": rows[n] if rows else None}
            for n, step in enumerate(self.steps)
        ]
        storage = self.script.settings.get("storage", "s3a")
        index = {
            "name": archive.name.removesuffix(EXTENSION),
            "base_path": f"{storage}://lake/{source_name(self.script)}",
            "script": dataclasses.asdict(self.script),
            "schedules": schedules or {},
            "steps": steps,
        }
        unpacked = io.BytesIO()
        with tarfile.open(fileobj=unpacked, mode="w", format=tarfile.USTAR_FORMAT) as tar:
            for name, data in ({"recording.json": json.dumps(index).encode()} | blobs).items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        archive.parent.mkdir(parents=True, exist_ok=True)
        archive.write_bytes(
            zstandard.ZstdCompressor(level=19 if rows else 3).compress(unpacked.getvalue())
        )


def load(archive: Path) -> Life:
    members = recording.unpack(archive)
    index = json.loads(members["recording.json"])
    flags = ("unfinished", "rewrites", "recreates")
    steps = [
        Step(
            it["label"],
            [recording.parse_op(op, members) for op in it["ops"]],
            *(it[flag] for flag in flags),
        )
        for it in index["steps"]
    ]
    return Life(Script(**index["script"]), steps)


def load_kept(format_name: str, name: str) -> tuple[Life, dict[str, Any]]:
    """A kept life, and its schedule in each scope that has one."""
    archive = kept_folder(format_name) / f"{name}{EXTENSION}"
    return load(archive), json.loads(recording.unpack(archive)["recording.json"]).get("schedules", {})
