"""All that a release stored in buckets, DynamoDB, SQS and SQLite, to be opened by later ones.

To record it, run `python -m rig.stored VERSION` with pytest's paths as PYTHONPATH, and with that
release's binaries in LAKEMIRROR_BIN_DIR.
"""

import io
import json
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

import recording
import zstandard

from rig import ROOT, emulator, events
from rig import function as functions
from rig.binaries import Cli
from rig.bucket import Bucket
from rig.emulator import Emulator
from rig.function import Function
from rig.lakes import PROPERTIES

HERE = ROOT / "tests/fixtures/released"
STATE_FILE = ".local/state/lakemirror/state.db"


@dataclass(frozen=True)
class Stored:
    """The buckets' names are in markers and checkpoints, so they are fixed."""

    source: Bucket
    mirror: Bucket

    @classmethod
    def create(cls, aws: Emulator) -> "Stored":
        source, mirror = (Bucket(aws.client("s3"), f"released-{it}") for it in ("source", "mirror"))
        for bucket in (source, mirror):
            bucket.s3.create_bucket(Bucket=bucket.name)
        return cls(source, mirror)

    def restore(self, version: str, function: Function, cli: Cli) -> list[events.Event]:
        """Returns the messages that were still in the queues."""
        members = recording.unpack(HERE / f"{version}.tar.zst")
        for name, bucket in (("source/", self.source), ("mirror/", self.mirror)):
            bucket.upload(
                {key.removeprefix(name): it for key, it in members.items() if key.startswith(name)}
            )
        for item in json.loads(members["dynamodb.json"]):
            function.aws.client("dynamodb").put_item(TableName=function.state_table, Item=item)
        (cli.home / STATE_FILE).parent.mkdir(parents=True)
        for name in (it for it in members if it.startswith("state.db")):
            (cli.home / STATE_FILE).with_name(name).write_bytes(members[name])
        return list(json.loads(members["messages.json"]))

    def record(self, function: Function, cli: Cli) -> dict[str, bytes]:
        """Leaves each table in the condition that its name says."""
        source, mirror = self.source, self.mirror
        files = recording.load("v9_cow").files(2)

        def wake(table: str) -> None:
            function.invoke(events.sqs(events.event_bridge(source.name, f"{table}/{PROPERTIES}")))

        def resync(table: str) -> None:
            request = {"resync": {"requested": "2026-01-01T00:00:00Z", "deep": False}}
            function.amend(mirror.url(table), controls=json.dumps(request))
            wake(table)

        name = function.subscribe(source.url("stack"), mirror.url("stack"), scope="table")
        for table in ("stack/in_sync", "stack/set_aside", "stack/redoing"):
            source.upload(files, table)
            wake(table)
        source.delete(
            "stack/set_aside/"
            + max(it for it in files if it.endswith(".commit") and "metadata" not in it)
        )
        resync("stack/set_aside")
        function.proxy.rule = lambda request: (
            (403, "AccessDenied")
            if request.operation == "PUT"
            and request.path.split("?")[0].endswith(f"redoing/{PROPERTIES}")
            else None
        )
        resync("stack/redoing")
        function.proxy.rule = lambda _: None

        # Followed commit by commit, it lacks the markers of partitions that began with a log.
        for step in recording.load("lives/v9_log_only").steps:
            source.apply(step.ops, "stack/lacks_markers")
            wake("stack/lacks_markers")

        small_plans = {"scope": "table", "settings": {"filesPerPlan": 4}}
        function.subscribe(source.url("sharing"), mirror.url("sharing"), **small_plans)
        source.upload(files, "sharing")
        wake("sharing")
        function.handle({"lakemirror": "sweep"})
        messages = function.take(function.backfill, wait=20) + function.take(function.backfill, wait=20)
        assert {"share", "table", "sweep"} <= {it["lakemirror"] for it in messages}, (name, messages)

        pair = (source.url("stack/in_sync"), mirror.url("cli"))
        cli("subscribe", *pair, "--scope", "table")
        cli("sync", *pair, "--scope", "table")
        cli("pause", "--all")

        items = function.aws.client("dynamodb").scan(TableName=function.state_table)["Items"]
        return {
            **{f"source/{key}": data for key, data in source.files().items()},
            **{f"mirror/{key}": data for key, data in mirror.files().items()},
            **{
                it.name: it.read_bytes()
                for it in (cli.home / STATE_FILE).parent.iterdir()
                if it.is_file()
            },
            "dynamodb.json": json.dumps(items, indent=1).encode(),
            "messages.json": json.dumps(messages, indent=1).encode(),
        }


def main(version: str) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        emulator.running(Path(folder)) as aws,
        functions.running(aws, Path(folder)) as function,
    ):
        members = Stored.create(aws).record(function, Cli(Path(folder), aws.env))
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    (HERE / f"{version}.tar.zst").write_bytes(zstandard.compress(packed.getvalue(), 19))


if __name__ == "__main__":
    main(sys.argv[1])
