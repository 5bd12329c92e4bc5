"""Failing over on a deployed stack, under enforced IAM."""

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from rig import entries
from rig.binaries import Cli
from rig.emulator import ACCOUNT, ROOT_KEYS, unique
from rig.entries import CITIES, hudi_locations, locations
from rig.lakes import recorded
from rig.waiting import eventually

HOME, STANDBY = "eu-west-1", "us-east-1"


def glue_in(aws, region, keys=ROOT_KEYS):
    return boto3.client(
        "glue",
        region_name=region,
        endpoint_url=aws.endpoint,
        config=Config(proxies={}),
        **{name.lower(): value for name, value in keys.items()},
    )


def test_the_stack_keeps_a_standby_catalog_which_an_operator_then_takes_over(stack, tmp_path):
    aws, database = stack.aws, unique("sales").replace("-", "_")
    source, mirror = aws.bucket("source"), aws.bucket("mirror")
    home, standby = glue_in(aws, HOME), glue_in(aws, STANDBY)
    source.upload(recorded("v9_cow").files(2), "trips")
    home.create_database(DatabaseInput={"Name": database})
    for name in ("trips", "old"):
        entries.register_hudi(home, database, name, source.url("trips"))
    subscription = stack.subscribe(
        SourceBucket=source.name,
        MirrorBucket=mirror.name,
        Scope="table",
        SourceCatalog=f"glue://{HOME}",
        MirrorCatalog=f"glue://{STANDBY}",
        OperatorArn=f"arn:aws:iam::{ACCOUNT}:root",
    ).wait()

    def round_ends(count):
        stack.wait_until_idle()
        stack.run_schedule("Census")
        eventually(lambda: len(stack.metric("CatalogProblems", subscription)) >= count)
        stack.wait_until_idle()
        assert [it["problem"] for it in stack.logs() if it.get("message") == "not registered"] == []

    round_ends(1)
    assert locations(standby, database, "trips") == hudi_locations(mirror.url("trips"))
    home.delete_table(DatabaseName=database, Name="old")
    home.delete_partition(DatabaseName=database, TableName="trips", PartitionValues=[CITIES[0]])
    changed = entries.hudi_table("trips", source.url("trips")) | {"Description": "Changed"}
    home.update_table(DatabaseName=database, TableInput=changed)
    round_ends(2)
    [table] = standby.get_tables(DatabaseName=database)["TableList"]
    assert (table["Name"], table["Description"]) == ("trips", "Changed")
    moved = hudi_locations(mirror.url("trips"), CITIES[1:])
    assert locations(standby, database, "trips") == moved

    as_function = glue_in(aws, HOME, aws.assume(subscription.output("RoleArn")))
    with pytest.raises(ClientError, match="AccessDenied"):
        as_function.delete_table(DatabaseName=database, Name="trips")

    # The operator has nothing in the home region.
    actions = "GetDatabase GetDatabases GetTable GetTables GetPartitions"
    actions += " UpdateDatabase UpdateTable BatchUpdatePartition"
    grants = {
        f"arn:aws:glue:{STANDBY}:{ACCOUNT}:*": [f"glue:{it}" for it in actions.split()],
        f"arn:aws:s3:::{mirror.name}*": [
            "s3:ListBucket",
            "s3:GetObject",
            "s3:PutObject",
            "s3:DeleteObject",
        ],
        f"arn:aws:dynamodb:*:{ACCOUNT}:table/*": [
            "dynamodb:GetItem",
            "dynamodb:Query",
            "dynamodb:UpdateItem",
        ],
    }
    role = aws.role([{"Effect": "Allow", "Action": it, "Resource": on} for on, it in grants.items()])
    operator = Cli(tmp_path, aws.env | aws.assume(role) | {"LAKEMIRROR_STATE": stack.output("State")})
    promoted, entry, _ = operator(
        "promote", mirror.url(), "--yes", "--json", "--catalog", f"glue://{STANDBY}"
    ).json
    assert (promoted["state"], promoted["lost_commits"], entry["result"]) == ("in_sync", None, "updated")

    home.delete_table(DatabaseName=database, Name="trips")
    round_ends(3)
    assert locations(standby, database, "trips") == moved


def test_one_table_fails_back_and_is_mirrored_the_other_way_beside_the_rest(stack, tmp_path):
    aws, steps = stack.aws, recorded("v9_cow").steps
    source, mirror = aws.bucket("source"), aws.bucket("mirror")
    cli = Cli(tmp_path, aws.env | {"LAKEMIRROR_STATE": stack.output("State")})
    for table in ("orders", "trips"):
        source.upload(recorded("v9_cow").files(1), table)
    out = stack.subscribe(SourceBucket=source.name, MirrorBucket=mirror.name, Scope="table").wait()
    stack.wait_until_idle()
    cli("promote", mirror.url("orders"), "--yes")
    source.apply(steps[1].ops, "orders")
    stack.wait_until_idle()

    done = cli("failback", mirror.url("orders"), "--yes", "--json")
    assert len(done.json[0]["stranded"]) == 1
    assert "--exclude orders" in done.stderr
    back = (mirror.url("orders"), source.url("orders"))
    assert "feed or be fed" in cli("subscribe", *back, "--scope", "table", code=1).stderr
    out.update(Exclude="orders")
    prefixes = {"SourcePrefix": "orders", "MirrorPrefix": "orders"}
    stack.subscribe(SourceBucket=mirror.name, MirrorBucket=source.name, Scope="table", **prefixes).wait()
    stack.wait_until_idle()

    def is_equal(pair):
        verified = cli("verify", *pair, "--json", code=None).json
        assert verified[-1]["results"] == {"ok": 1}, (verified, stack.logs()[-20:])

    # Both commits arrive by their events, as no sweep is due.
    mirror.apply(steps[1].ops, "orders")
    source.apply(steps[1].ops, "trips")
    for pair in (back, (source.url("trips"), mirror.url("trips"))):
        eventually(lambda pair=pair: is_equal(pair), every=1)
