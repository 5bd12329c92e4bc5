"""Paimon's released Java library as the referee's writer and reader, in a warm JVM a release."""

import base64
import functools
import json
import os
import random
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recording import Op

from paimon_lives import rules, scripts, settings
from referee import contract, coverage
from referee.contract import Answer, LibraryFault, Scope, Script, Settings, Step
from rig import TOOLS
from rig.emulator import offline_environment

JARS = TOOLS / "paimon"
# The tables are tiny, so warming up is most of the cost.
OPTIONS = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx1g", "-Xmn100m"]
OPTIONS += ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote", "-XX:-PrintWarnings"]
OPTIONS += ["-XX:+UseTransparentHugePages"]
# Paimon 1.1's scan fills a plain map of file indexes from a pool with a thread for each processor.
OPTIONS += ["-XX:ActiveProcessorCount=1"]
# Not among the settings: they only make a writer's buffers as small as its tables.
SMALL_BUFFERS = {
    "write-buffer-size": "2 mb",
    "page-size": "16 kb",
    "write.batch-size": "16",
    "read.batch-size": "16",
}


class Jvm:
    def __init__(self, release: str, folder: Path) -> None:
        scratch = folder / f".jvm-{release}"
        scratch.mkdir()
        class_path = os.pathsep.join(str(JARS / it) for it in ("lives", f"{release}/*", "common/*"))
        properties = [f"-Djava.io.tmpdir={scratch}", "-Duser.timezone=UTC"]
        self._process = subprocess.Popen(
            ["java", *OPTIONS, *properties, "-cp", class_path, "Server"],
            cwd=scratch,
            env=offline_environment() | {"LC_ALL": "C.UTF-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )

    def ask(self, request: Mapping[str, Any]) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError("Paimon's JVM has ended; run tests/real/install paimon")
        if "error" in (answer := json.loads(line)):
            raise LibraryFault(answer["error"])
        return answer["result"]

    def close(self) -> None:
        self._process.communicate()


class PaimonLibrary:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._jvms: dict[str, Jvm] = {}
        # Paimon writes Iceberg's metadata only for a table in a folder with such a name.
        self._database = folder / ".lake.db"
        self._database.symlink_to(folder)

    @property
    def settings(self) -> Mapping[str, Sequence[str]]:
        return {name: list(values) for name, values in settings.VALUES.items()}

    def allows(self, chosen: Settings) -> bool:
        return settings.allows(chosen)

    def script(self, seed: int) -> Script:
        dice = random.Random(seed)
        # Many values demand a new release or a primary key, and would crowd out the others.
        release = {"release": dice.choice(settings.RELEASES)}
        layout = dice.choice(
            [it for it in self.settings["layout"] if self.allows(release | {"layout": it})]
        )
        is_covering = seed < len(self._covering)
        chosen = (
            self._covering[seed]
            if is_covering
            else coverage.choose(self, dice, release | {"layout": layout})
        )
        assert chosen is not None
        return Script(str(seed), chosen, scripts.operations(chosen, dice))

    @functools.cached_property
    def _covering(self) -> list[dict[str, str]]:
        """The settings of the first seeds, in which every possible pair of values occurs."""
        dice, lives = random.Random(0), []
        missing = sorted(coverage.uncovered(self, [])[1])
        dice.shuffle(missing)
        while missing:
            given = dict(missing[0])
            chosen = coverage.choose(self, dice, given)
            for pair in missing:
                wider = dict(pair) | given
                is_new = len(wider) > len(given) and all(wider[name] == value for name, value in pair)
                if is_new and (fitting := coverage.choose(self, dice, wider)):
                    given, chosen = wider, fitting
            assert chosen is not None
            lives.append(chosen)
            covered = coverage.pairs_of(chosen)
            missing = [pair for pair in missing if pair not in covered]
        return lives

    def write(self, script: Script, table: Path) -> list[Step]:
        """The life ends before a step with which Paimon breaks its own table."""
        create, *rest = script.operations
        operations = [create | {"options": SMALL_BUFFERS | create["options"]}, *rest]
        stored: dict[str, bytes] = {}
        steps: list[Step] = []
        for step in self._ask(script, "write", table, operations=operations):
            ops = []
            for request in step["ops"]:
                key = request["key"]
                if request["op"] == "put":
                    stored[key] = base64.b64decode(request["base64"])
                    ops.append(Op(key, stored[key], request["mtime_ms"]))
                # On an object store, a file that was never closed never existed.
                elif key in stored:
                    del stored[key]
                    ops.append(Op(key, None, 0))
            if step["label"] == "broken" or not rules.is_whole(stored):
                shutil.rmtree(table)
                for op in (op for step in steps for op in step.ops):
                    op.apply(table)
                break
            steps.append(Step(step["label"], ops))
        return [step for step in steps if step.ops]

    def read(self, script: Script, table: Path, scope: Scope) -> Answer:
        answer: Answer = self._ask(script, "read", table, scope=scope)
        return answer

    def rows(self, script: Script, table: Path) -> Any:
        return self._ask(script, "rows", table)

    def carry_on(self, script: Script, table: Path) -> None:
        self._ask(script, "carry on", table)

    def close(self) -> None:
        for jvm in self._jvms.values():
            jvm.close()

    def _ask(self, script: Script, action: str, table: Path, **details: Any) -> Any:
        release = script.settings["release"]
        if release not in self._jvms:
            self._jvms[release] = Jvm(release, self._folder)
        return self._jvms[release].ask(
            {"do": action, "table": str(self._database / table.name), **details}
        )


def library(folder: Path) -> contract.Library:
    return PaimonLibrary(folder)
