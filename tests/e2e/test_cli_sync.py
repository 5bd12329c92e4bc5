"""`sync` on real tables, between folders and buckets."""

import re
import shlex
import shutil

import pytest
import recording

from rig import ROOT, proxy
from rig.lakes import PROPERTIES, Lake, assert_timeline, by_table, recorded, stamps, states
from rig.tables import corpus_tables, folder_files, unzip_table, without_reserved
from rig.timelines import HISTORY, timeline_files


@pytest.fixture
def lake(tmp_path):
    return Lake.under(tmp_path)


def assert_second_sync_writes_nothing(lakemirror, lake, *flags):
    before = stamps(lake.mirror)
    summary = lakemirror("sync", *lake.pair, "--json", *flags).json[-1]
    assert (summary["copied"], summary["deleted"], summary["set_aside"]) == (0, 0, 0)
    assert stamps(lake.mirror) == before


def test_the_example_mirrors_with_no_aws_and_no_set_up(lakemirror, tmp_path):
    run = lakemirror("sync", "examples/lake", tmp_path / "mirror", cwd=ROOT)
    assert "1 table: 1 in sync" in run.stdout
    assert "warning" not in run.stderr
    assert_timeline(folder_files(ROOT / "examples/lake/trips"), folder_files(tmp_path / "mirror/trips"))
    assert (lakemirror.home / ".local/state/lakemirror/state.db").exists()
    assert states(lakemirror("status", "--json")) == {"trips": "in_sync"}


def test_only_a_first_sync_says_what_to_do_next(lakemirror, lake):
    lake.add("t")
    lake.add("tmp")
    sync = ("sync", *lake.pair, "--scope", "table", "--exclude", "t?p", "--state", "my state")
    watch, *others = map(shlex.split, re.findall(r"  lakemirror (.*)", lakemirror(*sync).stderr))
    assert watch == ["watch", *map(str, sync[1:])]
    assert [it[0] for it in others] == ["status", "verify", "timeline"]
    for command in others:
        lakemirror(*command)
    assert lakemirror(*sync).stderr == ""
    assert lakemirror("sync", lake.source, lake.mirror.with_name("other"), "--json").stderr == ""


def test_every_corpus_table_mirrors_byte_for_byte(lakemirror, lake, corpus):
    folders = [unzip_table(archive, lake.source / archive.stem) for archive in corpus_tables()]
    tables = [folder.relative_to(lake.source).as_posix() for folder in folders]
    source = stamps(lake.source)
    assert states(lakemirror("sync", *lake.pair, "--json")) == dict.fromkeys(tables, "in_sync")
    lake.assert_mirrored(*tables)
    assert_second_sync_writes_nothing(lakemirror, lake)
    assert stamps(lake.source) == source


def test_every_recording_is_followed_step_by_step(lakemirror, lake):
    lengths = {name: len(recorded(name).steps) for name in recording.names()}
    for name in lengths:
        lake.add(name, 0, name)
    for step in range(max(lengths.values())):
        moved = [name for name, length in lengths.items() if step < length]
        for name in moved:
            lake.advance(name)
        assert states(lakemirror("sync", *lake.pair, "--json")) == dict.fromkeys(lengths, "in_sync")
        for name in moved:
            assert_live_timeline(lake, name)
        assert_second_sync_writes_nothing(lakemirror, lake)
    assert_second_sync_writes_nothing(lakemirror, lake, "--state", "lost-and-new.db")

    first_copy = Lake(lake.source, lake.mirror.with_name("first copy"))
    lakemirror("sync", *first_copy.pair)
    for name in lengths:
        assert_live_timeline(first_copy, name)


def assert_live_timeline(lake, table):
    """An upgrade or a downgrade leaves the other layout's history behind, where no reader looks."""
    source, mirror = folder_files(lake.source / table), folder_files(lake.mirror / table)
    former = ".hoodie/timeline/" if b"table.version=6" in source[PROPERTIES] else ".hoodie/archived/"
    live = [
        {key: data for key, data in it.items() if not key.startswith(former)} for it in (source, mirror)
    ]
    assert_timeline(*live)


@pytest.mark.parametrize("source_kind", ["folder", "bucket"])
@pytest.mark.parametrize("mirror_kind", ["folder", "bucket"])
def test_folders_and_buckets_pair_up(
    lakemirror, lake, source_bucket, mirror_bucket, source_kind, mirror_kind
):
    table, steps = "env=a/c++ x%3A/städte", recorded("v9_cow").steps
    source = source_bucket.url("lake") if source_kind == "bucket" else lake.source
    mirror = mirror_bucket.url("copy") if mirror_kind == "bucket" else lake.mirror
    for done, upto in [(0, 4), (4, 8)]:
        for step in steps[done:upto]:
            if source_kind == "bucket":
                ops = [
                    op for op in step.ops if not op.key.startswith((".hoodie/.", ".hoodie/metadata/"))
                ]
                source_bucket.apply(ops, f"lake/{table}")
            else:
                step.apply(lake.source / table)
        assert states(lakemirror("sync", source, mirror, "--json")) == {table: "in_sync"}
        held = mirror_bucket.files(f"copy/{table}") | folder_files(lake.mirror / table)
        assert_timeline(recorded("v9_cow").files(upto), held)
        assert "nothing written" in lakemirror("sync", source, mirror).stdout


def test_state_can_be_in_dynamodb(lakemirror, aws, source_bucket, mirror_bucket, state_table):
    files = timeline_files(recorded("v9_cow").files())
    source_bucket.upload(files)
    pair, state = (source_bucket.url(), mirror_bucket.url()), ("--state", f"dynamodb://{state_table}")
    lakemirror("sync", *pair, *state)
    assert without_reserved(mirror_bucket.files()) == files
    with proxy.running(aws.endpoint) as watched:
        lakemirror.with_env({"AWS_ENDPOINT_URL": watched.endpoint})("sync", *pair, *state)
        assert {it.operation for it in watched.take() if it.service == "s3"} <= {"LIST", "GET", "HEAD"}
    [line] = lakemirror("status", *state, "--json").json
    assert (line["state"], line["lease"], line["mirror"]) == ("in_sync", None, mirror_bucket.url())
    assert list(lakemirror.home.iterdir()) == []

    mirror_bucket.delete(PROPERTIES)
    assert "--state dynamodb://" in lakemirror("sync", *pair, code=1).stderr
    assert "--state dynamodb://" in lakemirror("pause", *pair, code=1).stderr
    assert (
        "no-such-table"
        in lakemirror("sync", *pair, "--state", "dynamodb://no-such-table", code=1).stderr
    )


@pytest.mark.parametrize("key", [PROPERTIES, HISTORY + "_version_", HISTORY + "manifest_3"])
def test_a_denied_read_fails_its_table_alone(lakemirror, aws, source_bucket, mirror_bucket, key):
    earlier, later = (timeline_files(recorded("v9_cow").files(steps)) for steps in (2, 7))
    pair = source_bucket.url(), mirror_bucket.url()
    source_bucket.upload(earlier, "known")
    lakemirror("sync", *pair)
    before = mirror_bucket.files("known")
    for gone in earlier.keys() - later.keys():
        source_bucket.delete(f"known/{gone}")
    for table in ("known", "new", "open"):
        source_bucket.upload(later, table)

    denied = tuple(f"/{source_bucket.name}/{table}/{key}" for table in ("known", "new"))
    with proxy.running(aws.endpoint) as guard:
        guard.rule = lambda request: (403, "AccessDenied") if request.path.startswith(denied) else None
        run = lakemirror.with_env({"AWS_ENDPOINT_URL": guard.endpoint})("sync", *pair, "--json", code=1)
    assert states(run) == {"known": "failed", "new": "failed", "open": "in_sync"}
    [message] = [line for line in run.stderr.splitlines() if line.startswith("error: table known: ")]
    for part in (source_bucket.url(f"known/{key}"), "AccessDenied", "Grant"):
        assert part in message
    assert (mirror_bucket.files("known"), mirror_bucket.files("new")) == (before, {})
    assert_timeline(later, mirror_bucket.files("open"))
    known = by_table(lakemirror("status", "--json", code=1))["known"]
    assert known["problem"]["kind"] == "denied"
    assert known["next_command"].startswith("lakemirror doctor s3://")

    lakemirror("sync", *pair)
    assert_timeline(later, mirror_bucket.files("known"))


def test_a_dry_run_prints_the_plan_and_writes_nothing(lakemirror, aws, lake, mirror_bucket):
    files = timeline_files(folder_files(lake.add("t", 7)))
    *lines, summary = lakemirror("sync", lake.source, mirror_bucket.url(), "--dry-run", "--json").json
    keys = [line["key"] for line in lines if line["type"] == "write"]
    assert (sorted(keys), keys[-1]) == (sorted(files), PROPERTIES)
    assert (summary["tables"], summary["copied"]) == (1, len(files))
    assert summary["bytes"] == sum(map(len, files.values()))
    assert summary["request_cost_usd"] == pytest.approx(len(files) * 5e-6, rel=0.2)
    text = lakemirror("sync", *lake.pair, "--dry-run").stdout
    assert PROPERTIES in text
    assert f"1 table: would copy {len(files)} objects" in text
    assert (mirror_bucket.keys(), lake.mirror.exists(), list(lakemirror.home.iterdir())) == (
        [],
        False,
        [],
    )

    lakemirror("sync", *lake.pair)
    lake.advance("t")
    before = stamps(lake.mirror), folder_files(lakemirror.home)
    planned = lakemirror("sync", *lake.pair, "--dry-run", "--json").json[-1]
    assert (stamps(lake.mirror), folder_files(lakemirror.home)) == before
    done = lakemirror("sync", *lake.pair, "--json").json[-1]
    assert planned["copied"] > 0
    assert all(planned[total] == done[total] for total in ("copied", "bytes", "deleted", "set_aside"))


def test_globs_choose_tables_and_same_names_never_meet(lakemirror, lake):
    lake.add("sales/orders", 1, "v6_cow")
    for table in ("sales/tmp_orders", "hr/orders", "ops/orders"):
        lake.add(table)
    flags = ("--include", "sales", "--include", "hr/*", "--exclude", "**/tmp_*")
    assert set(states(lakemirror("sync", *lake.pair, *flags, "--json"))) == {"sales/orders", "hr/orders"}
    lake.assert_mirrored("sales/orders", "hr/orders")
    assert not (lake.mirror / "ops").exists()
    assert "--include" in lakemirror("sync", *lake.pair, "--include", "none", code=1).stderr
    assert "several tables" in lakemirror("status", "orders", code=1).stderr


@pytest.mark.parametrize("lost", ["t", "t/.hoodie", f"t/{PROPERTIES}"])
@pytest.mark.parametrize("state", [(), ("--state", "another.db")])
def test_a_table_that_the_source_lost_is_held(lakemirror, lake, lost, state):
    lake.add("t", 2)
    lake.add("other")
    lakemirror("sync", *lake.pair)
    before = stamps(lake.mirror / "t")
    (lake.source / lost).rename(lake.source.with_name("away"))
    lake.advance("other")
    run = lakemirror("sync", *lake.pair, *state, "--json", code=1)
    assert states(run) == {"t": "held", "other": "in_sync"}
    assert stamps(lake.mirror / "t") == before
    lake.assert_mirrored("other")

    lake.source.with_name("away").rename(lake.source / lost)
    lakemirror("sync", *lake.pair, *state)


def test_a_table_that_neither_side_has_is_forgotten(lakemirror, lake):
    lake.add("t")
    lake.add("other")
    lakemirror("sync", *lake.pair)
    for side in lake.pair:
        shutil.rmtree(side / "t")
    lakemirror("sync", *lake.pair)
    assert states(lakemirror("status", "--json")) == {"other": "in_sync"}


def test_a_recreated_table_starts_a_generation(lakemirror, lake):
    old = timeline_files(folder_files(lake.add("t", 2)))
    lakemirror("sync", *lake.pair)
    shutil.rmtree(lake.source / "t")
    lake.add("t", 2, "v8_mor")
    assert by_table(lakemirror("sync", *lake.pair, "--json"))["t"]["generation"] == 2
    lake.assert_mirrored("t")
    kept = folder_files(lake.mirror / "t/.lakemirror/generations")
    assert sorted(kept.values()) == sorted(old.values())


def test_two_runs_at_once_both_succeed(lakemirror, lake):
    tables = [f"t{n}" for n in range(4)]
    for table in tables:
        lake.add(table, 7)
    runs = [lakemirror.start("sync", *lake.pair) for _ in range(2)]
    assert [(run.communicate(timeout=300)[1], run.returncode)[1] for run in runs] == [0, 0]
    lake.assert_mirrored(*tables)
