"""`restore`: real readers find in a restored table the rows that its source had at that commit."""

import itertools
import re
import shutil

import pytest
import real_paimon
import recording

from rig import proxy
from rig.backups import KEEPING, follow, kept_files, listed
from rig.lakes import PROPERTIES, recorded, stamps
from rig.readers import as_recorded, read
from rig.tables import folder_files

PAIMON = sorted(set(real_paimon.MIRRORED) - {"typed_cast", "typed_legacy"})


def rows(table):
    return as_recorded(read(table))


def snapshot_of(step, number):
    """The last that a step of a Paimon table wrote under this id."""
    return {op.key: op.data for op in step.ops}.get(f"snapshot/snapshot-{number}")


def assert_each_step_restores(cli, followed, read_rows, folder):
    """By a CLI that has neither the source nor a state."""
    shutil.rmtree(followed.source)
    shutil.rmtree(cli.home / ".local")
    before = stamps(followed.replica)
    for number, (step, point) in enumerate(followed.steps):
        if step.rows:
            cli("restore", followed.replica, folder / str(number), "--as-of", point)
            assert read_rows(folder / str(number)) == step.rows, (number, step.label)
            assert not (folder / str(number) / ".lakemirror").exists()
    assert stamps(followed.replica) == before
    assert not (cli.home / ".local").exists()


@pytest.mark.parametrize("name", recording.names())
def test_every_step_of_a_hudi_table_restores(lakemirror, tmp_path, name):
    assert_each_step_restores(lakemirror, follow(lakemirror, recorded(name), tmp_path), rows, tmp_path)


@pytest.mark.parametrize("name", PAIMON)
def test_every_step_of_a_paimon_table_restores(lakemirror, tmp_path, name):
    followed = follow(lakemirror, real_paimon.load(name), tmp_path)
    # An id that a rollback freed is used again, so each step goes by the newest snapshot that had it.
    newest = {point: step for step, point in followed.steps if snapshot_of(step, point)}
    followed.steps[:] = [(step, point) for point, step in newest.items()]
    assert_each_step_restores(lakemirror, followed, real_paimon.python_rows, tmp_path)


def test_undone_snapshots_restore_by_the_names_that_the_list_gives(lakemirror, tmp_path):
    followed = follow(lakemirror, real_paimon.load("history"), tmp_path)
    recorded_rows = {snapshot_of(step, number): step.rows for step, number in followed.steps}
    compared = 0
    for point in [it for it in listed(lakemirror, followed.replica) if it["undone"]]:
        table = tmp_path / point["point"]
        lakemirror("restore", followed.replica, table, "--as-of", point["point"])
        if wanted := recorded_rows.get((table / f"snapshot/snapshot-{point['id']}").read_bytes()):
            assert real_paimon.python_rows(table) == wanted
            compared += 1
    assert compared >= 3


def test_before_a_commit_is_the_commit_before_it(lakemirror, tmp_path):
    followed = follow(lakemirror, recorded("v9_cow"), tmp_path, 8)
    points = listed(lakemirror, followed.replica)
    assert [(it["operation"], it["undone"]) for it in points[1:3]] == [("upsert", False)] * 2
    assert points[0]["rows"]["inserted"] == len(followed.steps[0][0].rows)
    run = lakemirror("restore", followed.replica, tmp_path / "a", "--before", points[3]["id"], "--json")
    assert run.json[0]["point"]["id"] == points[2]["id"]
    assert rows(tmp_path / "a") == followed.steps[3][0].rows
    refused = lakemirror(
        "restore", followed.replica, tmp_path / "b", "--before", points[0]["id"], code=1
    )
    assert f"The nearest that can be restored is {points[0]['id']}" in refused.stderr
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("load", "read_rows"),
    [(lambda: recorded("v9_cow"), rows), (lambda: real_paimon.load("keyed"), real_paimon.python_rows)],
    ids=["hudi", "paimon"],
)
def test_without_a_retention_it_reaches_as_far_as_the_files_do(lakemirror, tmp_path, load, read_rows):
    source, replica, steps = tmp_path / "source", tmp_path / "replica", load().steps
    for step in steps:
        step.apply(source)
        lakemirror("sync", source, replica, "--scope", "table")
    assert not kept_files(replica)
    points, gaps = listed(lakemirror, replica), listed(lakemirror, replica, "gap")
    assert "the mirror does not keep them" in gaps[0]["cause"]

    refused = lakemirror("restore", replica, tmp_path / "no", "--as-of", gaps[0]["last"], code=1)
    [nearest] = re.findall(r"can be restored is (?:\d+, or )?(\d+)", refused.stderr)
    assert nearest in [it["point"] for it in points]
    assert not (tmp_path / "no").exists()
    for point in points:
        lakemirror("restore", replica, tmp_path / point["point"], "--as-of", point["point"])
        assert read_rows(tmp_path / point["point"]) in [step.rows for step in steps]


def test_one_time_restores_every_table_under_a_prefix(lakemirror, tmp_path):
    lake, replicas = tmp_path / "lake", tmp_path / "replicas"
    tables = {"a/hudi": recorded("v9_cow"), "b.db/paimon": real_paimon.load("append")}
    for path, table in tables.items():
        table.replay(lake / path, 3)
    lakemirror("sync", lake, replicas, *KEEPING)
    assert (
        "is no time" in lakemirror("restore", replicas, tmp_path / "no", "--as-of", "2", code=2).stderr
    )

    planned = lakemirror("restore", replicas, tmp_path / "all", "--as-of", "2100", "--dry-run", code=2)
    assert "Give a time" in planned.stderr
    command = ("restore", replicas, tmp_path / "all", "--as-of", "2100-01-01", "--json")
    planned = lakemirror(*command, "--dry-run").json
    assert not (tmp_path / "all").exists()
    done = lakemirror(*command).json
    assert [it["files"] for it in planned[:2]] == [it["written"]["files"] for it in done[:2]]
    assert rows(tmp_path / "all/a/hudi") == tables["a/hudi"].steps[2].rows
    assert real_paimon.python_rows(tmp_path / "all/b.db/paimon") == tables["b.db/paimon"].steps[2].rows

    earlier = min(done[:2], key=lambda it: it["point"]["completed"])
    run = lakemirror("restore", replicas, tmp_path / "one", "--as-of", earlier["point"]["completed"])
    assert "it had no commit yet" in run.stdout
    assert [it.name for it in (tmp_path / "one").iterdir()] == [earlier["table"].split("/")[0]]


def test_a_table_that_was_re_created_restores_in_each_generation(lakemirror, tmp_path):
    first = follow(lakemirror, recorded("v9_cow"), tmp_path, 6)
    for later in (real_paimon.load("append"), recorded("v8_mor")):
        shutil.rmtree(first.source)
        later.replay(first.source, 2)
        lakemirror("sync", first.source, first.replica, *KEEPING, "--follow-recreated")
    newest = {it["generation"]: it["point"] for it in listed(lakemirror, first.replica)}
    for generation, point in [*newest.items(), (0, first.steps[0][1])]:
        lakemirror("restore", first.replica, tmp_path / str(generation), "--as-of", point)
    assert rows(tmp_path / "0") == first.steps[0][0].rows
    assert rows(tmp_path / "1") == first.steps[5][0].rows
    assert real_paimon.python_rows(tmp_path / "2") == real_paimon.load("append").steps[1].rows
    assert rows(tmp_path / "3") == recorded("v8_mor").steps[1].rows


def test_what_cannot_be_restored_from_or_to_is_refused(lakemirror, tmp_path):
    followed = follow(lakemirror, recorded("v9_cow"), tmp_path, 2)
    lakemirror("sync", followed.source, tmp_path / "audit")
    (tmp_path / "full").mkdir()
    (tmp_path / "full/notes.txt").write_text("mine")
    before = stamps(tmp_path)
    for mirror, destination, cause in [
        (followed.replica, tmp_path / "full", "notes.txt: the destination is not empty"),
        (followed.replica, followed.replica / "in", "it overlaps the mirror"),
        (followed.replica, followed.source, "the destination is not empty"),
        (tmp_path / "audit", tmp_path / "new", "scope `timeline`, which holds no data"),
    ]:
        assert cause in lakemirror("restore", mirror, destination, "--as-of", "now", code=1).stderr
    assert "give an instant" in lakemirror("restore", "a", "b", "--as-of", "soon", code=2).stderr
    assert stamps(tmp_path) == before


@pytest.mark.parametrize("format_name", ["hudi", "paimon"])
def test_a_restore_that_is_cut_off_is_no_table_and_resumes(
    lakemirror, aws, source_bucket, mirror_bucket, tmp_path, format_name
):
    table, last_key, read_rows = {
        "hudi": (recorded("v9_cow"), PROPERTIES, rows),
        "paimon": (real_paimon.load("append"), "schema/schema-0", real_paimon.python_rows),
    }[format_name]
    for step in table.steps[:6]:
        source_bucket.apply(step.ops, "t")
        lakemirror("sync", source_bucket.url("t"), mirror_bucket.url("t"), *KEEPING)
    point = next(it for it in listed(lakemirror, mirror_bucket.url("t")))
    command = ("restore", mirror_bucket.url("t"), mirror_bucket.url("then"), "--as-of")
    with proxy.running(aws.endpoint) as before:
        cli, made = lakemirror.with_env({"AWS_ENDPOINT_URL": before.endpoint}), []

        def refuse_all_but_two(request):
            if request.operation in ("PUT", "COPY") and ".lakemirror/" not in request.path:
                if next(allowed) >= 2:
                    return 403, "AccessDenied"
                made.append(request)
            return None

        before.rule = refuse_all_but_two
        for attempt in itertools.count():
            allowed = itertools.count()
            if cli(*command, point["point"], code=None).code == 0:
                break
            assert last_key not in mirror_bucket.keys("then")
            if attempt == 0:
                assert "an unfinished restore" in cli(*command, "now", code=1).stderr
        assert not [
            it for it in before.take() if it.operation == "GET" and re.search("city=|bucket-", it.path)
        ]
    files = mirror_bucket.files("then")
    assert len(made) == len(files) > 4
    for key, data in files.items():
        recording.Op(key, data).apply(tmp_path / "then")
    assert read_rows(tmp_path / "then") == next(it.rows for it in table.steps if it.rows)


def test_a_restored_table_is_a_source_like_any_other(lakemirror, tmp_path):
    followed = follow(lakemirror, recorded("v6_mor"), tmp_path)
    lakemirror("restore", followed.replica, tmp_path / "then", "--as-of", followed.steps[5][1])
    lakemirror("sync", tmp_path / "then", tmp_path / "copy", "--scope", "table")
    lakemirror("verify", tmp_path / "then", tmp_path / "copy", "--deep")
    assert folder_files(tmp_path / "then").items() <= folder_files(tmp_path / "copy").items()
