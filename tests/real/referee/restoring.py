"""Restores every point of a replica that keeps its data, and compares it with the source of then."""

import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

from referee import listing
from referee.contract import Commit, Failure, Files, Rules
from referee.judging import Judge, is_error
from referee.lives import Life
from referee.mirrors import Mirror

RETAIN = ["--retain", "1d"]


class Restorer:
    """Without a `judge` it checks which points there are, but not their rows."""

    def __init__(
        self, life: Life, mirror: Mirror, rules: Rules, judge: Judge | None, counts: Counter[str]
    ) -> None:
        self._mirror, self._rules, self._judge, self._counts = mirror, rules, judge, counts
        self._ops = life.ops
        # The requests that completed each commit. Hudi may run a compaction twice under one time.
        self._completions: dict[Commit, list[int]] = {}
        for requests, op in enumerate(self._ops, 1):
            if commit := rules.commit_made(op):
                self._completions.setdefault(commit, []).append(requests)
        # When a pass last left each commit as the replica's newest.
        self._shown: dict[Commit, float] = {}
        # The source's keys at that moment.
        self._keys_then: dict[Commit, set[str]] = {}

    def note_in_sync(self, requests: int, source: Files) -> None:
        for commit, (first, *_) in reversed(self._completions.items()):
            op = self._ops[first - 1]
            if first <= requests and commit.is_on_main and source.get(op.key) == op.data:
                self._shown[commit], self._keys_then[commit] = time.time(), set(source)
                return

    def check(self, scratch: Path) -> None:
        """Raises Failure. The older half of the window then expires, and the rest must not change."""
        points = self._points(must_have=list(self._shown))
        whole = {commit: self._restore(point, scratch, self._judge) for commit, point in points.items()}
        self._counts["points restored"] += len(whole)
        if len(self._shown) < 2:
            return
        window = time.time() - sorted(self._shown.values())[len(self._shown) // 2 - 1]
        mirror = self._mirror
        retain = ("--retain", f"{round(window * 1000)}ms")
        mirror.lakemirror("sync", mirror.source_url, mirror.url, "--scope", "table", *retain)
        horizon = time.time() - window + 0.001
        in_window = [it for it, shown in self._shown.items() if shown > horizon]
        remaining = self._points(must_have=in_window)
        for commit, point in remaining.items():
            now, before = self._restore(point, scratch, None).items(), whole.get(commit, {}).items()
            owed = self._keys_then[commit] if commit in in_window else set()
            if now < before and owed.isdisjoint(dict(before - now)) and self._judge:
                # A Paimon tag has no changelog, nor has the snapshot that a rollback makes of it.
                self._restore(point, scratch, self._judge)
            elif now != before:
                changed = sorted(key for key, _ in now ^ before)
                raise Failure("restore after an expiry", f"{point}: {changed}")
        self._counts["points restored again after an expiry"] += len(remaining)
        self._counts["points expired"] += len(whole) - len(remaining)

    def _points(self, must_have: list[Commit]) -> dict[Commit, Any]:
        run = self._mirror.lakemirror("restore", self._mirror.url, "--list")
        points = {self._rules.commit_listed(it): it for it in run.json if it["type"] == "point"}
        if run.code or (lacking := [it for it in must_have if it not in points]):
            gaps = [it for it in run.json if it["type"] == "gap"]
            raise Failure("restore --list", run.stderr if run.code else f"it lacks {lacking}: {gaps}")
        if unmade := [it for it in points if it not in self._completions]:
            raise Failure("restore --list", f"the source never made {unmade}")
        return points

    def _restore(self, point: Any, table: Path, judge: Judge | None) -> Files:
        run = self._mirror.lakemirror("restore", self._mirror.url, str(table), "--as-of", point["point"])
        if run.code:
            raise Failure("restore", run.stderr)
        try:
            if judge:
                self._compare_rows(point, table, judge)
            return listing.files_in(table)
        finally:
            shutil.rmtree(table)

    def _compare_rows(self, point: Any, table: Path, judge: Judge) -> None:
        found, expected = judge.rows(table), []
        for requests in self._completions[self._rules.commit_listed(point)]:
            expected.append(judge.source_rows(requests))
            if found == expected[-1] or is_error(expected[-1]):
                name = "unreadable in the source" if is_error(expected[-1]) else "with the source's rows"
                self._counts[f"restored points {name}"] += 1
                return
        raise Failure("restored rows", f"{point}: {found} in place of {expected}")
