"""The only differences that the listings of a Hudi table and of its mirror in sync may show."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from recording import Op

from referee.contract import Commit, Files, Scope

GRACE_AFTER_EMPTYING = 20
METADATA_TABLE = ".hoodie/metadata/"
SIDE_FOLDERS = (".hoodie/.bucket_index/", ".hoodie/.index_defs/", ".hoodie/.schema/")
SCRATCH = re.compile(r"\.hoodie/(\.temp/|\.heartbeat/|\.locks/|\.aux/(?!\.bootstrap/)|lock$)")
TEMPORARY = re.compile(
    r".*(\.tmp|\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\.hoodie_partition_metadata_[^/]*)"
)
BACKUP = re.compile(r"\.hoodie/(\.metadata_|\.rollback_backup/)")
CHANGE_FILE = re.compile(r".*/?\.([^_/]+)_(\d+)\.log\..*\.cdc")
OLD_COMMIT = re.compile(r"\.hoodie/\d+\.(delta|replace)?commit")
COMMIT = re.compile(r"\.hoodie/(?:timeline/)?(\d+)(_\d+)?\.(delta|replace)?commit")
HISTORY = re.compile(r"(.*\.hoodie/timeline/[^/]+)/(manifest_\d+|\d+_\d+_\d+\.parquet)")


def left_behind(key: str, scope: Scope, source: Files) -> str | None:
    if scope == "timeline" and (key.startswith(METADATA_TABLE) or not key.startswith(".hoodie/")):
        return "outside the timeline"
    if scope == "timeline" and key.startswith(SIDE_FOLDERS):
        return "outside the timeline"
    within = key.removeprefix(METADATA_TABLE)
    if SCRATCH.match(within) or TEMPORARY.fullmatch(key):
        return "scratch"
    if BACKUP.match(within):
        return "a backup that Hudi made and never reads"
    if _is_stranded_change_file(key, source):
        return "a change file that a rollback or a clean missed"
    if _is_superseded_history(key, source):
        return "superseded history"
    if key.startswith(".hoodie/timeline/history/") and _has_history_elsewhere(source):
        return "history that an upgrade put where Hudi does not look"
    if _is_misplaced_archive(key, source):
        return "an archive that a downgrade put where Hudi does not look"
    if _is_former_history(key, source):
        return "history of the former layout"
    return None


def kept(key: str, scope: Scope, source: Files) -> str | None:
    if key not in source and _is_superseded_history(key, source):
        return "superseded history, which a reader of the mirror may have open"
    is_rewritten = key.endswith("/_version_") or (key in source and "/.commits_.archive." in key)
    if is_rewritten and _is_former_history(key, source):
        return "history of the former layout, as the mirror last saw it"
    if key.endswith("/_version_") and key not in source:
        has_manifest = any(it.startswith(key.replace("_version_", "manifest_")) for it in source)
        return (
            "a version file that the writer died before, and that Hudi infers" if has_manifest else None
        )
    return None


def commit_made(op: Op) -> Commit | None:
    found = COMMIT.fullmatch(op.key)
    return Commit(found[1]) if found and op.data is not None else None


def commit_listed(point: Mapping[str, Any]) -> Commit:
    return Commit(point["id"])


def _is_stranded_change_file(key: str, source: Files) -> bool:
    """Hudi makes no marker for a change file, so it outlasts the base file or log of its write."""
    if not (found := CHANGE_FILE.fullmatch(key)):
        return False
    file_id, time = found.groups()
    return not any(file_id in it and time in it and not it.endswith(".cdc") for it in source)


def _is_superseded_history(key: str, source: Files) -> bool:
    if not (found := HISTORY.fullmatch(key)):
        return False
    folder, name = found.groups()
    newest = f"manifest_{source.get(f'{folder}/_version_', b'').decode()}"
    manifest = json.loads(source.get(f"{folder}/{newest}") or '{"files": []}')
    return name != newest and all(it["fileName"] != name for it in manifest["files"])


def _has_history_elsewhere(source: Files) -> bool:
    """SevenToEightUpgradeHandler writes to `timeline/history`, whatever the properties say."""
    properties = source.get(".hoodie/hoodie.properties", b"")
    return (
        re.search(rb"hoodie\.timeline\.history\.path=(?!history$)", properties, re.MULTILINE) is not None
    )


def _is_misplaced_archive(key: str, source: Files) -> bool:
    """EightToSevenDowngradeHandler writes to `archived`, whatever the properties say."""
    table = METADATA_TABLE if key.startswith(METADATA_TABLE) else ""
    properties = source.get(f"{table}.hoodie/hoodie.properties", b"")
    is_elsewhere = re.search(rb"hoodie\.archivelog\.folder=(?!archived$)", properties, re.MULTILINE)
    return bool(is_elsewhere) and key.startswith(f"{table}.hoodie/archived/")


def _is_former_history(key: str, source: Files) -> bool:
    table = METADATA_TABLE if key.startswith(METADATA_TABLE) else ""
    properties = source.get(f"{table}.hoodie/hoodie.properties", b"")
    if b"hoodie.timeline.layout.version=2" in properties:
        return "/.commits_.archive." in key
    return key.startswith(f"{table}.hoodie/timeline/")


def may_hide_a_gap(mirror_keys: Collection[str], source: Files) -> bool:
    """The old layout deletes commits before their archive appears. Once every commit that the
    mirror shows is gone, others may have gone with them and left no trace yet."""
    shown = [key for key in mirror_keys if OLD_COMMIT.fullmatch(key)]
    return bool(shown) and not any(key in source for key in shown)
