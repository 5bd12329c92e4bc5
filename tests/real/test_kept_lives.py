"""Replays the lives that were kept, and makes every check of the referee that needs no JVM."""

import itertools
import re
import shutil
from collections import Counter
from dataclasses import replace

import pytest

from referee import following, lives
from referee.contract import Failure
from referee.following import Follower
from referee.mirrors import CliMirror
from referee.trials import SCOPES, flags_for, rules_of
from rig import backups

KEPT = [
    (format_name, archive.name.removesuffix(lives.EXTENSION))
    for format_name in ("hudi", "paimon")
    for archive in sorted(lives.kept_folder(format_name).glob(f"*{lives.EXTENSION}"))
]


def follow(tmp_path, format_name, name, scope, mirror_class=CliMirror):
    life, kept_passes = lives.load_kept(format_name, name)
    source, counts = tmp_path / lives.source_name(life.script), Counter()
    source.mkdir()
    mirror = mirror_class(source, scope, flags_for(life, retains=scope == "table"))
    follower = Follower(life, source, mirror, rules_of(format_name), None, counts)
    follower.follow(following.kept_schedule(life, kept_passes.get(scope)))
    return counts


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize(("format_name", "name"), KEPT)
def test_a_kept_life_is_mirrored_rightly(tmp_path, format_name, name, scope):
    counts = follow(tmp_path, format_name, name, scope)
    assert counts["listings compared"] and counts["verifications"] and counts["scrubs"]
    # Only the main branch's snapshots are points.
    has_points = name not in ("only_a_branch", "branch_tagged_on_main", "first_changelog")
    assert bool(counts["points restored"]) == (scope == "table" and has_points)


def lose(pattern):
    def sabotage(folder):
        for path in folder.rglob("*"):
            if re.search(pattern, path.name):
                path.unlink()

    return sabotage


def add_a_file(folder):
    (folder / "stray.parquet").write_text("x")


def flip_a_byte(folder):
    for path in folder.rglob("*.parquet"):
        path.write_bytes(b"X" + path.read_bytes()[1:])


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (lose(r"partition_metadata"), "listing: .*lacks .*partition_metadata"),
        (lose(r"\.record-index-.*-0003-"), "listing: .*lacks .*record-index"),
        (add_a_file, "listing: .*still has stray"),
        (flip_a_byte, "listing: .*has other bytes"),
    ],
)
def test_a_sabotaged_replica_fails(tmp_path, sabotage, complaint):
    class Sabotaged(CliMirror):
        def run_pass(self, settled):
            outcome = super().run_pass(settled)
            if outcome.state and len(list(self.folder().glob("*/*.parquet"))) > 1:
                sabotage(self.folder())
            return outcome

    with pytest.raises(Failure, match=complaint):
        follow(tmp_path, "hudi", "v9_partitioned_record_index", "table", Sabotaged)


def test_a_rebuild_without_a_reason_fails(tmp_path, monkeypatch):
    life, _ = lives.load_kept("hudi", "v6_unscheduled_compaction")
    reasonless = lives.Life(life.script, [replace(step, rewrites=False) for step in life.steps])
    monkeypatch.setattr(lives, "load_kept", lambda *_: (reasonless, {}))
    with pytest.raises(Failure, match="needless rebuild"):
        follow(tmp_path, "hudi", "v6_unscheduled_compaction", "table")


def test_a_replica_that_loses_what_it_kept_fails(tmp_path):
    class Forgetful(CliMirror):
        def run_pass(self, settled):
            shutil.rmtree(self.folder() / ".lakemirror/kept", ignore_errors=True)
            return super().run_pass(settled)

    with pytest.raises(Failure, match="restore --list: it lacks"):
        follow(tmp_path, "hudi", "v5_cow", "table", Forgetful)


def followed(lakemirror, tmp_path, name):
    """A replica that keeps its data, after a pass at the end of each step."""
    source, replica = tmp_path / "source", tmp_path / "replica"
    for step in lives.load_kept("hudi", name)[0].steps:
        for op in step.ops:
            op.apply(source)
        lakemirror("sync", source, replica, *backups.KEEPING)
    return replica


def test_promotion_leaves_the_logs_that_a_restore_cancelled(lakemirror, tmp_path):
    """The metadata table lists them, and a reader opens all that it lists."""
    replica = followed(lakemirror, tmp_path, "v6_restore_cancels_a_log")
    logs = set(replica.glob("nairobi/.*.log.*"))
    lakemirror("promote", replica, "--yes")
    assert len(logs) == 2 and set(replica.glob("nairobi/.*.log.*")) == logs


def test_a_drop_that_hudi_does_not_apply_drops_nothing_from_a_restore(lakemirror, tmp_path):
    replica = followed(lakemirror, tmp_path, "v6_drop_with_a_trailing_slash")
    [drop] = (it for it in backups.listed(lakemirror, replica) if it["operation"] == "delete_partition")
    lakemirror("restore", replica, tmp_path / "then", "--as-of", drop["point"])
    assert list((tmp_path / "then/2024/02/29").glob("*-0_*.parquet"))


def test_overlapping_commits_keep_their_order_once_they_are_archived(lakemirror, tmp_path):
    replica = followed(lakemirror, tmp_path, "v5_overlap_then_archival")
    points = [it["id"][-3:] for it in backups.listed(lakemirror, replica)]
    assert points.index("794") + 1 == points.index("688")


def test_a_downgrade_does_not_reorder_the_points(lakemirror, tmp_path):
    follow(tmp_path, "hudi", "v9_downgrade_rewrites_the_timeline", "table")
    [replica] = tmp_path.glob("table-of-*")
    points = [it["id"] for it in backups.listed(lakemirror, replica)]
    assert len(points) > 4 and points in (sorted(points), sorted(points, reverse=True))


def test_a_restore_has_the_logs_of_an_unscheduled_compaction(lakemirror, tmp_path):
    """Hudi 1.x leaves their names, and reads them on top of a later base file."""
    replica = followed(lakemirror, tmp_path, "v6_logs_of_an_unscheduled_compaction")
    lakemirror("restore", replica, tmp_path / "then", "--as-of", "20270101220712619")
    [stranded] = replica.glob("host=x/place=nairobi/.*_20270101220712512.log.*")
    [restored] = (tmp_path / "then").glob("host=x/place=nairobi/.*_20270101220712619.log.*")
    assert restored.read_bytes() == stranded.read_bytes()


def test_a_restore_keeps_such_a_log_on_top_of_later_ones(lakemirror, tmp_path):
    replica = followed(lakemirror, tmp_path, "v6_log_written_after_an_unscheduling")
    lakemirror("restore", replica, tmp_path / "then", "--as-of", "20270101193200487")
    [stranded] = replica.glob("nairobi/.*_20270101193200030.log.1_0-0-0")
    restored = sorted((tmp_path / "then").glob("nairobi/.*.log.*"))
    assert len(restored) == 4
    assert restored[-1].read_bytes() == stranded.read_bytes()


def test_a_restore_keeps_the_order_of_logs_when_an_older_one_has_grown(lakemirror, tmp_path):
    """After an unscheduling, Hudi 0.15 appends to the log before the renamed one."""
    replica = followed(lakemirror, tmp_path, "v6_log_appended_to_after_an_unscheduling")
    lakemirror("restore", replica, tmp_path / "then", "--as-of", "20270102104339543")
    originals, restored = (
        [log.read_bytes() for log in sorted(table.glob("nairobi/.*.log.?_?-0-?"))]
        for table in (replica, tmp_path / "then")
    )
    assert len(originals) == 2 and restored == originals


def test_a_point_has_the_logs_of_a_commit_whose_archive_is_not_yet_closed(lakemirror, tmp_path):
    source, replica = tmp_path / "source", tmp_path / "replica"
    ops = lives.load_kept("hudi", "v6_pass_within_an_unscheduling")[0].ops
    closing = max(place for place, op in enumerate(ops) if op.key.startswith(".hoodie/archived/"))
    logs = []
    for name, requests in (("open", ops[:closing]), ("closed", [ops[closing]])):
        for op in requests:
            op.apply(source)
        lakemirror("sync", source, replica, *backups.KEEPING)
        newest = backups.listed(lakemirror, replica)[-1]["point"]
        lakemirror("restore", replica, tmp_path / name, "--as-of", newest)
        logs.append(sorted(path.read_bytes() for path in (tmp_path / name).rglob("*.log.*")))
    assert len(logs[1]) == 5 and logs[0] == logs[1]


def test_a_failed_write_is_in_no_point_though_its_rollback_was_erased(lakemirror, tmp_path):
    source, replica = tmp_path / "source", tmp_path / "replica"
    for step in lives.load_kept("hudi", "v6_rollback_names_no_failed_log")[0].steps[:6]:
        for op in step.ops:
            op.apply(source)
    lakemirror("sync", source, replica, *backups.KEEPING)
    for path in replica.glob(".hoodie/20270101221509510.rollback*"):
        path.unlink()
    lakemirror("restore", replica, tmp_path / "then", "--as-of", "20270101221509535")
    failed, logs = b"20270101221509356", "[!.]*/.*.log.*"
    assert any(failed in path.read_bytes() for path in replica.glob(logs))
    assert not any(failed in path.read_bytes() for path in (tmp_path / "then").glob(logs))


def test_a_compaction_that_ran_again_follows_the_commits_before_its_rollback(lakemirror, tmp_path):
    source, replica = tmp_path / "source", tmp_path / "replica"
    for op in lives.load_kept("hudi", "v5_compaction_runs_again")[0].ops:
        op.apply(source)
    lakemirror("sync", source, replica, *backups.KEEPING)
    oldest = backups.listed(lakemirror, replica)[0]
    assert (oldest["operation"], oldest["completed"]) == ("compact", "2027-01-02T06:19:33.613Z")


def test_an_overwrite_that_a_downgrade_archived_counts_once(lakemirror, tmp_path):
    replica = followed(lakemirror, tmp_path, "v9_downgrade_repeats_an_overwrite")
    shutil.rmtree(replica / ".lakemirror/aside")
    lines = lakemirror("timeline", replica, "--json").json
    [overwrite] = (it for it in lines if it["operation"] == "insert_overwrite")
    assert (overwrite["files"], overwrite["inserted"]) == (2, 2)


def test_a_failed_log_that_its_rollback_does_not_name_is_copied(lakemirror, tmp_path):
    replica = followed(lakemirror, tmp_path, "v6_rollback_names_no_failed_log")
    assert list(replica.rglob("*_20270101221509134.log.2_0-0-0*"))


@pytest.mark.parametrize(
    "name", ["v5_compaction_names_a_cancelled_log", "v6_compaction_names_a_cancelled_log"]
)
def test_promotion_leaves_the_logs_that_a_planned_compaction_reads(lakemirror, tmp_path, name):
    source, replica = tmp_path / "source", tmp_path / "replica"
    steps = lives.load_kept("hudi", name)[0].steps
    last = max(place for place, step in enumerate(steps) if step.label == "plan_compaction")
    for step in steps[: last + 1]:
        for op in step.ops:
            op.apply(source)
        lakemirror("sync", source, replica, "--scope", "table")
    lakemirror("promote", replica, "--yes")
    plan = max((replica / ".hoodie").glob("*.compaction.requested")).read_bytes().decode("latin-1")
    logs = set(re.findall(r"\.[0-9a-f-]{38}_\d+\.log\.\d+_\d-\d-\d(?!\.cdc)", plan))
    assert logs and logs <= {path.name for path in replica.rglob("*")}


def test_a_first_changelog_gets_its_earliest_hint_before_the_source_has_one(lakemirror, tmp_path):
    """No event tells of that hint."""
    source, mirror = tmp_path / "source", tmp_path / "mirror"
    ops = lives.load_kept("paimon", "first_changelog")[0].ops
    hint = "branch/branch-delta/changelog/EARLIEST"
    for op in itertools.takewhile(lambda it: it.key != hint, ops):
        op.apply(source)
    lakemirror("sync", source, mirror)
    assert (mirror / hint).read_text() == "1"
