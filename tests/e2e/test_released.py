"""What release 0.1.0 stored is taken up where it was left: mirrors, state and queued messages."""

import json

import pytest

from rig import function as functions
from rig.binaries import Cli
from rig.lakes import PROPERTIES, by_table, states
from rig.stored import Stored

TABLES = ["sharing", "stack/in_sync", "stack/lacks_markers", "stack/redoing", "stack/set_aside"]


@pytest.fixture(scope="module")
def upgraded(aws, tmp_path_factory):
    """The function has handled the release's messages and a sweep. Also gives the mirror as it was."""
    folder = tmp_path_factory.mktemp("released")
    stored, cli = Stored.create(aws), Cli(folder, aws.env)
    with functions.running(aws, folder) as function:
        messages = stored.restore("0.1.0", function, cli)
        before = stored.mirror.files()
        assert json.loads(before["stack/redoing/.lakemirror/marker.json"])["redo"]
        assert f"stack/redoing/{PROPERTIES}" not in before
        function.handle(*messages)
        while function.checkpoint(stored.mirror.url("sharing"))["state"] == "backfilling":
            continuations = function.take(function.backfill, wait=20)
            assert continuations
            function.handle(*continuations)
        function.deliver(function.backfill)
        yield stored, function, cli, before


def test_every_table_ends_in_sync_and_nothing_kept_is_touched(upgraded):
    stored, function, cli, before = upgraded
    for table in TABLES:
        assert function.checkpoint(stored.mirror.url(table))["state"] == "in_sync", table
    for table in ("sharing", "stack/in_sync", "stack/redoing"):
        cli("verify", stored.source.url(table), stored.mirror.url(table), "--deep")
    after = stored.mirror.files()
    untouched = {key: it for key, it in before.items() if "/aside/" in key or "/in_sync/" in key}
    assert any("/aside/" in key for key in untouched)
    assert untouched.items() <= after.items()
    assert not [key for key in after if "/.lakemirror/work/" in key]
    kept = cli("timeline", stored.mirror.url("stack/set_aside"), "--kept").stdout
    assert "SET ASIDE" in kept


def test_a_state_file_keeps_its_subscription_and_its_pause(upgraded):
    stored, _, cli, _ = upgraded
    assert [it["mirror"] for it in cli("subscriptions", "--json").json] == [stored.mirror.url("cli")]
    assert states(cli("status", "--json")) == {"in_sync": "paused"}
    cli("resume", "--all")
    run = cli(
        "sync",
        stored.source.url("stack/in_sync"),
        stored.mirror.url("cli"),
        "--scope",
        "table",
        "--json",
    )
    assert by_table(run)["in_sync"]["copied"] == 0


def test_a_replica_that_the_release_left_wrong_heals_in_its_first_period(upgraded):
    stored, function, cli, before = upgraded
    table = "stack/lacks_markers"
    assert f"{table}/osaka/.hoodie_partition_metadata" not in before
    function.let_scrub_fall_due(stored.mirror.url(table))
    function.handle({"lakemirror": "sweep"})
    function.deliver(function.backfill)
    assert function.checkpoint(stored.mirror.url(table))["scrubs"]["last"]["finished"]
    assert "osaka/.hoodie_partition_metadata" in stored.mirror.keys(table)
    cli("verify", stored.source.url(table), stored.mirror.url(table))
