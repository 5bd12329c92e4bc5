"""What `verify` advises, and that no command destroys the only copy of a file."""

import os
import pty
import re
import shlex
import shutil
from itertools import product

import pytest
import real_paimon

from rig import ROOT
from rig.lakes import PROPERTIES, Lake, background, by_table, stamps, states
from rig.tables import folder_files, without_reserved

REPLICA = ("--scope", "table")


@pytest.fixture
def lake(tmp_path):
    return Lake.under(tmp_path)


def data_files(table):
    return sorted(table.glob("city=*/*.parquet"))


def advised(run):
    return [shlex.split(it) for it in re.findall(r": lakemirror (.*)", run.stderr)]


def kept(table):
    return set(folder_files(table / ".lakemirror").values())


@pytest.fixture
def held(lakemirror, lake):
    """Two replicas. The source of `b` has lost its newest commit, and the commit's files."""
    lake.add("a", 2)
    b = lake.add("b")
    before = set(b.rglob("*"))
    lake.advance("b")
    lakemirror("sync", *lake.pair, *REPLICA)
    lost = [it for it in set(b.rglob("*")) - before if it.is_file() and "metadata" not in it.parts]
    data = {it.read_bytes() for it in lost if it.suffix == ".parquet"}
    for path in lost:
        path.unlink()
    assert data
    return data


def test_advice_for_a_damaged_mirror_leaves_a_held_neighbour_alone(lakemirror, lake, held):
    lakemirror("sync", *lake.pair, *REPLICA, code=1)
    data_files(lake.mirror / "a")[-1].unlink()
    before = stamps(lake.mirror / "b")
    run = lakemirror("verify", *lake.pair, code=1)
    command = ["sync", *REPLICA, "--scrub", str(lake.source / "a"), str(lake.mirror / "a")]
    assert advised(run) == [command]
    assert "Repair the source of b first" in run.stderr
    lakemirror(*command)
    lakemirror("verify", *lake.pair, "--include", "a")
    assert stamps(lake.mirror / "b") == before


DAMAGE = {
    "lost": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-7]),
    "stray beside it": lambda path: path.with_name("stray.csv").write_text("x"),
}
METADATA = [PROPERTIES, ".hoodie/timeline/*_*.commit", ".hoodie/timeline/history/*_1.parquet"]


@pytest.mark.parametrize(
    ("scope", "pattern", "damage"),
    [
        *product(["timeline", "table"], METADATA, ["lost", "cut short"]),
        *product(["table"], ["city=*/*.parquet"], DAMAGE),
        ("table", "city=*/.hoodie_partition_metadata", "lost"),
        ("table", ".hoodie/metadata/files/*.hfile", "lost"),
    ],
)
def test_the_advised_scrub_mends_the_mirror(lakemirror, lake, scope, pattern, damage):
    shutil.copytree(ROOT / "examples/lake/trips", lake.source / "t")
    lakemirror("sync", *lake.pair, "--scope", scope)
    DAMAGE[damage](max((lake.mirror / "t").glob(pattern)))
    [command] = advised(lakemirror("verify", *lake.pair, code=1))
    assert "--scrub" in command
    lakemirror(*command)
    assert by_table(lakemirror("verify", *lake.pair, "--deep", "--json"))["t"]["result"] == "ok"


@pytest.mark.parametrize("damage", ["lost", "cut short"])
def test_the_scope_of_a_replica_without_its_marker_is_not_guessed(lakemirror, lake, damage):
    lake.add("t")
    lakemirror("sync", *lake.pair, *REPLICA)
    marker = lake.mirror / "t/.lakemirror/marker.json"
    DAMAGE[damage](marker)
    assert advised(lakemirror("verify", *lake.pair, code=1)) == []
    run = lakemirror("verify", *lake.pair, *REPLICA, code=1)
    assert (f"delete {marker}" in run.stderr) == marker.exists()
    marker.unlink(missing_ok=True)
    lakemirror(*advised(run)[0])
    lakemirror("verify", *lake.pair, *REPLICA)


def test_only_other_content_is_worth_a_resync(lakemirror, lake):
    lake.add("a")
    lake.add("b")
    lakemirror("sync", *lake.pair, *REPLICA)
    flipped = data_files(lake.mirror / "a")[0]
    flipped.write_bytes(flipped.read_bytes()[::-1])
    [command] = advised(lakemirror("verify", *lake.pair, "--deep", code=1))
    assert command == ["resync", "--deep", str(lake.mirror / "a")]
    lakemirror(*command)
    lakemirror("verify", *lake.pair, "--deep")


def test_verify_gives_the_refusal_of_sync_and_advises_only_what_works(lakemirror, lake):
    lake.add("good")
    properties = lake.add("refused") / PROPERTIES
    properties.write_text(properties.read_text().replace("table.version=9", "table.version=99"))
    refusal = by_table(lakemirror("sync", *lake.pair, *REPLICA, "--json", code=1))["refused"]["problem"]
    lake.add("new")

    run = lakemirror("verify", *lake.pair, "--json", code=1)
    results = {table: (line["result"], line["problem"]) for table, line in by_table(run).items()}
    assert results == {"good": ("ok", None), "new": ("damaged", None), "refused": ("failed", refusal)}
    assert not [it for it in run.json if it["type"] == "finding" and it["table"] == "refused"]
    assert advised(run) == [["sync", *REPLICA, str(lake.source / "new"), str(lake.mirror / "new")]]


def test_verify_explains_each_object_that_the_replica_lacks(lakemirror, lake):
    table = lake.add("t", 2)
    newest = data_files(table)[-1]
    uncommitted = newest.with_name(re.sub(r"\d+\.parquet", "29990101000000000.parquet", newest.name))
    uncommitted.write_bytes(b"PAR1")
    (table / ".hoodie/.heartbeat").mkdir(exist_ok=True)
    (table / ".hoodie/.heartbeat/29990101000000000").touch()
    lakemirror("sync", *lake.pair, *REPLICA)

    run = lakemirror("verify", *lake.pair, "--explain", "--json")
    reasons = {it["key"]: it["reason"] for it in run.json if it["type"] == "left_behind"}
    assert reasons.keys() == folder_files(table).keys() - folder_files(lake.mirror / "t").keys()
    assert reasons[uncommitted.relative_to(table).as_posix()] == "uncommitted"
    assert reasons[".hoodie/.heartbeat/29990101000000000"] == "scratch"
    counts = {reason: list(reasons.values()).count(reason) for reason in reasons.values()}
    plain = lakemirror("verify", *lake.pair, "--json").json
    assert [(it["type"], it["left_behind"]) for it in plain] == [("table", counts), ("summary", counts)]
    assert f"t/{uncommitted.relative_to(table)}" in lakemirror("verify", *lake.pair, "--explain").stdout


def test_a_dry_run_of_resync_names_holds_that_no_pass_has_seen(lakemirror, lake, held):
    before = stamps(lake.mirror)
    lines = lakemirror("resync", lake.mirror, "--dry-run", "--json").json
    assert [it["table"] for it in lines if it["type"] == "hold"] == ["b"]
    assert lines[-1]["set_aside"] > 0
    assert stamps(lake.mirror) == before
    assert not any(it["resync_pending"] for it in lakemirror("status", "--offline", "--json").json)


def test_resync_takes_globs_and_sets_aside_the_data_that_the_source_lost(lakemirror, lake, held):
    lakemirror("sync", *lake.pair, *REPLICA, code=1)
    assert states(lakemirror("resync", lake.mirror, "--exclude", "b", "--json")) == {"a": "in_sync"}
    assert states(lakemirror("status", "--json", code=1))["b"] == "held"
    assert "--include" in lakemirror("resync", "--all", "--include", "c", code=1).stderr

    run = lakemirror("resync", "--all", "--include", "b", "--json")
    assert states(run) == {"b": "in_sync"}
    assert "ends the hold of b" in run.stderr
    assert held <= kept(lake.mirror / "b")


@pytest.mark.parametrize(
    ("typed", "flags", "ends"), [("n", [], False), ("y", [], True), ("n", ["-y"], True)]
)
def test_resync_asks_on_a_terminal(lakemirror, lake, held, typed, flags, ends):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{typed}\n".encode())
    with background(lakemirror, "resync", lake.mirror, *flags, stdin=terminal) as run:
        stderr = run.communicate(timeout=120)[1]
    os.close(keyboard)
    os.close(terminal)
    assert ("2 tables as it is now, and end 1 hold?" in stderr) == (not flags)
    assert run.returncode == (0 if ends else 1)
    assert states(lakemirror("sync", *lake.pair, *REPLICA, "--json", code=None))["b"] == (
        "in_sync" if ends else "held"
    )


def write_table(lake, kind):
    """Replaces the source's table `t`, and returns the bytes of its data files."""
    shutil.rmtree(lake.source / "t", ignore_errors=True)
    if kind.startswith("v"):
        lake.add("t", 2, kind)
    else:
        real_paimon.load(kind).replay(lake.source / "t", 2)
    files = folder_files(lake.source / "t")
    return {it for key, it in files.items() if key.endswith(".parquet") and ".hoodie" not in key}


@pytest.mark.parametrize("command", ["resync", "follow"])
@pytest.mark.parametrize(
    ("old", "new"),
    [("v9_cow", "append"), ("append", "v9_cow"), ("v9_cow", "v8_mor"), ("append", "keyed")],
)
def test_replacing_a_table_keeps_the_old_data(lakemirror, lake, old, new, command):
    data = write_table(lake, old)
    lakemirror("sync", *lake.pair, *REPLICA)
    data &= set(folder_files(lake.mirror / "t").values())
    assert data
    write_table(lake, new)
    assert states(lakemirror("sync", *lake.pair, *REPLICA, "--json", code=1)) == {"t": "held"}
    if command == "resync":
        lakemirror("resync", lake.mirror)
    else:
        lakemirror("sync", *lake.pair, *REPLICA, "--follow-recreated")
    assert data <= kept(lake.mirror / "t")
    assert (
        without_reserved(folder_files(lake.mirror / "t")).keys()
        <= folder_files(lake.source / "t").keys()
    )
    lakemirror("verify", *lake.pair, "--deep")
