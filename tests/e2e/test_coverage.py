"""What a source holds and no pass mirrors is named, and a folder of two formats has one owner."""

import shutil

import pytest
import real_paimon

from rig import events
from rig import function as functions
from rig.commits import SmallTable
from rig.lakes import Lake, by_table

OTHERS = [
    "delta/_delta_log/00000000000000000000.json",
    "delta/day=1/part-0.snappy.parquet",
    "db/iceberg/metadata/00000-8c1f.metadata.json",
    "db/iceberg/data/day=1/00000-0-8c1f.parquet",
    "raw/events/day=1/hour=2/part-0.parquet",
    "raw/events/day=2/hour=2/part-0.parquet",
    "raw/logs/2024/03/01/part-0.orc",
    "docs/metadata/readme.txt",
    "trips/_delta_log/00000000000000000000.json",
    "trips/metadata/v1.metadata.json",
]
SKIPPED = {
    ("db/iceberg", "iceberg", None),
    ("delta", "delta", None),
    ("raw/events", "parquet", None),
    ("raw/logs", "orc", None),
    ("trips", "delta", "hudi"),
    ("trips", "iceberg", "hudi"),
}


def skipped(run):
    lines = [it for it in run.json if it.get("type") == "skipped"]
    named = {(it["table"], it["kind"], it["inside"]) for it in lines}
    assert len(named) == len(lines)
    return named


def write(folder, keys):
    for key in keys:
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(b"x")


@pytest.fixture
def lake(tmp_path):
    lake = Lake.under(tmp_path)
    lake.add("trips")
    write(lake.source, OTHERS)
    return lake


def test_each_command_names_what_is_skipped_and_fails_only_when_asked_to(lakemirror, lake):
    pair = lake.pair
    for command in (("sync", *pair, "--dry-run"), ("sync", *pair), ("verify", *pair), ("status",)):
        assert skipped(lakemirror(*command, "--json")) == SKIPPED, command
        run = lakemirror(*command, "--require-all", code=1)
        assert "skipped  delta  a Delta Lake table" in run.stdout
        assert "skipped  trips  Iceberg metadata in a Hudi table" in run.stdout
        assert "6 folders are skipped" in run.stderr
    lake.assert_mirrored("trips")
    assert {it[0] for it in skipped(lakemirror("status", lake.source / "trips", "--json"))} == {"trips"}


def test_what_is_excluded_removed_or_unsubscribed_is_forgotten(lakemirror, lake):
    lakemirror("sync", *lake.pair)
    for folder in ("delta", "trips/_delta_log", "trips/metadata"):
        shutil.rmtree(lake.source / folder)
    lakemirror("sync", *lake.pair, "--exclude", "raw", "--exclude", "db", "--require-all")
    lakemirror("status", "--require-all")
    lakemirror("sync", *lake.pair)
    lakemirror("status", "--require-all", code=1)
    lakemirror("unsubscribe", *lake.pair)
    assert lakemirror("status", "--json").json == []


def test_a_source_without_a_table_says_what_it_holds_in_few_lines(lakemirror, tmp_path):
    write(tmp_path / "lake", [f"t{n}/_delta_log/0.json" for n in range(12)])
    run = lakemirror("sync", tmp_path / "lake", tmp_path / "mirror", code=1)
    assert run.stdout.count("a Delta Lake table") == 5
    assert "7 more" in run.stdout
    assert "no Hudi or Paimon table" in run.stderr


def test_a_table_that_lost_its_metadata_is_held_and_not_skipped(lakemirror, tmp_path):
    lake = Lake.under(tmp_path)
    lake.add("trips")
    lakemirror("sync", *lake.pair)
    shutil.rmtree(lake.source / "trips/.hoodie")
    for command in ("sync", "verify"):
        assert skipped(lakemirror(command, *lake.pair, "--json", code=1)) == set()


@pytest.mark.parametrize("scope", ["timeline", "table"])
def test_a_paimon_table_stays_one_when_hudi_metadata_joins_it(lakemirror, tmp_path, scope):
    lake, paimon = Lake.under(tmp_path), real_paimon.load("append")
    paimon.replay(lake.source / "t", 2)
    write(lake.source, ["t/.hoodie/.temp/left-over"])
    sync = ("sync", *lake.pair, "--scope", scope, "--json")
    assert by_table(lakemirror(*sync))["t"]["format"] == "paimon"

    shutil.copytree(lake.add("other") / ".hoodie", lake.source / "t/.hoodie", dirs_exist_ok=True)
    paimon.steps[2].apply(lake.source / "t")
    for command in (sync, ("verify", *lake.pair, "--json"), ("status", "--json")):
        run = lakemirror(*command)
        assert skipped(run) == {("t", "hudi", "paimon")}, command
    table = by_table(run)["t"]
    assert (table["format"], table["generation"], table["state"]) == ("paimon", 1, "in_sync")


def test_the_events_of_a_second_format_begin_no_generation(aws, tmp_path, source_bucket, mirror_bucket):
    with functions.running(aws, tmp_path) as function:
        function.subscribe(source_bucket.url(), mirror_bucket.url())
        table = SmallTable(source_bucket, "t")
        function.handle(table.event)
        source_bucket.upload(real_paimon.load("append").files(2), "t")
        for _ in range(2):
            table.commit()
            function.handle(events.notification(source_bucket.name, "t/snapshot/snapshot-1"))
            checkpoint = function.checkpoint(mirror_bucket.url("t"))
            assert (checkpoint["format"], checkpoint["generation"]) == ("hudi", 1)
            assert mirror_bucket.get(table.last_key)


def test_the_sweep_logs_and_counts_what_it_skips(
    lakemirror, aws, tmp_path, source_bucket, mirror_bucket
):
    SmallTable(source_bucket, "trips")
    source_bucket.upload(dict.fromkeys(OTHERS, b"x"))
    with functions.running(aws, tmp_path) as function:
        name = function.subscribe(source_bucket.url(), mirror_bucket.url())
        sweep = {"lakemirror": "sweep", "subscription": name}
        assert len(function.handle(sweep).logs("skipped")) == len(SKIPPED)
        function.deliver(function.backfill)
        assert function.handle(sweep).logs("skipped") == []

        census = function.handle({"lakemirror": "census"})
        metrics = ["TablesSkipped", "SkippedDelta", "SkippedIceberg", "SkippedFiles", "SkippedMetadata"]
        assert [census.metric(it) for it in metrics] == [[6], [1], [1], [2], [2]]
        state = f"dynamodb://{function.state_table}"
        assert skipped(lakemirror("status", "--json", "--state", state)) == SKIPPED
