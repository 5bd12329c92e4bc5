"""What a table format gives the referee. The package `NAME_lives` offers it as `library(folder)`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from recording import Op

Scope = Literal["timeline", "table"]
Settings = Mapping[str, str]
Files = Mapping[str, bytes]

# What a reader says of a table, as JSON values by facet. It names no absolute path. A facet that
# could not be read is `{"error": text}`. Facets whose names start with "rows" must also be right
# in the middle of an operation; the others are compared between operations.
Answer = dict[str, Any]


class LibraryFault(Exception):
    """The library threw, or did not read back what it had written."""


class Failure(Exception):
    """lakemirror did wrong. `kind` is the same for every failure of one check."""

    def __init__(self, kind: str, detail: object) -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


@dataclass(frozen=True)
class Commit:
    """`name` is that of no other commit in the table's life."""

    name: str
    is_on_main: bool = True


@dataclass(frozen=True)
class Script:
    """What a writer is to do. Equal scripts share one cached life, so all of it is JSON."""

    name: str
    settings: dict[str, str]
    operations: list[dict[str, Any]]


@dataclass(frozen=True)
class Step:
    """The requests of one operation, in order. A label's first word is the operation's kind."""

    label: str
    ops: list[Op]
    # The writer died or has yet to commit: a replica may lack these files, and may be behind.
    unfinished: bool = False
    # No order of writes can follow it, as with a restore: a replica may be rebuilt.
    rewrites: bool = False
    # The table is deleted and made anew: it may be held until the step ends.
    recreates: bool = False


class Rules(Protocol):
    """What is known of a format without its library. The module `NAME_lives.rules` is one."""

    # Seconds for which a mirror doubts that a table without commits was re-created.
    GRACE_AFTER_EMPTYING: int

    def left_behind(self, key: str, scope: Scope, source: Files) -> str | None:
        """The documented reason for which a mirror in sync may lack this object of the source."""

    def kept(self, key: str, scope: Scope, source: Files) -> str | None:
        """The documented reason for which a mirror in sync may differ from the source here."""

    def commit_made(self, op: Op) -> Commit | None:
        """The write that this request completes."""

    def commit_listed(self, point: Mapping[str, Any]) -> Commit:
        """The same for a line of `restore --list --json`."""


@runtime_checkable
class HidesGaps(Protocol):
    """Rules of a format in which a mirror cannot always tell that it has missed nothing."""

    def may_hide_a_gap(self, mirror_keys: Collection[str], source: Files) -> bool:
        """Whether only a rebuild can bring this mirror safely to the source."""


class Library(Protocol):
    """A format's real writer and reader. Every table lies directly in the library's folder."""

    @property
    def settings(self) -> Mapping[str, Sequence[str]]:
        """Each setting's values. The referee reports which pairs of them were covered."""

    def allows(self, chosen: Settings) -> bool:
        """Whether these settings, which may be only some, go together."""

    def script(self, seed: int) -> Script:
        """Cheap and repeatable. `coverage.choose` picks settings."""

    def write(self, script: Script, table: Path) -> list[Step]:
        """Writes a new table. Raises LibraryFault."""

    def read(self, script: Script, table: Path, scope: Scope) -> Answer:
        """Reads a source or a mirror; in scope `timeline`, only what such a mirror holds."""

    def rows(self, script: Script, table: Path) -> Any:
        """One facet of `read`, at less cost: the rows, as a reader finds them with no index."""

    def carry_on(self, script: Script, table: Path) -> None:
        """Writes to a promoted table and reads it. Raises LibraryFault if the rows are wrong.

        The source is meanwhile where `write` made it, and the referee checks that it is untouched.
        """

    def close(self) -> None:
        """Stops every process that it started."""
