"""Every command that the README, the docs and `--help` show is run, and every link leads somewhere."""

import re
import shutil

import pytest
import real_paimon

from rig import ROOT, emulator, entries
from rig import glue as glue_double
from rig.bucket import Bucket
from rig.deployment import Deployment
from rig.lakes import PROPERTIES, recorded
from rig.manual import PAGES, Shell, help_examples, shell_blocks
from rig.timelines import assert_same_timeline
from rig.waiting import eventually

# They build or test the project. `./test --sam` runs `sam build`, and `./test --install` the installs.
BUILDS = (
    "./test",
    "benchmarks/run",
    "cargo install",
    "cargo test",
    "sam build",
    "cargo run -p",
    "cargo run --release",
)
COMMANDS = re.findall(r"^    [A-Z]\w+ => (\w+),", (ROOT / "cli/src/commands/mod.rs").read_text(), re.M)
STACK_PAGES = ["docs/deployment.md", "docs/runbook.md"]

REPLICA = "lakemirror sync s3://lake s3://standby/lake --scope table --state dynamodb://TABLE"
PROMOTE = "lakemirror promote s3://standby/lake --state dynamodb://TABLE"
STANDBY_CATALOG = (
    "lakemirror catalog s3://lake s3://standby/lake --from glue://us-east-1 --to glue://us-west-2"
)
SALES = "lakemirror sync s3://lake/sales s3://standby/sales --state dynamodb://TABLE"
AUDIT = "lakemirror sync ./lake ./audit"
LOCAL_REPLICA = "lakemirror sync ./lake ./replica --scope table"
SALES_REPLICA = f"{SALES} --scope table"
DROPPED = ["cp -r lake/trips lake/old_orders", LOCAL_REPLICA, "rm -r lake/old_orders"]
WAREHOUSE = "lakemirror sync s3://lake/wh s3://standby/wh --scope table"
COMPLETIONS = "mkdir -p ~/.local/share/bash-completion/completions ~/.zfunc"
# What the examples of a page's block or of a command take for granted.
GIVEN = {
    "docs/catalog.md 1": [REPLICA],
    "docs/catalog.md 2": [REPLICA, STANDBY_CATALOG, f"{PROMOTE} --catalog glue://us-west-2"],
    "docs/cli.md 1": [COMPLETIONS],
    "docs/failover.md 1": [REPLICA],
    "docs/failover.md 2": [REPLICA, REPLICA.replace("sync", "subscribe"), PROMOTE],
    "docs/failover.md 3": [REPLICA, REPLICA.replace("sync", "subscribe")],
    "docs/failover.md 4": [REPLICA, STANDBY_CATALOG],
    "docs/inspect.md 1": ["lakemirror sync s3://lake s3://audit"],
    "docs/paimon.md 1": [WAREHOUSE],
    "docs/restore.md 2": [REPLICA],
    "docs/restore.md 3": [REPLICA, "aws s3 rm s3://lake/orders/.hoodie/hoodie.properties"],
    "docs/restore.md 4": [REPLICA],
    "catalog": [REPLICA],
    "drill": [REPLICA],
    "completions": [COMPLETIONS],
    "doctor": [SALES.replace("sync", "subscribe")],
    "failback": [REPLICA, PROMOTE],
    "pause": [SALES, AUDIT],
    "promote": [REPLICA, LOCAL_REPLICA],
    "purge": [REPLICA, *DROPPED],
    "repair": [SALES_REPLICA, LOCAL_REPLICA, "rm lake/trips/city=osaka/*.parquet"],
    "report": [AUDIT],
    "restore": [REPLICA, LOCAL_REPLICA],
    "resume": [SALES, AUDIT],
    "resync": [SALES, AUDIT],
    "splits": [WAREHOUSE],
    "status": [SALES, AUDIT],
    "timeline": [AUDIT],
    "unlock": [SALES],
    "unsubscribe": [SALES, AUDIT],
    "verify": [REPLICA, LOCAL_REPLICA],
    "watch": ["lakemirror subscribe ./lake ./other"],
}


def to_run(block):
    commands = (it.replace("cargo run -- ", "lakemirror ") for it in block)
    return [it for it in commands if not it.startswith(BUILDS)]


BLOCKS = {
    f"{page} {number}": commands
    for page in PAGES
    # tests/terraform runs the commands of its page.
    if page not in [*STACK_PAGES, "docs/terraform.md"]
    for number, block in enumerate(shell_blocks(page), 1)
    if (commands := [it for it in to_run(block) if not it.startswith("sam ")])
}


@pytest.fixture
def glue():
    with glue_double.running() as running:
        yield running


@pytest.fixture
def shell(aws, glue, tmp_path, state_table):
    """The folders, buckets and files that the examples name."""
    buckets = {name: aws.bucket(name) for name in ("lake", "standby", "audit")}
    for table in ("orders", "sales/orders"):
        buckets["lake"].upload(recorded("v9_cow").files(2), table)
    for table in ("trips", "sales/orders"):
        recorded("v9_cow").replay(tmp_path / "lake" / table, 2)
    buckets["lake"].upload(real_paimon.load("append").files(1), "wh/sales.db/orders")
    shutil.copy(real_paimon.HERE / "splits/keyed.bare", tmp_path / "split.bin")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    meanings = {rf"s3://{name}(?![\w-])": bucket.url() for name, bucket in buckets.items()}
    meanings |= {
        "/tmp/": f"{tmp_path}/",
        "dynamodb://TABLE": f"dynamodb://{state_table}",
        "--queue-url URL": f"--queue-url {aws.queue()}",
        "QUEUE_URL": aws.queue(),
        "WRONG_COMMIT": max(
            re.findall(r"timeline/(\d+)_\d+\.commit", " ".join(recorded("v9_cow").files(2)))
        ),
        "http://127.0.0.1:9000": aws.endpoint,
    }
    home = glue.client("us-east-1")
    home.create_database(DatabaseInput={"Name": "sales"})
    entries.register_hudi(home, "sales", "orders", buckets["lake"].url("orders"))
    return Shell(tmp_path, aws.env | {"AWS_ENDPOINT_URL_GLUE": glue.endpoint}, meanings)


@pytest.mark.parametrize("block", BLOCKS)
def test_the_commands_of_a_page_succeed(shell, block):
    for command in GIVEN.get(block, []) + BLOCKS[block]:
        shell.run(command)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_the_examples_of_help_succeed(shell, command):
    examples = help_examples(shell.run(f"lakemirror {command} --help"))
    assert examples
    for example in GIVEN.get(command, []) + examples:
        shell.run(example)


@pytest.mark.parametrize("pages", [["README.md"], STACK_PAGES], ids=["README", "docs"])
def test_the_deployment_commands_make_a_stack_that_mirrors(built_template, tmp_path, pages):
    shutil.copytree(built_template.parent, tmp_path / ".aws-sam/build")
    shutil.copytree(ROOT / "infra", tmp_path / "infra")
    table = recorded("v9_cow").files(2)
    with emulator.running(tmp_path, enforce_iam=True) as aws:
        lake, sales, mirror = (
            Bucket(aws.client("s3"), it) for it in ("my-lake", "sales-lake", "my-mirror")
        )
        for bucket in (lake, sales, mirror):
            bucket.s3.create_bucket(Bucket=bucket.name)
        lake.upload(table, "trips")
        sales.upload(table, "warehouse/orders")
        shell, stack = Shell(tmp_path, dict(aws.env)), Deployment(aws, "lakemirror")
        commands = [it for page in pages for block in shell_blocks(page) for it in to_run(block)]
        deploy, *rest = (it for it in commands if pages == STACK_PAGES or it.startswith("sam "))

        shell.run(deploy)
        eventually(lambda: assert_same_timeline(table, mirror, "trips"), timeout=300)
        shell.meanings = {
            r"dynamodb://\.\.\.": stack.output("State"),
            r"https://\.\.\.": stack.output("QueueUrl"),
            "BACKFILL_QUEUE_URL": stack.output("BackfillQueueUrl"),
            "DEAD_LETTER_QUEUE_URL": stack.output("DeadLetterQueueUrl"),
            r"arn:aws:iam::1+:role/\.\.\.": stack.output("RoleArn"),
        }
        for command in rest:
            stack.wait_until_idle()
            shell.run(command)
        if rest:
            eventually(lambda: PROPERTIES in mirror.keys("sales/orders"), timeout=300)
            shell.run("lakemirror verify s3://sales-lake/warehouse s3://my-mirror/sales --scope table")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", (ROOT / page).read_text()):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings]


def test_the_tests_that_the_guarantees_name_exist():
    named = re.findall(r"`(?:\w+::)*(test_\w+|(?<=::)\w+)`", (ROOT / "docs/guarantees.md").read_text())
    files = [
        *ROOT.glob("shared/**/*.rs"),
        *ROOT.glob("tests/simulation/**/*.rs"),
        *ROOT.glob("tests/e2e/*.py"),
    ]
    defined = {name for it in files for name in re.findall(r"(?:fn|def) (\w+)", it.read_text())}
    assert named
    assert set(named) - defined == set()
