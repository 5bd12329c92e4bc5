"""docs/terraform.md on an emulator that enforces IAM, with the real functions.

An apply takes minutes, so the tests share one and run in order, from the first sweep to the destroy.
"""

from dataclasses import dataclass

import pytest
import real_paimon
from workspace import COMMANDS, AppliedStack, Workspace

from rig import emulator
from rig.binaries import Cli
from rig.bucket import Bucket
from rig.deployment import notify_queue
from rig.emulator import ACCOUNT
from rig.lakes import recorded
from rig.tables import without_reserved
from rig.waiting import eventually

INIT, APPLY, STORE_AGAIN = (it for it in COMMANDS if it.startswith("terraform "))
PLAN = "terraform plan -detailed-exitcode"
OPERATOR = {"operator_arn": f"arn:aws:iam::{ACCOUNT}:root"}
HISTORY = "/timeline/history/"
EXISTING = recorded("v9_cow").files(2)


@dataclass
class Site:
    terraform: Workspace
    stack: AppliedStack
    lakemirror: Cli
    sales: Bucket
    mirror: Bucket
    own_notifications: dict

    def sales_subscriptions(self):
        stored = self.stack.subscriptions().items()
        return {id: it for id, it in stored if it["source"] == "s3://sales-lake/warehouse"}

    def assert_replica(self, table, prefix):
        """Byte for byte, but for Hudi's history, of which a replica holds only the live files."""
        sides = (table, without_reserved(self.mirror.files(prefix)))
        wanted, held = ({key: it for key, it in side.items() if HISTORY not in key} for side in sides)
        assert wanted
        assert held == wanted

    def assert_notifications_kept(self):
        assert notifications(self.sales) == self.own_notifications | {"EventBridgeConfiguration": {}}


def notifications(bucket):
    answer = bucket.s3.get_bucket_notification_configuration(Bucket=bucket.name)
    return {name: it for name, it in answer.items() if name != "ResponseMetadata"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with emulator.running(tmp_path_factory.mktemp("account"), enforce_iam=True) as aws:
        s3 = aws.client("s3")
        for name in ("sales-lake", "partner-lake", "my-mirror"):
            s3.create_bucket(Bucket=name)
        sales, mirror = Bucket(s3, "sales-lake"), Bucket(s3, "my-mirror")
        for table in ("warehouse/orders", "warehouse/tmp_orders"):
            sales.upload(EXISTING, table)
        notify_queue(aws, sales, aws.queue())
        own_notifications = notifications(sales)

        terraform = Workspace.create(aws, tmp_path_factory.mktemp("terraform"))
        # The queue's ARN is unknown in the first plan, as a user's would be.
        terraform.write(
            "extras",
            {
                "resource": {
                    "aws_sqs_queue": {"own": {"name": "own", "visibility_timeout_seconds": 180}}
                },
                "output": {"sales": {"value": "${module.sales}"}},
            },
        )
        # No sweep is due, so a later change can only arrive by its event.
        terraform.override(
            "lakemirror",
            sweep_schedule="rate(30 days)",
            own_queue={"arn": "${aws_sqs_queue.own.arn}"},
        )
        terraform.override("sales", **OPERATOR)
        terraform.run(INIT)
        terraform.run(APPLY)
        stack = AppliedStack(aws, terraform.outputs()["lakemirror"])
        outputs = {
            "LAKEMIRROR_STATE": stack.output("State"),
            "LAKEMIRROR_QUEUE_URL": stack.output("QueueUrl"),
        }
        cli = Cli(tmp_path_factory.mktemp("home"), aws.env | outputs)
        yield Site(terraform, stack, cli, sales, mirror, own_notifications)


def test_the_first_sweep_copies_the_tables_that_were_there(site):
    site.stack.wait_until_idle()
    site.assert_replica(EXISTING, "sales/orders")
    site.lakemirror(
        "verify", "s3://sales-lake/warehouse/orders", "s3://my-mirror/sales/orders", "--deep"
    )
    assert site.mirror.keys("sales/tmp_orders") == []
    assert list(site.sales_subscriptions()) == [site.terraform.outputs()["sales"]["subscription_id"]]


def test_subscribing_keeps_the_buckets_other_notifications(site):
    site.assert_notifications_kept()
    assert notifications(Bucket(site.sales.s3, "partner-lake")) == {}


def test_real_tables_are_mirrored_by_their_events_alone(site):
    def sweeps():
        return [line for line in site.stack.logs() if line.get("message") == "swept"]

    site.stack.wait_until_idle()
    before = eventually(lambda: sweeps() if len(sweeps()) >= 2 else False)
    hudi, paimon = recorded("v9_cow"), real_paimon.load("append")
    for table, steps in (("trips", hudi.steps[:6]), ("shop.db/log", paimon.steps[:2])):
        for step in steps:
            site.sales.apply(step.ops, f"warehouse/{table}")
    site.stack.wait_until_idle()
    site.assert_replica(hudi.files(6), "sales/trips")
    site.assert_replica(paimon.files(2), "sales/shop.db/log")
    assert sweeps() == before


def test_doctor_finds_the_permissions_and_the_route_of_events_in_order(site):
    findings = site.lakemirror(
        "doctor", "s3://sales-lake/warehouse", "s3://my-mirror/sales", "--json"
    ).json
    assert [it for it in findings if it["result"] != "ok"] == []
    assert {"event rule", "queue policy"} <= {it["check"] for it in findings}


def test_a_second_plan_is_empty(site):
    assert "No changes." in site.terraform.run(PLAN)


def test_refusals_change_nothing_and_stay_in_the_plan(site):
    def subscription(**arguments):
        module = {"source": "./lakemirror/infra/terraform/subscription", "stack": "${module.lakemirror}"}
        return module | {"source_bucket": "sales-lake", "mirror_bucket": "my-mirror"} | arguments

    before = site.stack.subscriptions()
    site.terraform.override("sales", **OPERATOR, exclude=["a{"])
    refused = {
        "twin": subscription(source_prefix="warehouse/", mirror_prefix="sales"),
        "inside": subscription(mirror_bucket="sales-lake", mirror_prefix="copy"),
        "absent": subscription(source_bucket="no-such-bucket", mirror_prefix="absent"),
        "dotted": subscription(source_prefix="a/../b", mirror_prefix="dotted"),
    }
    site.terraform.write("refused", {"module": refused})
    site.terraform.run("terraform get")
    printed = " ".join(site.terraform.run(APPLY, code=1).split())
    for reason in ("no valid glob", "already mirrors it", "overlaps its source", "NoSuchBucket", "`..`"):
        assert reason in printed
    assert site.stack.subscriptions() == before
    planned = site.terraform.run(PLAN, code=2)
    for module in ("sales", *refused):
        assert f"module.{module}.aws_lambda_invocation.subscribe will be created" in planned


def test_a_new_setting_starts_a_sweep_and_keeps_a_pause(site):
    """The same apply removes the refused modules, and the twin must not take the subscription along."""
    site.lakemirror("pause", "s3://my-mirror/sales/orders")
    before = site.stack.subscriptions().keys()
    changes = {"exclude": ["{a,b}"], "clean_batch_partitions": 7, "source_prefix": "warehouse/"}
    site.terraform.override("sales", **OPERATOR, **changes)
    site.terraform.write("refused", {})
    site.terraform.run(APPLY)
    site.stack.wait_until_idle()
    assert site.stack.subscriptions().keys() == before
    [stored] = site.sales_subscriptions().values()
    assert (stored["exclude"], stored["settings"]["cleanBatchPartitions"]) == (["{a,b}"], 7)
    site.assert_replica(EXISTING, "sales/tmp_orders")
    tables = site.lakemirror("status", "--json", code=None).json
    assert [it["mirror"] for it in tables if it["state"] == "paused"] == ["s3://my-mirror/sales/orders"]


def test_a_subscription_that_was_removed_by_hand_is_stored_again(site):
    before = site.sales_subscriptions()
    site.lakemirror("unsubscribe", "s3://sales-lake/warehouse", "s3://my-mirror/sales")
    assert site.sales_subscriptions() == {}
    site.terraform.run(STORE_AGAIN)
    assert site.sales_subscriptions() == before


def test_a_new_mirror_replaces_the_subscription_and_keeps_the_old_mirror(site):
    site.stack.wait_until_idle()
    old = site.mirror.files("sales")
    site.terraform.override("sales", **OPERATOR, mirror_prefix="moved")
    site.terraform.run(APPLY)
    assert [it["mirror"] for it in site.sales_subscriptions().values()] == ["s3://my-mirror/moved"]
    site.stack.wait_until_idle()
    site.assert_replica(EXISTING, "moved/orders")
    assert site.mirror.files("sales") == old


def test_unsubscribing_removes_only_that_subscription_and_its_checkpoints(site):
    def checkpoints():
        items = site.stack.aws.client("dynamodb").scan(TableName=site.stack.output("StateTable"))[
            "Items"
        ]
        return [it for it in items if it["sk"]["S"].startswith("s3://my-mirror/")]

    assert checkpoints()
    site.terraform.run("terraform destroy -target=module.sales")
    assert [it["source"] for it in site.stack.subscriptions().values()] == ["s3://partner-lake"]
    assert checkpoints() == []
    site.assert_notifications_kept()


def test_destroying_the_rest_leaves_the_buckets_as_they_are(site):
    aws, before = site.stack.aws, (site.sales.files(), site.mirror.files())
    site.terraform.run("terraform destroy")
    assert aws.client("lambda").list_functions()["Functions"] == []
    assert aws.client("dynamodb").list_tables()["TableNames"] == []
    assert aws.client("events").list_rules()["Rules"] == []
    assert aws.client("iam").list_roles()["Roles"] == []
    assert (site.sales.files(), site.mirror.files()) == before
    site.assert_notifications_kept()
