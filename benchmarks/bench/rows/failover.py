"""Failing over a whole lake, with its catalog."""

import json

from bench import tables
from bench.stand import MB, Measured, Stand
from rig import entries
from rig.glue import Database, Entry

HOME, STANDBY = "us-east-1", "us-west-2"
PARTITIONS = 1000
TARGET_SECONDS = 300


def _figure(run: Measured) -> str:
    glue = sum(n for name, n in run.trace.operations.items() if not name.isupper())
    requests = f"{glue:,} requests to Glue and {len(run.trace) - glue:,} to S3"
    return f"{run.seconds:.0f} s, {run.memory / MB:.0f} MB, {requests}"


def failover(stand: Stand) -> None:
    """`catalog`, then `promote --catalog`, on 500 tables of 1,000 partitions."""
    server, count = stand.server, stand.size(500)
    source, mirror = server.bucket("source"), server.bucket("mirror")
    names, values = [f"t{n:03}" for n in range(count)], [str(n) for n in range(PARTITIONS)]
    table = tables.properties() | tables.partition_markers(10) | tables.commit_files(0, 10, 10)
    for name in names:
        source.upload(table, name)
    with server.undelayed():
        stand.copy("lakemirror", source.url(), mirror.url())
    # Copying half a million markers would take longer than all that is measured.
    markers = dict(sorted(tables.partition_markers(PARTITIONS).items()))
    database = server.glue.regions[HOME]["lake"] = Database({"Name": "lake"})
    for name in names:
        mirror.upload(markers, name)
        entry = database.entries[name] = Entry(entries.hudi_table(name, source.url(name), "part"))
        entry.partitions = {(it,): entries.hudi_partition(source.url(name), it, "part") for it in values}

    def is_moved(region: str) -> bool:
        moved = server.glue.regions[region]["lake"].entries
        return sorted(moved) == names and all(
            it.table["StorageDescriptor"] == entries.hudi_storage(url := mirror.url(name), url)
            and it.partitions == {(n,): entries.hudi_partition(url, n, "part") for n in values}
            for name, it in moved.items()
        )

    lake = f"{count} tables of {PARTITIONS:,} partitions"
    catalog = (
        "catalog",
        source.url(),
        mirror.url(),
        "--from",
        f"glue://{HOME}",
        "--to",
        f"glue://{STANDBY}",
    )
    stand.report(f"First `catalog` of {lake}", _figure(stand.lakemirror(*catalog)))
    assert is_moved(STANDBY)
    server.glue.take_writes()
    stand.report("A repeat", _figure(stand.lakemirror(*catalog)))
    assert not server.glue.take_writes()
    del server.glue.regions[STANDBY]

    run = stand.lakemirror("promote", mirror.url(), "--yes", "--json", "--catalog", f"glue://{HOME}")
    lines = [json.loads(line) for line in run.stdout.read_text().splitlines()]
    assert [it["result"] for it in lines if it["type"] == "table"] == ["promoted"] * count
    assert is_moved(HOME)
    stand.keep("failover", run.trace)
    is_met = run.seconds < TARGET_SECONDS if stand.divisor == 1 else None
    stand.report(f"`promote --catalog` of {lake}", _figure(run), "under 5 minutes for 500", is_met)
