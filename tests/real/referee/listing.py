"""Compares two listings, knowing no format."""

import os
from collections import Counter
from collections.abc import Container
from pathlib import Path

from referee.contract import Files, Rules, Scope

RESERVED = ".lakemirror"


def paths_in(table: Path) -> dict[str, str]:
    """The path of each of a table's objects by key, without lakemirror's own."""
    paths: dict[str, str] = {}
    start = len(str(table)) + 1
    for folder, folders, names in os.walk(table):
        if RESERVED in folders:
            folders.remove(RESERVED)
        paths |= {(path := f"{folder}/{name}")[start:]: path for name in names}
    return paths


def files_in(table: Path) -> dict[str, bytes]:
    return {key: Path(path).read_bytes() for key, path in paths_in(table).items()}


def differences(
    source: Files, mirror: Files, scope: Scope, rules: Rules, unfinished: Container[str]
) -> tuple[list[str], Counter[str]]:
    """The differences that have no reason, and how many have each reason."""
    unexplained, reasons = [], Counter[str]()
    for key in sorted(source.keys() | mirror.keys()):
        if key not in mirror:
            fault, reason = "lacks", rules.left_behind(key, scope, source)
        elif mirror[key] != source.get(key):
            fault = "has other bytes in" if key in source else "still has"
            reason = rules.kept(key, scope, source)
        else:
            continue
        if not reason and key in unfinished:
            reason = "put or deleted by an unfinished operation"
        if reason:
            reasons[reason] += 1
        else:
            unexplained.append(f"{fault} {key}")
    return unexplained, reasons
