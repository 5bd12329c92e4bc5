"""The only differences that the listings of a Paimon table and of its mirror in sync may show.

What a table reaches is worked out with fastavro and by file name, so that it shares no decoder and
no path rule with lakemirror.
"""

import functools
import io
import json
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import fastavro
from recording import Op

from referee.contract import Commit, Files, Scope

GRACE_AFTER_EMPTYING = 0
BRANCH = r"(branch/branch-[^/]+/)?"
ROOT = re.compile(BRANCH + r"(snapshot/snapshot-\d+|changelog/changelog-\d+|tag/tag-[^/]+)")
HINT = re.compile(BRANCH + r"(snapshot|changelog)/(LATEST|EARLIEST)")
SCHEMA = re.compile(BRANCH + r"schema/schema-\d+")
WRITE_ONCE = re.compile(r"(manifest|index|statistics|(.*/)?bucket-[^/]+)/[^/]+")

Name = tuple[str, bytes]


def commit_made(op: Op) -> Commit | None:
    """An id is used again after a rollback, and a branch starts with a copy of a snapshot."""
    if not (op.data and (found := re.fullmatch(BRANCH + r"snapshot/snapshot-(\d+)", op.key))):
        return None
    return Commit(f"{found[2]} at {json.loads(op.data)['timeMillis']}", is_on_main=not found[1])


def commit_listed(point: Mapping[str, Any]) -> Commit:
    millis = round(datetime.fromisoformat(point["completed"]).timestamp() * 1000)
    return Commit(f"{point['id'].split()[0]} at {millis}", is_on_main=point["id"].isdigit())


def left_behind(key: str, scope: Scope, source: Files) -> str | None:
    if key.endswith(".tmp"):
        return "scratch"
    if key.startswith("metadata/"):
        return "Iceberg's metadata"
    if key.startswith("service/") or key.endswith("_SUCCESS"):
        return "a signal to the source's own jobs"
    if HINT.fullmatch(key):
        return "a hint that points at nothing" if not _has_chain(key, source) else None
    if root := ROOT.fullmatch(key):
        return "broken below EARLIEST" if _is_abandoned(key, root[1] or "", source) else None
    if scope == "timeline" and not (SCHEMA.fullmatch(key) or key.startswith("manifest/")):
        return "outside the timeline"
    if key in source and WRITE_ONCE.fullmatch(key) and not _is_reached(key, source):
        return "no snapshot, tag or changelog reaches it"
    return None


def kept(key: str, scope: Scope, source: Files) -> str | None:
    if HINT.fullmatch(key):
        return "a mirror keeps its own hints"
    # Changes may expire under a root: deleting a tag does not spare a long-lived changelog's, and a
    # snapshot that a rollback makes of a tag has lost its own.
    lacking_changes = (it for it in source if ROOT.fullmatch(it) and _is_broken(it, source))
    if key not in source and WRITE_ONCE.fullmatch(key) and any(lacking_changes):
        return "Paimon deleted it from under a changelog"
    return None


def is_whole(source: Files) -> bool:
    """Whether each snapshot and tag has what a read needs. Paimon's branches ignore one another and
    their own tags, so it can break a table itself."""
    roots = (it for it in map(ROOT.fullmatch, source) if it and "changelog/" not in it[0])
    in_use = (it[0] for it in roots if not _is_abandoned(it[0], it[1] or "", source))
    return not any(_is_broken(key, source, with_changes=False) for key in in_use)


def _has_chain(hint: str, source: Files) -> bool:
    folder = hint.rpartition("/")[0]
    return any(key.startswith(f"{folder}/") and ROOT.fullmatch(key) for key in source)


def _is_abandoned(key: str, branch: str, source: Files) -> bool:
    """A fast-forward leaves old snapshots below EARLIEST, and expiry then takes their files."""
    earliest = int(source.get(f"{branch}snapshot/EARLIEST", b"0"))
    if key not in source or "snapshot/snapshot-" not in key or json.loads(source[key])["id"] >= earliest:
        return False
    return _is_broken(key, source)


def _is_broken(key: str, source: Files, with_changes: bool = True) -> bool:
    cities: dict[str, list[bytes]] = {}
    for other in source:
        cities.setdefault(other.rpartition("/")[2], []).append(_city(other))
    reached = _reached_by(key, source, with_changes)
    return not all(any(it in partition for it in cities.get(name, ())) for name, partition in reached)


def _city(key: str) -> bytes:
    """Only migrated files share a name, and only between cities. Empty for any other file."""
    folder, _, name = key.rpartition("/")
    city = folder.partition("city=")[2].partition("/")[0] if name.startswith("part-00000-job") else ""
    return city.encode()


def _is_reached(key: str, source: Files) -> bool:
    name, city = key.rpartition("/")[2], _city(key)
    roots = (
        it for it in map(ROOT.fullmatch, source) if it and not _is_abandoned(it[0], it[1] or "", source)
    )
    reached = (it for root in roots for it in _reached_by(root[0], source))
    return any(found == name and city in partition for found, partition in reached)


def _reached_by(key: str, source: Files, with_changes: bool = True) -> Iterator[Name]:
    """File names, each with its serialised partition."""
    snapshot = json.loads(source[key])

    def rows(name: str | None) -> tuple[dict[str, Any], ...]:
        return _decode(source[f"manifest/{name}"]) if f"manifest/{name}" in source else ()

    def entries(*fields: str) -> tuple[list[Name], list[dict[str, Any]]]:
        lists = [snapshot[field] for field in fields if snapshot.get(field)]
        manifests = [row for name in lists for row in rows(name)]
        names = lists + [name for row in manifests for name in _names(row)]
        return [(name, b"") for name in names], [
            it for row in manifests for it in rows(row["_FILE_NAME"])
        ]

    if "changelog/changelog-" in key:
        produced = bool(snapshot.get("changelogManifestList"))
        # With a changelog producer, the other two lists go with the snapshot.
        has_lists = f"manifest/{snapshot['deltaManifestList']}" in source
        kept_lists = ["baseManifestList", "deltaManifestList"] * has_lists
        named, _ = entries("changelogManifestList", *kept_lists)
        _, live = entries("changelogManifestList" if produced else "deltaManifestList")
        live = [
            it for it in live if it["_KIND"] == 0 and (produced or it["_FILE"].get("_FILE_SOURCE") != 1)
        ]
    else:
        named, changes = entries("baseManifestList", "deltaManifestList")
        deleted = {_identity(it) for it in changes if it["_KIND"] == 1}
        live = [it for it in changes if _identity(it) not in deleted]
        if with_changes and "tag/tag-" not in key:
            of_changelog, produced_files = entries("changelogManifestList")
            named, live = named + of_changelog, live + produced_files
        index = [row["_FILE_NAME"] for row in rows(snapshot.get("indexManifest"))]
        named += [
            (it, b"") for it in (snapshot.get("indexManifest"), snapshot.get("statistics"), *index) if it
        ]
    yield from named
    yield from ((name, it["_PARTITION"]) for it in live for name in _names(it["_FILE"]))


def _identity(entry: dict[str, Any]) -> tuple[Any, ...]:
    return entry["_PARTITION"], entry["_BUCKET"], entry["_FILE"]["_LEVEL"], *_names(entry["_FILE"])


def _names(row: dict[str, Any]) -> list[str]:
    return [row["_FILE_NAME"], *(row.get("_EXTRA_FILES") or ())]


@functools.lru_cache(maxsize=1000)
def _decode(container: bytes) -> tuple[dict[str, Any], ...]:
    rows: Any = fastavro.reader(io.BytesIO(container))
    return tuple(rows)
