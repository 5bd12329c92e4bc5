"""Scrubs by `sync --scrub`, by `watch` and by the function."""

import json
import shutil

import pytest

from rig import events
from rig import function as functions
from rig.lakes import PROPERTIES, Lake, background, by_table, recorded, stamps, states
from rig.tables import folder_files
from rig.waiting import eventually

REPLICA = ("--scope", "table")
SWEEP = {"lakemirror": "sweep"}


@pytest.fixture
def lake(lakemirror, tmp_path):
    lake = Lake.under(tmp_path)
    lake.add("t")
    lakemirror("sync", *lake.pair, *REPLICA)
    return lake


def data_file(files):
    return min(key for key in files if key.startswith("city=") and key.endswith(".parquet"))


def test_a_scrub_mends_what_an_ordinary_pass_cannot_see(lakemirror, lake):
    whole = folder_files(lake.mirror / "t")
    (lake.mirror / "t" / data_file(whole)).unlink()
    assert "scrub" not in by_table(lakemirror("sync", *lake.pair, *REPLICA, "--json"))["t"]
    assert lakemirror("status", "--json").json[0]["last_scrub"] is None

    before = stamps(lake.mirror)
    planned = lakemirror("sync", *lake.pair, *REPLICA, "--scrub", "--dry-run", "--json").json
    assert [it["key"] for it in planned if it["type"] == "write"] == [data_file(whole)]
    assert stamps(lake.mirror) == before

    line = by_table(lakemirror("sync", *lake.pair, *REPLICA, "--scrub", "--json"))["t"]
    assert (line["state"], line["scrub"]["mended"]) == ("in_sync", 1)
    assert folder_files(lake.mirror / "t") == whole
    properties = lake.mirror / "t" / PROPERTIES
    assert stamps(lake.mirror)[properties] == before[properties], "the table stayed online"
    assert lakemirror("status", "--json").json[0]["last_scrub"] == line["scrub"]
    assert "scrub mended 1 object" in lakemirror("status").stdout
    assert "scrubbed" in lakemirror("sync", *lake.pair, *REPLICA, "--scrub").stdout


@pytest.mark.parametrize("way_out", ["put back", "resync"])
def test_a_hold_that_a_scrub_found_lasts(lakemirror, lake, way_out):
    whole = folder_files(lake.mirror / "t")
    partition = data_file(whole).split("/")[0]
    shutil.rmtree(lake.source / "t" / partition)
    assert partition in lakemirror("sync", *lake.pair, *REPLICA, "--scrub", code=1).stderr
    assert states(lakemirror("sync", *lake.pair, *REPLICA, "--json", code=1)) == {"t": "held"}
    assert states(lakemirror("status", "--json", code=1)) == {"t": "held"}
    assert folder_files(lake.mirror / "t") == whole

    if way_out == "put back":
        shutil.copytree(lake.mirror / "t" / partition, lake.source / "t" / partition)
    else:
        lakemirror("resync", lake.mirror)
        assert whole[data_file(whole)] in folder_files(lake.mirror / "t/.lakemirror").values()
    assert states(lakemirror("sync", *lake.pair, *REPLICA, "--json")) == {"t": "in_sync"}
    lakemirror("sync", *lake.pair, *REPLICA, "--scrub")


def test_watch_scrubs_on_its_schedule(lakemirror, lake):
    lost = lake.mirror / "t" / data_file(folder_files(lake.mirror / "t"))
    lost.unlink()
    flags = ("--every", "50ms", "--scrub-every", "1s", "--json")
    with background(lakemirror, "watch", *lake.pair, *REPLICA, *flags) as watch:
        eventually(lost.exists)
        line = next(it for it in map(json.loads, watch.stdout) if "scrub" in it)
    assert line["scrub"]["mended"] == 1
    assert line["time"] >= line["scrub"]["finished"]


@pytest.fixture
def function(request, aws, tmp_path, source_bucket, mirror_bucket):
    """It has made a replica of the table `t`, whose scrub is due."""
    source_bucket.upload(recorded("v9_cow").files(1), "t")
    with functions.running(aws, tmp_path, getattr(request, "param", None)) as running:
        running.subscribe(source_bucket.url(), mirror_bucket.url(), scope="table")
        running.handle(events.event_bridge(source_bucket.name, f"t/{PROPERTIES}"))
        running.let_scrub_fall_due(mirror_bucket.url("t"))
        yield running


def swept(function):
    """What the passes of one sweep answered."""
    function.handle(SWEEP)
    return function.deliver(function.backfill)[1:]


def test_the_sweep_starts_a_scrub_once_a_period_and_no_event_does(
    function, source_bucket, mirror_bucket
):
    lost = data_file(mirror_bucket.keys("t"))
    mirror_bucket.delete(f"t/{lost}")
    function.handle(events.event_bridge(source_bucket.name, f"t/{PROPERTIES}"))
    assert lost not in mirror_bucket.keys("t")

    [answer] = swept(function)
    assert lost in mirror_bucket.keys("t")
    assert (answer.metric("ObjectsMended"), answer.metric("MissedChanges")) == ([1], [])
    assert [it["mirror"] for it in answer.logs("mended")] == [mirror_bucket.url("t")]
    assert function.take(function.live) == []
    assert swept(function) == []


@pytest.mark.parametrize("function", [{"LAKEMIRROR_SCRUB_HOURS": "0"}], indirect=True)
def test_scrubs_can_be_turned_off(function):
    assert swept(function) == []


def test_an_event_does_not_end_a_hold_that_a_scrub_found(function, source_bucket, mirror_bucket):
    lost = "t/" + data_file(source_bucket.keys("t"))
    source_bucket.delete(lost)
    assert [it.metric("TablesHeld") for it in swept(function)] == [[1]]
    event = events.event_bridge(source_bucket.name, f"t/{PROPERTIES}")
    assert function.handle(event).metric("TablesHeld") == [1]

    source_bucket.put(lost, mirror_bucket.get(lost))
    assert function.handle(event).metric("TablesHeld") == []
    swept(function)
    assert function.checkpoint(mirror_bucket.url("t"))["scrubs"]["last"]["finished"]
