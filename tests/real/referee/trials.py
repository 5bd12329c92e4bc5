"""One script from start to end: written or taken from the cache, then followed in both scopes."""

import contextlib
import functools
import importlib
import random
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from recording import files_after

from referee import following, listing, lives, mirrors
from referee.contract import Failure, Library, LibraryFault, Rules, Scope, Script
from referee.following import Follower
from referee.judging import Judge
from referee.lives import Life
from referee.restoring import RETAIN
from rig import TOOLS, emulator

# Of the seeded lives, this share is followed with a retention, and restored.
RETAINING = 0.3
SCOPES: tuple[Scope, ...] = ("timeline", "table")


def rules_of(format_name: str) -> Rules:
    return cast(Rules, importlib.import_module(f"{format_name}_lives.rules"))


def flags_for(life: Life, retains: bool) -> list[str]:
    recreates = any(step.recreates for step in life.steps)
    return [*["--follow-recreated"] * recreates, *RETAIN * retains]


@dataclass
class Verdict:
    failures: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)


class Referee:
    """`folder` is empty scratch space. The cache lies with the installed tools."""

    def __init__(self, format_name: str, folder: Path) -> None:
        self._folder = folder
        self._rules = rules_of(format_name)
        self._cache = TOOLS / "real" / "lives" / format_name
        self._cache.mkdir(parents=True, exist_ok=True)
        self.library: Library = importlib.import_module(f"{format_name}_lives.library").library(folder)
        self._running = contextlib.ExitStack()
        self._running.callback(self.library.close)

    def close(self) -> None:
        self._running.close()

    @functools.cached_property
    def _aws(self) -> emulator.Emulator:
        (folder := self._folder / ".aws").mkdir()
        return self._running.enter_context(emulator.running(folder))

    def _cached(self, script: Script, extension: str) -> Path:
        return self._cache / f"{script.name}-{lives.fingerprint(script)}{extension}"

    def life_of(self, script: Script) -> Life:
        """Raises LibraryFault if the writer throws."""
        archive, fault = self._cached(script, lives.EXTENSION), self._cached(script, ".fault")
        if fault.exists():
            raise LibraryFault(fault.read_text())
        if archive.exists():
            return lives.load(archive)
        try:
            with self._scratch():
                table = self._folder / lives.source_name(script)
                life = Life(script, self.library.write(script, table))
                if differing := files_after(life.ops).items() ^ listing.files_in(table).items():
                    keys = sorted({key for key, _ in differing})
                    raise RuntimeError(f"{script.name}: the journal and the table differ in {keys}")
        except LibraryFault as error:
            fault.write_text(str(error))
            raise
        self._cached(script, ".json").unlink(missing_ok=True)
        life.save(archive)
        return life

    def judge_of(self, life: Life) -> Judge:
        return Judge(self.library, life, self._folder, self._cached(life.script, ".json"))

    def try_life(self, life: Life, round_number: int, by_function: bool) -> Verdict:
        """Each round has other passes. The function takes the place of the CLI in one scope."""
        verdict, name = Verdict(), life.script.name
        function_scope = (
            random.Random(name).choice(("timeline", "table", "table")) if by_function else None
        )
        for scope in SCOPES:
            driver = "function" if scope == function_scope else "cli"
            schedule = following.schedule_of(life, scope, round_number)
            source = self._folder / lives.source_name(life.script)
            is_chosen = random.Random(f"{name} {round_number}").random() < RETAINING
            flags = flags_for(life, retains=scope == "table" and (is_chosen or not name.isdigit()))
            with self._scratch(), contextlib.ExitStack() as running:
                source.mkdir()
                mirror: mirrors.Mirror
                if driver == "function":
                    mirror = running.enter_context(mirrors.by_function(self._aws, source, scope, flags))
                else:
                    mirror = mirrors.CliMirror(source, scope, flags)
                verdict.counts[f"followed by the {driver} in scope {scope}"] += 1
                follower = Follower(
                    life, source, mirror, self._rules, self.judge_of(life), verdict.counts
                )
                try:
                    follower.follow(schedule)
                except Failure as failure:
                    earlier = [it for it in schedule.passes if it < follower.requests]
                    where = f"{driver}, scope {scope}, {follower.place}, after passes at {earlier}"
                    verdict.failures.append(f"{str(failure)[:1500]}\n    {where}")
                    verdict.counts[f"failed: {failure.kind}"] += 1
        return verdict

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[None]:
        """Removes the tables that were made meanwhile. What a library keeps is older, or hidden."""
        before = set(self._folder.iterdir())
        try:
            yield
        finally:
            for path in set(self._folder.iterdir()) - before:
                if path.is_dir() and not path.name.startswith("."):
                    shutil.rmtree(path)
