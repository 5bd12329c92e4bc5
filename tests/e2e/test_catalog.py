"""`catalog` and `--catalog`, against a Glue that pages, throttles and keeps its limits."""

import copy
import itertools
import json
import shutil

import pytest
import real_paimon

from rig import entries, function
from rig import glue as glue_double
from rig.entries import CITIES, hudi_locations, locations
from rig.glue import GlueError
from rig.lakes import PROPERTIES, Lake, recorded

HOME, STANDBY = "us-east-1", "us-west-2"
BOTH = ("--from", f"glue://{HOME}", "--to", f"glue://{STANDBY}")
MANY = [f"c{n:03}" for n in range(250)]


@pytest.fixture
def glue():
    with glue_double.running(page=2) as running:
        yield running


@pytest.fixture
def cli(lakemirror, glue):
    return lakemirror.with_env({"AWS_ENDPOINT_URL_GLUE": glue.endpoint})


@pytest.fixture
def home(glue):
    return glue.client(HOME)


@pytest.fixture
def standby(glue):
    return glue.client(STANDBY)


@pytest.fixture
def lake(cli, home, tmp_path):
    """A replicated table `db/trips`, which is registered as `sales.rides`."""
    lake = Lake.under(tmp_path)
    table = lake.add("db/trips", 2)
    home.create_database(DatabaseInput={"Name": "sales", "LocationUri": f"{lake.source}/db"})
    entries.register_hudi(home, "sales", "rides", str(table))
    cli("sync", *lake.pair, "--scope", "table")
    return lake


@pytest.fixture
def wide(lake, glue, home):
    """The entry `sales.wide` of the same table, with 250 partitions more, in pages of 120."""
    glue.page = 120
    for value in MANY:
        (lake.mirror / f"db/trips/city={value}").mkdir()
        (lake.mirror / f"db/trips/city={value}/.hoodie_partition_metadata").write_text("")
    entries.register_hudi(home, "sales", "wide", f"{lake.source}/db/trips", [*CITIES, *MANY])
    return hudi_locations(f"{lake.mirror}/db/trips", [*CITIES, *MANY])


def results(run):
    return {f"{it['database']}.{it['name']}": it["result"] for it in run.json if it["type"] == "entry"}


def stored(glue, region, name="rides", database="sales"):
    return glue.regions[region][database].entries[name]


def test_entries_are_copied_with_every_location_moved_and_all_else_kept(cli, glue, home, standby, lake):
    source, replica = (f"{root}/db/trips" for root in lake.pair)
    entries.register_hudi(home, "sales", "rides_ro", source)
    entries.register_hudi(home, "sales", "trips", f"{source}2")
    entries.register_hudi(home, "sales", "elsewhere", "s3://other/db/trips")
    home.create_database(DatabaseInput={"Name": "unrelated"})
    stored(glue, HOME).table["StorageDescriptor"]["AdditionalLocations"] = [f"file:{source}/extra"]
    stored(glue, HOME).table["Retention"] = 7
    before = copy.deepcopy(glue.regions[HOME])
    glue.take_writes()

    expected = {"sales.rides": "created", "sales.rides_ro": "created", "sales.trips": "no_replica"}
    planned = cli("catalog", *lake.pair, *BOTH, "--dry-run", "--json")
    assert (results(planned), planned.json[-1]["partitions"]["created"]) == (expected, 6)
    assert not glue.take_writes()
    assert results(cli("catalog", *lake.pair, *BOTH, "--json")) == expected

    wanted = entries.hudi_table("rides", replica) | {"Retention": 7}
    wanted["StorageDescriptor"]["AdditionalLocations"] = [f"file:{replica}/extra"]
    wanted["Parameters"] = {k: v for k, v in wanted["Parameters"].items() if "last_commit" not in k}
    wanted["Parameters"] |= {"lakemirror.origin": f"glue://{HOME}/sales", "lakemirror.replica": replica}
    assert stored(glue, STANDBY).table == wanted
    assert stored(glue, STANDBY).partitions == {
        (it,): entries.hudi_partition(replica, it) for it in CITIES
    }
    assert list(glue.regions[STANDBY]) == ["sales"]
    assert standby.get_database(Name="sales")["Database"]["LocationUri"] == f"{lake.mirror}/db"
    assert glue.regions[HOME] == before

    # Each of Hudi's syncs moves this mark.
    stored(glue, HOME).table["Parameters"]["last_commit_time_sync"] = "21000101000000000"
    glue.take_writes()
    assert set(results(cli("catalog", *lake.pair, *BOTH, "--json")).values()) == {
        "unchanged",
        "no_replica",
    }
    assert not glue.take_writes()


def test_schema_changes_and_drops_are_followed_as_far_as_the_replica_has_come(
    cli, glue, home, standby, lake
):
    source, replica = (f"{root}/db/trips" for root in lake.pair)
    cli("catalog", *lake.pair, *BOTH)
    original = stored(glue, HOME)
    original.table["StorageDescriptor"]["Columns"].append({"Name": "tip", "Type": "bigint"})
    original.partitions["osaka",]["Parameters"] = {"numRows": "3"}
    del original.partitions["lisbon",]
    original.partitions["quito",] = entries.hudi_partition(source, "quito")
    original.partitions["far",] = entries.hudi_partition("s3://other/t", "far")

    [line, _] = cli("catalog", *lake.pair, *BOTH, "--json").json
    assert line["partitions"] == {"created": 0, "updated": 1, "dropped": 1, "absent": 2}
    assert stored(glue, STANDBY).table["StorageDescriptor"]["Columns"][-1]["Name"] == "tip"
    assert locations(standby, "sales", "rides") == hudi_locations(replica, ["nairobi", "osaka"])
    shutil.move(f"{replica}/city=osaka", f"{replica}/city=quito")
    cli("catalog", *lake.pair, *BOTH)
    assert locations(standby, "sales", "rides") == hudi_locations(replica, ["nairobi", "quito"])

    original.table["PartitionKeys"], original.partitions = [], {}
    cli("catalog", *lake.pair, *BOTH)
    assert stored(glue, STANDBY).partitions == {}
    home.delete_database(Name="sales")
    assert results(cli("catalog", *lake.pair, *BOTH, "--json")) == {"sales.rides": "dropped"}
    assert glue.regions[STANDBY]["sales"].entries == {}


def test_an_entry_outlives_a_hidden_original_and_a_source_that_was_wiped(cli, glue, home, lake):
    cli("catalog", *lake.pair, *BOTH)
    before = copy.deepcopy(glue.regions[STANDBY])

    def deny(action, request):
        if action == "GetTable":
            raise GlueError("AccessDeniedException")

    home.delete_table(DatabaseName="sales", Name="rides")
    glue.before = deny
    assert "grant glue:GetTable" in cli("catalog", *lake.pair, *BOTH, code=1).stderr
    glue.before = lambda *_: None
    shutil.rmtree(lake.source / "db/trips")
    cli("sync", *lake.pair, "--scope", "table", code=1)
    assert results(cli("catalog", *lake.pair, *BOTH, "--json")) == {"sales.rides": "held"}
    assert glue.regions[STANDBY] == before


def test_an_entry_that_others_made_is_left_unless_it_is_adopted(cli, glue, home, standby, lake):
    source, replica = (f"{root}/db/trips" for root in lake.pair)
    for name in ("rides_ro", "rides_rt"):
        entries.register_hudi(home, "sales", name, source)
    standby.create_database(DatabaseInput={"Name": "sales", "Description": "Theirs"})
    entries.register_hudi(standby, "sales", "rides", "s3://theirs/rides")
    entries.register_hudi(standby, "sales", "rides_ro", source)
    entries.register_hudi(standby, "sales", "by_hand", replica)
    before = copy.deepcopy(glue.regions[STANDBY]["sales"])

    run = cli("catalog", *lake.pair, *BOTH, "--json", code=1)
    assert results(run) == {
        "sales.rides": "failed",
        "sales.rides_ro": "failed",
        "sales.rides_rt": "created",
    }
    assert "--adopt" in run.stderr
    assert stored(glue, STANDBY, "rides_ro") == before.entries["rides_ro"]
    assert (
        results(cli("catalog", *lake.pair, *BOTH, "--adopt", "--json", code=1))["sales.rides"]
        == "failed"
    )
    assert locations(standby, "sales", "rides_ro") == hudi_locations(replica)
    assert all(stored(glue, STANDBY, it) == before.entries[it] for it in ("rides", "by_hand"))
    assert glue.regions[STANDBY]["sales"].definition == before.definition


def test_one_catalog_serves_both_sides_and_a_paimon_replica_is_external(cli, glue, home, lake):
    real_paimon.load("append").replay(lake.source / "wh/sales.db/orders", 1)
    cli("sync", *lake.pair, "--scope", "table")
    source, replica = (f"{root}/wh/sales.db/orders" for root in lake.pair)
    home.create_table(DatabaseName="sales", TableInput=entries.paimon_table("orders", source))
    before = copy.deepcopy(glue.regions[HOME]["sales"])
    same = ("--from", f"glue://{HOME}", "--to", f"glue://{HOME}")

    assert "prefix or suffix" in cli("catalog", *lake.pair, *same, code=2).stderr
    cli("catalog", *lake.pair, *same, "--database-suffix", "_dr", "--include", "wh")
    assert list(glue.regions[HOME]["sales_dr"].entries) == ["orders"]
    table = stored(glue, HOME, "orders", "sales_dr").table
    assert (table["TableType"], table["Parameters"]["EXTERNAL"]) == ("EXTERNAL_TABLE", "TRUE")
    assert table["Parameters"]["paimon_location"] == table["Parameters"]["path"] == replica
    assert glue.regions[HOME]["sales"] == before


def test_mistakes_are_named(cli, lake, tmp_path):
    hive = cli("promote", lake.mirror, "--catalog", "thrift://metastore:9083", code=2)
    assert "Hive metastore" in hive.stderr
    empty = ("--from", "glue://eu-west-1", "--to", f"glue://{STANDBY}")
    assert "no entry there" in cli("catalog", *lake.pair, *empty, code=1).stderr
    assert (
        "no entry there"
        in cli("promote", lake.mirror, "--dry-run", "--catalog", "glue://eu-west-1", code=1).stderr
    )
    cli("sync", lake.source, tmp_path / "audit")
    assert results(cli("catalog", lake.source, tmp_path / "audit", *BOTH, "--json")) == {
        "sales.rides": "no_replica"
    }
    unsigned = cli.with_env({"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "Check the credentials" in unsigned("catalog", *lake.pair, *BOTH, code=1).stderr


def test_promote_points_the_catalog_and_leaves_the_new_writers_entries_alone(cli, glue, home, lake):
    source, replica = (f"{root}/db/trips" for root in lake.pair)
    original = stored(glue, HOME)
    original.partitions["quito",] = entries.hudi_partition(source, "quito")
    del original.partitions["osaka",]
    point = ("promote", lake.mirror, "--catalog", f"glue://{HOME}")
    glue.take_writes()
    assert results(cli(*point, "--dry-run", "--json")) == {"sales.rides": "updated"}
    assert "point glue://" in cli(*point, stdin="no\n", code=1).stderr
    assert not glue.take_writes()

    said = cli(*point, "--without-metadata-table", stdin="yes\n").stderr
    assert locations(home, "sales", "rides") == hudi_locations(replica, ["lisbon", "nairobi", "quito"])
    assert home.get_database(Name="sales")["Database"]["LocationUri"] == f"{lake.mirror}/db"
    assert original.table["Parameters"] == {
        "EXTERNAL": "TRUE",
        "spark.sql.sources.provider": "hudi",
        "hudi.metadata-listing-enabled": "FALSE",
        "team": "mobility",
    }
    assert "has no folder for: 1, such as city=quito" in said
    assert "skip them: 1, such as city=osaka" in said

    original.table["Parameters"]["last_commit_time_sync"] = "21000101000000000"
    glue.take_writes()
    assert results(cli(*point, "--yes", "--json")) == {"sales.rides": "unchanged"}
    assert not glue.take_writes()


def test_throttling_failed_items_and_a_concurrent_update_are_survived(
    cli, glue, home, standby, lake, wide
):
    requests, items, overtaken = itertools.count(), set(), []

    def disturb(action, request):
        if (number := next(requests)) % 4 == 1:
            raise GlueError("ThrottlingException")
        if number == 10:
            raise GlueError("InternalServiceException")
        if action == "UpdateTable" and request["TableInput"]["Name"] == "wide" and not overtaken:
            overtaken.append(entry := stored(glue, HOME, "wide"))
            entry.table["Parameters"]["added"], entry.version = "meanwhile", entry.version + 1

    def fail_once(value):
        if value.endswith("7") and value not in items:
            items.add(value)
            raise GlueError("InternalServiceException")

    glue.before, glue.before_item = disturb, fail_once
    assert cli("catalog", *lake.pair, *BOTH, "--json").json[-1]["partitions"]["created"] == 256
    items.clear()
    run = cli("promote", lake.mirror, "--yes", "--json", "--catalog", f"glue://{HOME}")
    glue.before = lambda *_: None
    assert (run.json[-1]["partitions"]["updated"], len(items)) == (256, 25)
    assert locations(home, "sales", "wide") == locations(standby, "sales", "wide") == wide
    assert stored(glue, HOME, "wide").table["Parameters"]["added"] == "meanwhile"


def test_a_refused_partition_is_named_and_stops_no_other(cli, glue, home, lake, wide):
    def refuse(value):
        if value == "c001":
            raise GlueError("InvalidInputException")

    glue.before_item = refuse
    run = cli("promote", lake.mirror, "--yes", "--catalog", f"glue://{HOME}", code=1)
    assert "sales.wide partition c001" in run.stderr
    assert "Run this command again" in run.stderr
    assert wide - locations(home, "sales", "wide") == {f"{lake.mirror}/db/trips/city=c001"}


@pytest.mark.parametrize("command", ["catalog", "promote"])
def test_a_run_that_is_killed_at_any_write_is_finished_by_the_next(cli, glue, lake, wide, command):
    region, arguments = STANDBY, ("catalog", *lake.pair, *BOTH)
    if command == "promote":
        region, arguments = HOME, ("promote", lake.mirror, "--yes", "--catalog", f"glue://{HOME}")
    start = copy.deepcopy(glue.regions)
    for fatal in itertools.count():
        glue.regions, writes = copy.deepcopy(start), itertools.count()
        with cli.start(*arguments) as process:

            def kill(action, _, fatal=fatal, writes=writes, process=process):
                if not action.startswith("Get") and next(writes) >= fatal:
                    process.kill()
                    raise GlueError("InternalServiceException")

            glue.before = kill
            process.communicate()
        glue.before = lambda *_: None
        cli(*arguments)
        assert locations(glue.client(region), "sales", "wide") == wide
        assert "last_commit_time_sync" not in stored(glue, region, "wide").table["Parameters"]
        if process.returncode == 0:
            break
    assert fatal >= 7


def test_two_regions_change_roles_and_change_back(cli, glue, home, standby, lake):
    source, replica = (f"{root}/db/trips" for root in lake.pair)
    cli("catalog", *lake.pair, *BOTH)
    cli("promote", lake.mirror, "--yes", "--catalog", f"glue://{STANDBY}")
    assert "lakemirror" not in json.dumps(list(stored(glue, STANDBY).table["Parameters"]))
    stored(glue, STANDBY).table["Parameters"]["team"] = "standby"
    assert results(cli("catalog", *lake.pair, *BOTH, "--json")) == {"sales.rides": "promoted"}

    cli("failback", lake.mirror, "--dry-run", "--catalog", f"glue://{HOME}")
    assert locations(home, "sales", "rides") == hudi_locations(source)
    cli("failback", lake.mirror, "--yes", "--catalog", f"glue://{HOME}")
    assert locations(home, "sales", "rides") == hudi_locations(replica)
    back = ("--from", f"glue://{STANDBY}", "--to", f"glue://{HOME}")
    cli("catalog", lake.mirror, lake.source, *back, "--adopt")
    cli("promote", lake.source, "--yes", "--catalog", f"glue://{HOME}")
    assert locations(home, "sales", "rides") == hudi_locations(source)
    assert stored(glue, HOME).table["Parameters"]["team"] == "standby"


def test_a_drill_registers_its_copies_and_takes_them_out_again(cli, glue, standby, lake, tmp_path):
    drill = ("drill", lake.mirror, tmp_path / "drill", "--catalog", f"glue://{STANDBY}")
    assert "`lakemirror catalog` first" in cli(*drill, code=1).stderr
    cli("catalog", *lake.pair, *BOTH)
    before = copy.deepcopy(glue.regions[STANDBY])
    cli(*drill, "--keep")
    found = locations(standby, "lakemirror_drill_sales", "rides")
    assert found == hudi_locations(f"{tmp_path}/drill/db/trips")
    cli(*drill[:3], "--clean-up")
    assert glue.regions[STANDBY] == before
    assert {"register", "hand_over"} < set(cli(*drill, "--json").json[-1]["seconds"])
    assert glue.regions[STANDBY] == before


def test_the_function_goes_on_in_another_invocation_and_counts_problems(
    aws, glue, home, standby, tmp_path
):
    source, mirror = aws.bucket("source"), aws.bucket("mirror")
    source.upload(recorded("v9_cow").files(2), "t")
    home.create_database(DatabaseInput={"Name": "sales"})
    for name in "abc":
        entries.register_hudi(home, "sales", name, source.url("t"))
    catalogs = {"from": f"glue://{HOME}", "to": f"glue://{STANDBY}"}
    with function.running(aws, tmp_path, {"AWS_ENDPOINT_URL_GLUE": glue.endpoint}) as deployed:
        name = deployed.subscribe(source.url(), mirror.url(), scope="table", catalogs=catalogs)
        glue.take_writes()
        deployed.handle({"lakemirror": "sweep"})
        deployed.deliver(deployed.backfill)
        assert PROPERTIES in mirror.keys("t")
        assert not glue.take_writes()

        def stall(action, request):
            if action == "GetTable" and request["Name"] == "a":
                raise GlueError("ThrottlingException")

        glue.before = stall
        deployed.handle({"lakemirror": "census"})
        [first] = deployed.take(deployed.backfill)
        cut_short = deployed.handle(first, timeout=4)
        [rest] = deployed.take(deployed.backfill)
        assert rest == {"lakemirror": "catalog", "subscription": name, "after": ["sales", "a"]}
        assert cut_short.metric("CatalogProblems") == [1]
        deployed.handle(rest)
        assert sorted(glue.regions[STANDBY]["sales"].entries) == ["b", "c"]
        glue.before = lambda *_: None
        assert deployed.handle(first).metric("CatalogProblems") == [0]
    assert locations(standby, "sales", "a") == hudi_locations(mirror.url("t"))


def test_a_restore_takes_the_catalog_with_it_and_finishes_that_when_repeated(cli, glue, home, lake):
    restored = lake.mirror.with_name("then")
    command = ("restore", lake.mirror, restored, "--as-of", "2100-01-01", "--json", "--catalog")
    glue.take_writes()
    assert results(cli(*command, f"glue://{HOME}", "--dry-run")) == {"sales.rides": "updated"}
    assert not glue.take_writes() and not restored.exists()
    assert "no entry there names" in cli(*command, f"glue://{STANDBY}", code=1).stderr

    assert results(cli(*command, f"glue://{HOME}")) == {"sales.rides": "updated"}
    assert locations(home, "sales", "rides") == hudi_locations(f"{restored}/db/trips")
    entry = stored(glue, HOME).table["Parameters"]
    assert entry["hudi.metadata-listing-enabled"] == "FALSE"
    assert home.get_database(Name="sales")["Database"]["LocationUri"] == f"{lake.source}/db"
    assert not (restored / ".lakemirror").exists()
