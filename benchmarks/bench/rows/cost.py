"""The monthly bill of 5,000 tables that commit every five minutes, from the requests of one.

A Hudi table behaves as by default: a clean follows each commit, and each tenth commit archives ten
commits and ten cleans. Its metadata table raises as many events again. A Paimon table expires a
snapshot with each commit.
"""

import fnmatch
import functools
import itertools
import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import yaml
from recording import Op

from bench import tables, writers
from bench.buckets import MemoryBucket
from bench.rows.function import subscribed, traced
from bench.server import Trace
from bench.stand import Stand, next_second
from bench.tables import PATH
from rig import ROOT, events, histories
from rig.bucket import Bucket
from rig.function import Function
from rig.histories import Done
from rig.timelines import assert_same_timeline

TABLES = 5000
HOURS = 30 * 24
COMMITS = TABLES * HOURS * 12
CYCLE = 10

# Dollars for a million, in us-east-1.
S3 = {"LIST": 5.0, "COPY": 5.0, "PUT": 5.0, "GET": 0.4, "HEAD": 0.4, "DELETE": 0.0}
DYNAMODB_KILOBYTE_WRITTEN = 0.625
DYNAMODB_READ = 0.125
SQS_REQUEST = 0.4
EVENT = 1.0
INVOCATION = 0.2
FUNCTION_SECOND = 16.67 * 0.5
# On AWS a small request takes 100 to 200 ms, and 512 MB has less than a third of a core.
SLOWER_ON_AWS = 3
# Ten data files, each with a marker, and the later deletes of both.
DATA_EVENTS = 40


@dataclass(frozen=True)
class Wiring:
    name: str
    wakes_on_completions: bool = False
    is_direct: bool = False
    batch_size: int = 1

    def wakes(self, op: Op) -> bool:
        rules = _rules("stack/completion-keys.yaml" if self.wakes_on_completions else "event-keys.yaml")
        named = (keys for name, keys in rules.items() if name != "CompletionRule" or op.data is not None)
        patterns = (it.get("wildcard") or f"*{it['suffix']}" for keys in named for it in keys)
        return any(fnmatch.fnmatchcase(f"{PATH}/{op.key}", it) for it in patterns)


DEFAULT = Wiring("one event an invocation")
CHEAPER = [
    Wiring("completions by EventBridge", wakes_on_completions=True),
    Wiring("completions by the bucket's own notifications", wakes_on_completions=True, is_direct=True),
]


@functools.cache
def _rules(file: str) -> dict[str, list[dict[str, str]]]:
    return dict(yaml.safe_load((ROOT / "infra/terraform" / file).read_text()))


def _instants(number: int) -> list[Done]:
    return [histories.commit(tables.moment(2 * number)), histories.clean(tables.moment(2 * number + 1))]


def _bursts(source: Bucket, first: int) -> Iterator[list[Op]]:
    """One cycle's writes, in groups that are over before their first event arrives."""
    for number in range(first, first + CYCLE):
        commit, clean = (
            [Op(*it) for it in tables.instant_files(done).items()] for done in _instants(number)
        )
        yield from ([op] for op in commit)
        yield from (clean[:2], clean[2:])
    oldest = range(first - 2 * CYCLE, first - CYCLE)
    yield tables.archival(source.files(PATH), [done for number in oldest for done in _instants(number)])


def _price(trace: Trace, item_bytes: int) -> dict[str, float]:
    """In millionths of a dollar."""
    prices: dict[str, float] = defaultdict(float)
    for operation, count in trace.operations.items():
        if operation == "UpdateItem":
            prices["DynamoDB"] += count * math.ceil(item_bytes / 1024) * DYNAMODB_KILOBYTE_WRITTEN
        elif operation == "Query":
            prices["DynamoDB"] += count * DYNAMODB_READ
        else:
            prices["S3 LIST" if operation == "LIST" else "other S3"] += count * S3[operation]
    return prices


@dataclass
class Bill:
    """Of one cycle. `raised` counts the events of the table's metadata, whether or not they wake."""

    stand: Stand
    function: Function
    wiring: Wiring
    trace: Trace = field(default_factory=lambda: Trace([]))
    seconds: float = 0
    raised: int = 0
    messages: int = 0
    invocations: int = 0

    def deliver(self, source: Bucket, burst: list[Op]) -> None:
        self.raised += sum(map(DEFAULT.wakes, burst))
        kinds = {True: "Object Deleted", False: "Object Created"}
        woken = filter(self.wiring.wakes, burst)
        sent = [
            events.event_bridge(source.name, f"{PATH}/{it.key}", kinds[it.data is None]) for it in woken
        ]
        self.messages += len(sent)
        for start in range(0, len(sent), self.wiring.batch_size):
            started, batch = time.perf_counter(), sent[start : start + self.wiring.batch_size]
            self.trace.requests.extend(traced(self.stand, self.function, *batch).requests)
            self.seconds += time.perf_counter() - started
            self.invocations += 1

    def report(self, work: str, mirror: Bucket, target: float | None = None) -> None:
        stand, function, is_direct = self.stand, self.function, self.wiring.is_direct
        item_bytes = len(json.dumps(function.items()[mirror.url(PATH)]).replace("\\", ""))
        function.handle({"lakemirror": "sweep"})
        sweep = traced(stand, function, *function.take(function.backfill))
        millionths = _price(self.trace, item_bytes) | {
            "Lambda": self.invocations * INVOCATION + self.seconds * FUNCTION_SECOND,
            # A message is sent; a batch is received and deleted.
            "SQS": (self.messages + 2 * self.invocations) * SQS_REQUEST,
            "EventBridge": 0 if is_direct else self.raised * EVENT,
        }
        dollars = {name: price / CYCLE * COMMITS / 1e6 for name, price in millionths.items()}
        own = Trace([it for it in sweep.requests if f"{PATH}/" in it.target.replace("%2F", "/")])
        dollars["hourly sweep"] = sum(_price(own, item_bytes).values()) * TABLES * HOURS / 1e6
        slower = (SLOWER_ON_AWS - 1) * self.seconds * FUNCTION_SECOND / CYCLE
        on_top = (slower + (0 if is_direct else DATA_EVENTS * EVENT)) * COMMITS / 1e6

        total, ranked = sum(dollars.values()), sorted(dollars.items(), key=lambda it: -it[1])
        parts = ", ".join(f"{name} {it:,.0f}" for name, it in ranked)
        each = f"${total / TABLES:.2f} a table, ${(total + on_top) / TABLES:.2f} corrected"
        work = f"{work}{self.wiring.name}"
        stand.report(f"{CYCLE} commits' {self.messages} events, {work}", str(self.trace))
        verdict = (f"${target:.2f} a table", total / TABLES <= target) if target else ()
        stand.report(
            f"A month of {TABLES:,} tables, {work}", f"${total:,.0f} ({parts}); {each}", *verdict
        )


def _timeline(stand: Stand, wiring: Wiring, target: float | None = None) -> None:
    with stand.function() as function:
        source, mirror = subscribed(stand, function)
        source.upload(tables.properties(), PATH)
        for number in range(2 * CYCLE):
            for done in _instants(number):
                source.upload(tables.instant_files(done), PATH)
        # The first cycle leaves a history and a warm function.
        for burst in _bursts(source, 2 * CYCLE):
            source.apply(burst, PATH)
        next_second()
        function.handle(events.event_bridge(source.name, f"{PATH}/{tables.PROPERTIES}"))

        bill = Bill(stand, function, wiring)
        for burst in _bursts(source, 3 * CYCLE):
            source.apply(burst, PATH)
            nested = [Op(f".hoodie/metadata/{op.key}", op.data) for op in burst]
            bill.deliver(source, burst + nested)
        assert_same_timeline(source.files(PATH), mirror, PATH)
        bill.report("", mirror, target)


class Rehearsal(MemoryBucket):
    """Notes a writer's requests, so that they can be made one by one."""

    def put(self, key: str, data: bytes = b"") -> None:
        super().put(key, data)
        self.writes.append((key, data))

    def delete(self, key: str) -> None:
        super().delete(key)
        self.writes.append((key, None))

    def bursts(self) -> Iterator[list[Op]]:
        """Deletes and an archival are over before their first event arrives."""
        ops = [Op(key.removeprefix(f"{PATH}/"), data) for key, data in self.writes]
        self.writes.clear()
        for is_tidying, run in itertools.groupby(
            ops, lambda op: op.data is None or "/history/" in op.key
        ):
            burst = list(run)
            yield from [burst] if is_tidying else ([op] for op in burst)


def _written(
    stand: Stand, kind: Callable[[MemoryBucket, int], writers.Writer], scope: str, wiring: Wiring
) -> None:
    rehearsal = Rehearsal(None, "rehearsal")
    writer = kind(rehearsal, 1000)
    for _ in range(3 * CYCLE):
        writer.step()
    with stand.function() as function:
        source, mirror = subscribed(stand, function, scope)
        source.upload(rehearsal.files(PATH), PATH)
        next_second()
        bill, first = Bill(stand, function, wiring), list(rehearsal.bursts())[-3:]
        Bill(stand, function, DEFAULT).deliver(source, [op for burst in first for op in burst])
        for _ in range(CYCLE):
            writer.step()
            for burst in rehearsal.bursts():
                source.apply(burst, PATH)
                bill.deliver(source, burst)
        assert writer.shown_by(mirror) == writer.commits
        bill.report(f"{kind.__name__} in scope `{scope}`, ", mirror)


def cost(stand: Stand) -> None:
    """What 5,000 Hudi timelines that commit every five minutes cost in a month."""
    _timeline(stand, DEFAULT)
    _timeline(stand, Wiring("full batches", batch_size=10))
    for wiring, target in zip(CHEAPER, (0.90, 0.65), strict=True):
        _timeline(stand, wiring, target)


def replica_cost(stand: Stand) -> None:
    """The same for replicas whose commits have 10 files, and for Paimon in both scopes."""
    for wiring in (DEFAULT, *CHEAPER):
        _written(stand, writers.Hudi, "table", wiring)
        for scope in ("timeline", "table"):
            _written(stand, writers.Paimon, scope, wiring)
