"""Damage that Hudi does to its own table, told from its requests alone. Such a table is no life."""

import re

from recording import files_after

from referee.contract import LibraryFault, Step

OLD_INSTANT = re.compile(r"(.*\.hoodie/)\d+\.(commit|deltacommit|replacecommit|clean|rollback)")
WRITE = re.compile(r"\.hoodie/(?:timeline/)?(\d+)(?:_\d+)?\.(?:delta|replace)?commit")
BASE_FILE = re.compile(r"(?!\.hoodie/).*_(\d+)\.(?:parquet|orc|hfile)")
ANY_FILE = re.compile(r"(?!\.hoodie/).*_(\d+)\.(?:parquet|orc|hfile|log\.\d+_[\d-]+)")
LOG = re.compile(r"(?!\.hoodie/)(.*\.log\.)\d+_[\d-]+")
ROLLBACK = re.compile(r"\.hoodie/\d+\.rollback")
INDEX_LOG = re.compile(r"\.hoodie/metadata/\w+/\..*\.log\.\d+_[\d-]+")
INDEX_COMMIT = re.compile(r"\.hoodie/metadata/\.hoodie/\d+\.deltacommit")


def check_archives(steps: list[Step]) -> None:
    """The old layout's archiver deletes instants before it closes their archive. If it dies in
    between, the table has lost them, and a mirror is right to say so."""
    for step in (it for it in steps if it.unfinished):
        written = _written(step)
        for instant in filter(None, map(OLD_INSTANT.fullmatch, _deleted(step))):
            record = re.compile(rf"{re.escape(instant[1])}(\w+/\.commits_\.archive|\d+\.rollback)")
            if not any(map(record.match, written)):
                raise LibraryFault(f"Hudi died while archiving, and has lost {instant[0]}")


def check_rollbacks(steps: list[Step]) -> None:
    """A rollback by listing can overlook files. Hudi reads their rows once archival has passed them."""
    for number, step in enumerate(steps[1:], 1):
        suspects = _files_undone(step, steps[:number]) + _logs_not_cancelled(step, steps[number - 1])
        present = files_after([op for it in steps[: number + 1] for op in it.ops]) if suspects else {}
        if left := [key for key in suspects if key in present]:
            raise LibraryFault(f"Hudi's rollback has left {left}")


def check_restores(steps: list[Step]) -> None:
    """Below version 8 a restore that undoes a compaction of the metadata table deletes the logs named
    after it, even those of a commit that stays. A mirror is right to warn of that."""
    for number, step in ((n, it) for n, it in enumerate(steps) if it.label == "restore"):
        written, deleted = [key for it in steps[:number] for key in _written(it)], _deleted(step)
        for log in (key for key in deleted if INDEX_LOG.fullmatch(key) and key in written):
            commit = next(filter(INDEX_COMMIT.fullmatch, written[written.index(log) :]), None)
            if (
                commit
                in files_after([op for it in steps[: number + 1] for op in it.ops]).keys() - deleted
            ):
                raise LibraryFault(f"Hudi's restore has deleted {log}, which {commit} needs")


def _files_undone(step: Step, earlier: list[Step]) -> list[str]:
    if step.label not in ("restore", "roll_back_last"):
        return []
    undone = {found[1] for found in map(WRITE.fullmatch, _deleted(step)) if found}
    # From version 8 on a log has its writer's time too, and a rollback deletes it.
    is_v2 = any(key.startswith(".hoodie/timeline/") for key in _deleted(step))
    files = map(
        (ANY_FILE if is_v2 else BASE_FILE).fullmatch, (k for it in earlier for k in _written(it))
    )
    return [found[0] for found in files if found and found[1] in undone]


def _logs_not_cancelled(step: Step, failed: Step) -> list[str]:
    """Below version 8 a rollback keeps a failed write's logs, and adds one to each of their slices."""
    left = []
    for table in ("", ".hoodie/metadata/"):
        before, written, deleted = (
            [key.removeprefix(table) for key in keys if key.startswith(table)]
            for keys in (_written(failed), _written(step), _deleted(step))
        )
        ends = [place for place, key in enumerate(written) if ROLLBACK.fullmatch(key)]
        completed = set(filter(WRITE.fullmatch, before))
        is_undone = completed <= set(deleted) and step.label == "roll_back_last"
        if ends and (is_undone if completed else failed.unfinished):
            logs, added = filter(None, map(LOG.fullmatch, before)), written[: ends[0]]
            left += [table + log[0] for log in logs if not any(it.startswith(log[1]) for it in added)]
    return left


def _written(step: Step) -> list[str]:
    return [op.key for op in step.ops if op.data is not None]


def _deleted(step: Step) -> list[str]:
    return [op.key for op in step.ops if op.data is None]
