"""Hudi as the referee sees it."""

import base64
import contextlib
import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from recording import Op

from hudi_lives import faults, reader, scripts, settings, spark
from hudi_lives.jvm import Jvm, explain
from hudi_lives.writer import LONG, Writer
from referee import coverage
from referee.contract import Answer, Library, LibraryFault, Scope, Script, Settings, Step

RELEASES = ("0.12.3", "0.13.1", *["0.15.0"] * 4, *["1.1.1"] * 5, *["1.2.0"] * 5)
UNFINISHED = {"begin", "begin_rescale"}
REWRITING = {"restore", "change_version", "change_type", "unschedule_compaction"}


class Hudi:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._jvms: dict[str, Jvm] = {}
        self._aliases = itertools.count()

    @property
    def settings(self) -> Mapping[str, Sequence[str]]:
        return settings.VALUES

    def allows(self, chosen: Settings) -> bool:
        return settings.allows(chosen)

    def script(self, seed: int) -> Script:
        dice = random.Random(seed)
        # Many values demand a merge-on-read table, a new release or a metadata table, and
        # would crowd out the others.
        first = {"type": dice.choice(("cow", "mor", "mor")), "release": dice.choice(RELEASES)}
        if dice.random() < 0.25:
            first["metadata_table"] = "off"
        last: list[scripts.Operation] = []
        if seed % spark.EVERY == spark.EVERY - 1:
            first, last = spark.episode(seed, dice)
        chosen = coverage.choose(self, dice, first)
        assert chosen
        return Script(str(seed), chosen, scripts.operations_of(chosen, random.Random(-seed), last))

    def write(self, script: Script, table: Path) -> list[Step]:
        writer = Writer(self._jvm, script.settings, table.name)
        steps = [self._perform(writer, dict(operation)) for operation in script.operations]
        _check_versions(script, steps)
        faults.check_archives(steps)
        faults.check_rollbacks(steps)
        faults.check_restores(steps)
        (rows,) = reader.read(writer.jvm, writer.base, "table", only="rows by listing").values()
        if isinstance(rows, list):
            kept = {f"t{trip}" for trip in scripts.sure_trips(script.operations)}
            if lost := kept - {row["id"] for row in rows}:
                raise LibraryFault(f"Hudi has lost the rows {sorted(lost)}")
        return [step for step in steps if step.ops]

    def read(self, script: Script, table: Path, scope: Scope) -> Answer:
        return self._read(script, table, scope, only="")

    def rows(self, script: Script, table: Path) -> Any:
        (rows,) = self._read(script, table, "table", only="rows by listing").values()
        return rows

    def _read(self, script: Script, table: Path, scope: Scope, only: str) -> Answer:
        jvm = self._jvm(script.settings["release"])
        jvm.move_to(script.settings["zone"])
        with self._alias(table) as name:
            return reader.read(jvm, f"{script.settings['storage']}://lake/{name}", scope, only)

    def carry_on(self, script: Script, table: Path) -> None:
        writer = Writer(self._jvm, script.settings, table.name)
        writer.resume(script.operations)
        # The in-memory index knows nothing of rows that another process wrote, and the Java
        # client's indexes find no key without the meta fields. An update would be a second row.
        finds_no_keys = (
            script.settings["index"] == "in_memory" or script.settings["meta_fields"] == "off"
        )
        trips = [9, 11] if finds_no_keys else [0, 4, 11]
        before = self._rows(writer)
        for operation in (scripts.do("settle"), scripts.upsert(*trips)):
            self._perform(writer, operation)
        written = {f"t{trip}": LONG + writer.fare for trip in trips}
        expected = sorted([*written.items(), *(it for it in before if it[0] not in written)])
        if (after := self._rows(writer)) != expected:
            raise LibraryFault(f"after a write Hudi reads {after}, and not {expected}")

    def close(self) -> None:
        while self._jvms:
            self._jvms.popitem()[1].close()

    def _jvm(self, release: str) -> Jvm:
        if release not in self._jvms:
            self._jvms[release] = Jvm(release, self._folder)
        return self._jvms[release]

    @contextlib.contextmanager
    def _alias(self, table: Path) -> Iterator[str]:
        """A name that the JVM has never seen, as Hudi caches blocks and schemas by their path."""
        alias = table.rename(self._folder / f"alias{next(self._aliases)}")
        try:
            yield alias.name
        finally:
            alias.rename(table)

    def _rows(self, writer: Writer) -> list[tuple[str, int]]:
        first, second = reader.read(writer.jvm, writer.base, "table", only="rows").values()
        if first != second or "error" in first:
            raise LibraryFault(f"Hudi reads {first} by the metadata table, and {second} by listing")
        return [(row["id"], row["fare"]) for row in first]

    def _perform(self, writer: Writer, operation: scripts.Operation) -> Step:
        name, death = operation.pop("do"), operation.pop("die", None)
        label, recreates = operation.pop("label", name), operation.pop("recreates", False)
        if death:
            writer.jvm.bucket.dieAfter(*death)
        try:
            getattr(writer, name)(**operation)
            failure = None
        except Py4JJavaError as error:
            failure = explain(error)
            writer.jvm.await_workers()
        if died := writer.jvm.bucket.revive():
            writer.expire_lock()
        journal = writer.jvm.bucket.drain()
        if failure and not died:
            raise LibraryFault(f"{name} on {writer.jvm.release}: {failure}")
        ops = []
        for line in journal.splitlines():
            _, path, *put = line.split("\t")
            key = path.partition("/")[2]
            ops.append(Op(key, base64.b64decode(put[1]), int(put[0])) if put else Op(key))
        label = " ".join([label, *map(str, operation.get("trips", [])), *["(dies)"] * died])
        return Step(
            label,
            ops,
            unfinished=died or name in UNFINISHED,
            rewrites=name in REWRITING,
            recreates=recreates,
        )


def _check_versions(script: Script, steps: list[Step]) -> None:
    """Hudi ignores a version that it is given in the wrong way, and coverage would then be a lie."""
    stored = (op.data for step in steps for op in step.ops if op.key == ".hoodie/hoodie.properties")
    versions = re.findall(r"hoodie\.table\.version=(\d)", b"".join(filter(None, stored)).decode())
    wanted = script.settings["version"]
    if (versions[0], versions[-1]) != (wanted[0], wanted[-1]):
        raise RuntimeError(f"{script.name} has the table versions {versions}, and not {wanted}")


def library(folder: Path) -> Library:
    return Hudi(folder)
