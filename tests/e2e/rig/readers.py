"""The rows that hudi-rs reads from a table."""

from pathlib import Path
from typing import Any

from hudi import HudiTableBuilder

Rows = list[dict[str, Any]]


def read(table: Path | str) -> Rows:
    batches = HudiTableBuilder.from_base_uri(str(table)).build().read()
    return sorted((row for batch in batches for row in batch.to_pylist()), key=repr)


def as_recorded(rows: Rows) -> Rows:
    plain = (
        {name: value for name, value in row.items() if not name.startswith("_hoodie_")} for row in rows
    )
    return sorted(plain, key=lambda row: row["id"])
