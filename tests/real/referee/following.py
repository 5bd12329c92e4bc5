"""Replays a life request by request, mirrors it at some of them, and checks each outcome."""

import bisect
import functools
import itertools
import random
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from referee import listing
from referee.contract import Failure, HidesGaps, Rules, Scope
from referee.judging import Judge, contrast, is_error, rows_of
from referee.lives import Life
from referee.mirrors import Mirror, Outcome
from referee.restoring import Restorer
from rig.binaries import binary

# A true warning, of a limit that docs/replicas.md states. Only the function's mirror is in a bucket.
LATE_COPY = "table version 6 takes completion times from modification times"
PLAN = re.compile(r"\.(clustering|replacecommit)\.(requested|inflight)$")


@dataclass(frozen=True)
class Schedule:
    """Each number counts the requests that the source has had."""

    passes: list[int]
    # Here the mirror is also verified and read, as it is at the end.
    inspection: int
    promotion: int


def ends_of(life: Life) -> list[int]:
    return list(itertools.accumulate(len(step.ops) for step in life.steps))


def random_schedule(life: Life, dice: random.Random) -> Schedule:
    """From a mirror that keeps up from the start, to one that comes late and lags."""
    ends = ends_of(life)
    first = dice.choice((1, 1, dice.randint(1, ends[-1])))
    keeping_up = dice.choice((0.1, 0.4, 0.9))
    passes = {end for end in ends if end >= first and dice.random() < keeping_up}
    passes |= {dice.randint(first, ends[-1]) for _ in range(dice.choice((2, 5, 10)))}
    inspection = dice.choice(sorted(passes))
    return Schedule(sorted({*passes, ends[-1]}), inspection, dice.choice((inspection, ends[-1])))


def schedule_of(life: Life, scope: Scope, round_number: int) -> Schedule:
    return random_schedule(life, random.Random(f"{life.script.name} {scope} {round_number}"))


def kept_schedule(life: Life, kept: Any) -> Schedule:
    """The schedule that was kept with a life, or else a pass after every step."""
    ends = ends_of(life)
    return Schedule(**kept) if kept else Schedule(ends, ends[-1], ends[-1])


class Follower:
    """Without a `judge` it makes every check that needs no library. `counts` tallies the checks."""

    def __init__(
        self,
        life: Life,
        source: Path,
        mirror: Mirror,
        rules: Rules,
        judge: Judge | None,
        counts: Counter[str],
    ) -> None:
        self._life, self._source, self._mirror = life, source, mirror
        self._rules, self._judge, self._counts = rules, judge, counts
        self._restorer = Restorer(life, mirror, rules, judge, counts) if mirror.retains else None
        self._ends = ends_of(life)
        self.requests = 0
        self._files: dict[str, bytes] = {}
        self._unfinished: set[str] = set()
        self._was_in_sync = self._had_a_commit = False
        # Since the mirror was last in sync.
        self._deleted: set[str] = set()
        self._rewritten = False

    @property
    def _step_number(self) -> int:
        return bisect.bisect_left(self._ends, self.requests)

    @property
    def place(self) -> str:
        """Where the source stands, for a failure's report."""
        number, op = self._step_number, self._life.ops[self.requests - 1]
        step = f"step {number + 1}, {self._life.steps[number].label}, which ends at {self._ends[number]}"
        return f"request {self.requests} ({'delete' if op.data is None else 'put'} {op.key}) of {step}"

    @property
    def _settled(self) -> bool:
        return self.requests in self._ends and not self._life.steps[self._step_number].unfinished

    def follow(self, schedule: Schedule) -> None:
        """Raises Failure."""
        go_back: Callable[[], None] | None = None
        for requests in schedule.passes:
            self._write_until(requests)
            outcome = self._run_pass()
            if self._was_in_sync and requests in (schedule.inspection, self._ends[-1]):
                # A writer at work can look like a loss. A pass waits, but `verify` has no memory.
                if outcome.state == "in_sync":
                    self._verify()
                self._read(outcome)
            if self._was_in_sync and requests == schedule.promotion < self._ends[-1]:
                go_back = self._mirror.bookmark()
        if outcome.state == "in_sync":
            self._scrub()
            if self._restorer:
                self._restorer.check(self._source.with_name(f"restored-{self._source.name}"))
        if self._mirror.scope == "table" and self._was_in_sync:
            if go_back:
                go_back()
                self.requests = schedule.promotion
            self._promote()

    def _write_until(self, requests: int) -> None:
        for op in self._life.ops[self.requests : requests]:
            self.requests += 1
            step = self._life.steps[self._step_number]
            op.apply(self._source)
            self._mirror.notice(op)
            self._rewritten |= step.rewrites or step.recreates
            self._unfinished.discard(op.key)
            if op.data is None:
                del self._files[op.key]
                self._deleted.add(op.key)
            else:
                self._files[op.key] = op.data
            if step.unfinished:
                self._unfinished.add(op.key)

    def _run_pass(self) -> Outcome:
        mirror, step = self._mirror, self._life.steps[self._step_number]
        # A mirror that never saw an object which is now gone may have no way to catch up.
        mirrored = listing.paths_in(mirror.folder()).keys()
        unseen = self._deleted - mirrored
        overtaken = any(not self._rules.left_behind(key, mirror.scope, self._files) for key in unseen)
        overtaken |= isinstance(self._rules, HidesGaps) and self._rules.may_hide_a_gap(
            mirrored, self._files
        )
        outcome = mirror.run_pass(self._settled)
        grace = self._rules.GRACE_AFTER_EMPTYING
        if grace and self._settled and step.recreates and outcome.state == "behind":
            time.sleep(grace)
            outcome = mirror.run_pass(self._settled)
        self._counts["passes"] += 1
        self._counts["passes within an operation"] += not self._settled

        accepted: set[str | None] = {"in_sync"}
        if not self._settled:
            accepted |= {"behind", "backfilling"}
            if self._step_number == 0 or step.recreates:
                accepted |= {None}
            if step.recreates:
                accepted |= {"held"}
        if outcome.state not in accepted:
            raise Failure(outcome.state or "no table found", outcome.problem)
        is_limit = [LATE_COPY in warning["cause"] for warning in outcome.warnings]
        self._counts["warnings of a late copy of version 6 in a bucket"] += any(is_limit)
        if not all(is_limit):
            raise Failure("warning", outcome.warnings)
        if outcome.rebuilt and self._had_a_commit:
            if not (self._rewritten or overtaken):
                raise Failure("needless rebuild", "the mirror had all that the source has since deleted")
            self._counts["rebuilds"] += 1
        if outcome.state == "in_sync":
            self._was_in_sync = True
            # The first step makes the table. Until the second has arrived, a copy is a first copy.
            self._had_a_commit |= self.requests >= self._ends[1]
            if self._settled:
                self._rewritten, self._deleted = False, set()
                if self._restorer:
                    self._restorer.note_in_sync(self.requests, self._files)
            if self.requests in self._ends:
                self._compare_listings()
        return outcome

    def _compare_listings(self) -> None:
        mirrored = listing.files_in(self._mirror.folder())
        scope = self._mirror.scope
        unexplained, reasons = listing.differences(
            self._files, mirrored, scope, self._rules, self._unfinished
        )
        if unexplained:
            raise Failure("listing", unexplained)
        self._counts["listings compared"] += 1
        self._counts.update(f"listings with a difference: {reason}" for reason in reasons)

    def _verify(self) -> None:
        step = self._life.steps[self._step_number]
        if step.recreates and not self._settled:
            return
        run = self._mirror.lakemirror("verify", self._mirror.source_url, self._mirror.url, "--deep")
        results = [line["result"] for line in run.json if line["type"] == "table"]
        # An unfinished write may have appended to a log.
        if results != ["ok"] and ((self._settled and not self._unfinished) or results != ["behind"]):
            raise Failure(
                "verify", [line for line in run.json if line["type"] != "summary"] or run.stderr
            )
        self._counts["verifications"] += 1

    def _read(self, outcome: Outcome) -> None:
        judge, scope = self._judge, self._mirror.scope
        at_rest = self._settled and outcome.state == "in_sync"
        if not judge or not (at_rest or scope == "table"):
            return
        found = judge.read(self._mirror.folder(), scope)
        self._counts["mirrors read"] += 1
        if at_rest:
            expected = judge.read(self._source, scope)
            self._counts.update(
                f"unreadable in the source: {it}" for it in expected if is_error(expected[it])
            )
            if wrong := contrast(found, expected):
                raise Failure("reader", wrong)
            return
        # The rows are those from before this operation or after it; if behind, perhaps older ones.
        number = self._step_number
        oldest = max(number - 1, 0) if outcome.state == "in_sync" else 0
        complaints = []
        for requests in dict.fromkeys([self.requests, *reversed(self._ends[oldest : number + 1])]):
            expected = rows_of(judge.read_source(requests, scope))
            # Hudi cannot open a new table that has no timeline folder yet. It has no rows.
            if requests == self._ends[0] and rows_of(found) != expected:
                expected = {name: [] if is_error(it) else it for name, it in expected.items()}
            if rows_of(found) == expected:
                return
            complaints.append(contrast(found, expected))
        raise Failure("rows within an operation", complaints[:2])

    def _scrub(self) -> None:
        mirror = self._mirror
        if not _offers_scrub():
            return
        before = listing.files_in(mirror.folder())
        run = mirror.lakemirror(
            "sync", mirror.source_url, mirror.url, "--scope", mirror.scope, "--scrub"
        )
        after = listing.files_in(mirror.folder())
        if run.code or before != after or run.json[-1]["warnings"]:
            raise Failure(
                "scrub", [sorted({key for key, _ in before.items() ^ after.items()}), run.stdout]
            )
        self._counts["scrubs"] += 1

    def _promote(self) -> None:
        judge, mirror = self._judge, self._mirror
        before = judge.read(mirror.folder(), "table") if judge else {}
        mirrored = listing.paths_in(mirror.folder()).keys()
        run = mirror.lakemirror("promote", mirror.url, "--yes")
        if run.code:
            raise Failure("promote", run.stdout + run.stderr)
        self._counts["promotions"] += 1
        if not judge:
            return
        promoted = mirror.folder()
        if wrong := contrast(judge.read(promoted, "table"), rows_of(before)):
            raise Failure("rows changed by promote", wrong)
        plans = filter(PLAN.search, mirrored - listing.paths_in(promoted).keys())
        fault = judge.carry_on(promoted)
        if touched := {key for key, _ in listing.files_in(self._source).items() ^ self._files.items()}:
            raise Failure("the promoted table's writer changed the source", sorted(touched))
        # It is ours only if the same writer does well on the source at the same request. `promote`
        # withdraws clustering plans, and a writer goes another way without them.
        if fault and not any(self._fails_on_source(judge, it) for it in {(), tuple(plans)}):
            raise Failure("writer after promote", fault)
        self._counts["writers that fail on the source too" if fault else "promoted tables written"] += 1

    def _fails_on_source(self, judge: Judge, without: tuple[str, ...]) -> bool:
        shutil.rmtree(self._source)
        self._life.replay(self._source, self.requests)
        for key in without:
            (self._source / key).unlink(missing_ok=True)
        return judge.carry_on(self._source) is not None


@functools.cache
def _offers_scrub() -> bool:
    """A released binary, which the referee is also pointed at, may have no scrub."""
    usage = subprocess.run([binary("lakemirror"), "sync", "--help"], capture_output=True, check=True)
    return b"--scrub" in usage.stdout
