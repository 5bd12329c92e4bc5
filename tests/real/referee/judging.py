"""Asks the library about tables, and remembers each answer by the table's content."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from referee import listing
from referee.contract import Answer, Library, LibraryFault, Scope
from referee.lives import Life


def is_error(facet: Any) -> bool:
    return isinstance(facet, dict) and "error" in facet


def rows_of(answer: Answer) -> Answer:
    return {name: facet for name, facet in answer.items() if name.startswith("rows")}


def contrast(found: Answer, expected: Answer) -> list[str]:
    """Names the facets that differ, but for those that the library cannot read in the source."""
    return [
        f"{name}: {_only_in(found.get(name), facet)} in place of {_only_in(facet, found.get(name))}"
        for name, facet in expected.items()
        if found.get(name) != facet and not is_error(facet)
    ]


def _only_in(facet: Any, other: Any) -> Any:
    if isinstance(facet, list) and isinstance(other, list):
        return [item for item in facet if facet.count(item) > other.count(item)]
    return facet


class Judge:
    """Following a life again with a mended binary needs a JVM only where the mirror is new."""

    def __init__(self, library: Library, life: Life, folder: Path, memory: Path) -> None:
        self._library, self._life, self._folder, self._memory = library, life, folder, memory
        self._known: dict[str, Any] = json.loads(memory.read_text()) if memory.exists() else {}
        self._ended_ms = max(op.mtime_ms for op in life.ops)

    def read(self, table: Path, scope: Scope) -> Answer:
        answer: Answer = self._recall(
            scope, table, lambda: self._library.read(self._life.script, table, scope)
        )
        return answer

    def read_source(self, requests: int, scope: Scope) -> Answer:
        """The source as it was after this many requests."""
        with self._source_after(requests) as past:
            return self.read(past, scope)

    def rows(self, table: Path) -> Any:
        return self._recall("rows", table, lambda: self._library.rows(self._life.script, table))

    def source_rows(self, requests: int) -> Any:
        with self._source_after(requests) as past:
            return self.rows(past)

    @contextlib.contextmanager
    def _source_after(self, requests: int) -> Iterator[Path]:
        past = self._folder / "past"
        self._life.replay(past, requests)
        try:
            yield past
        finally:
            shutil.rmtree(past)

    def carry_on(self, table: Path) -> str | None:
        """What went wrong when a writer took the table over."""

        def attempt() -> str | None:
            try:
                self._library.carry_on(self._life.script, table)
            except LibraryFault as fault:
                return str(fault)
            return None

        fault: str | None = self._recall("carry on", table, attempt)
        return fault

    def _recall(self, question: str, table: Path, ask: Callable[[], Any]) -> Any:
        digest = hashlib.sha256(question.encode())
        for key, path in sorted(listing.paths_in(table).items()):
            # Readers of Hudi's old timeline go by these times. All after the life's end are alike.
            modified = min(os.stat(path).st_mtime_ns // 1_000_000, self._ended_ms + 1)
            digest.update(f"\n{key} {modified}\n".encode() + Path(path).read_bytes())
        if (name := digest.hexdigest()) not in self._known:
            self._known[name] = json.loads(json.dumps(ask()))
            self._memory.write_text(json.dumps(self._known))
        return self._known[name]
