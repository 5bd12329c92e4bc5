"""The options of `CoreOptions` that change what lands on storage, grouped into settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from referee.contract import Settings

RELEASES = ("0.8.2", "0.9.0", "1.0.1", "1.1.1", "1.2.0", "1.3.1", "1.4.2", "2.0.0", "2.1.0")
MERGED = ("fixed buckets", "dynamic buckets")
KEYED = (*MERGED, "postponed buckets")
COMPACTED = ("append", "append in buckets", *MERGED)


@dataclass(frozen=True)
class Value:
    options: Mapping[str, str] = field(default_factory=dict)
    since: str = RELEASES[0]
    # The values of other settings that it goes with.
    needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


def _on(*options: str) -> dict[str, str]:
    return dict.fromkeys(options, "true")


_EVOLVING = _on("row-tracking.enabled", "data-evolution.enabled") | {"bucket": "-1"}
_BLOOM = {"file-index.bloom-filter.columns": "name", "file-index.bloom-filter.name.items": "10"}
_VECTORS = {"layout": MERGED, "changelog": ("none", "input", "lookup")}
_SECONDARY = {"layout": ("fixed buckets",), "deletion vectors": ("on", "64 bits")}
_EAGER = {"manifest.merge-min-count": "2", "manifest.target-file-size": "3 kb"}
_RETAINED = {"snapshot.num-retained.min": "2", "snapshot.num-retained.max": "3"}

VALUES: dict[str, dict[str, Value]] = {
    "release": {release: Value() for release in RELEASES},
    "layout": {
        "append": Value({"bucket": "-1"}),
        "append in buckets": Value({"bucket": "2", "bucket-key": "id"}),
        "fixed buckets": Value({"bucket": "2"}),
        "dynamic buckets": Value({"bucket": "-1"}),
        "postponed buckets": Value({"bucket": "-2"}, "1.1.1"),
        "data evolution": Value(_EVOLVING, "1.3.1"),
        "blobs": Value(_EVOLVING, "1.4.2"),
    },
    # Each is the list of its columns.
    "partitions": {it: Value() for it in ("", "city", "odd", "day", "date hour", "moment price score")},
    "partition names": {
        "legacy": Value(),
        "cast": Value({"partition.legacy-name": "false", "partition.default-name": "none"}, "1.0.1"),
    },
    "file format": {
        "parquet": Value({"file.format": "parquet"}),
        "orc": Value({"file.format": "orc"}),
        "avro": Value({"file.format": "avro"}),
        "by level": Value(
            {"file.format": "orc", "file.format.per.level": "0:avro"}, needs={"layout": MERGED}
        ),
    },
    "manifest codec": {
        "default": Value(),
        **{
            it: Value({"manifest.compression": it}, "0.9.0")
            for it in ("null", "deflate", "snappy", "bzip2")
        },
    },
    "manifests": {
        "default": Value(),
        "merged early": Value(_EAGER | {"manifest.full-compaction-threshold-size": "6 kb"}),
        "without statistics": Value(
            {"metadata.stats-mode": "none"} | _on("manifest.delete-file-drop-stats"), "1.0.1"
        ),
        "sorted": Value(_EAGER | _on("manifest-sort.enabled"), "2.0.0", {"partitions": ("city", "day")}),
        "sidecars": Value(_on("manifest.sidecar.enabled"), "2.1.0"),
    },
    "changelog": {
        "none": Value(),
        "input": Value({"changelog-producer": "input"}, needs={"layout": KEYED}),
        "lookup": Value({"changelog-producer": "lookup"}, needs={"layout": MERGED}),
        "full compaction": Value({"changelog-producer": "full-compaction"}, needs={"layout": MERGED}),
    },
    "retention": {
        "on request": Value(),
        "few snapshots": Value(_RETAINED),
        "long changelogs": Value(
            _RETAINED | {"changelog.num-retained.min": "3", "changelog.num-retained.max": "5"}
        ),
    },
    "deletion vectors": {
        "off": Value(),
        "on": Value(_on("deletion-vectors.enabled"), needs=_VECTORS),
        "64 bits": Value(
            _on("deletion-vectors.enabled", "deletion-vectors.bitmap64"), "1.2.0", _VECTORS
        ),
    },
    "index": {
        "none": Value(),
        "bloom files": Value(_BLOOM | {"file-index.in-manifest-threshold": "1 B"}),
        "bloom in manifests": Value(_BLOOM),
        "remote lookup files": Value(_on("lookup.remote-file.enabled"), "1.4.2", _SECONDARY),
        "btree": Value({"pk-btree.index.columns": "name"}, "2.0.0", _SECONDARY),
        "bitmap": Value({"pk-bitmap.index.columns": "name"}, "2.0.0", _SECONDARY),
        "row sidecars": Value(
            _on("data-evolution.row-sidecar.enabled"), "2.0.0", {"layout": ("data evolution",)}
        ),
    },
    "index folder": {
        "index": Value(),
        "beside the data": Value(_on("index-file-in-data-file-dir"), "1.3.1"),
    },
    "paths": {
        "default": Value(),
        "data folder": Value({"data-file.path-directory": "data"}, "1.0.1"),
        "unnormalised folder": Value({"data-file.path-directory": "./a//b/"}, "1.0.1"),
        "prefixes": Value(
            {"data-file.prefix": "part-", "changelog-file.prefix": "log-"}
            | _on("file.suffix.include.compression"),
            "1.0.1",
        ),
    },
    "branches": {
        "none": Value(),
        "some": Value(),
        "fallback": Value(since="0.9.0", needs={"partitions": ("city", "day"), "layout": COMPACTED}),
        "only a branch": Value(since="0.9.0"),
        "chain": Value(
            since="1.4.2",
            needs={
                "layout": ("fixed buckets",),
                "partitions": ("day",),
                "changelog": ("none",),
                "deletion vectors": ("off",),
            },
        ),
    },
    "tags": {
        "on request": Value(),
        "for each batch": Value({"tag.automatic-creation": "process-time", "tag.num-retained-max": "2"}),
        "with markers": Value(_on("tag.create-success-file"), "1.1.1"),
    },
    "origin": {
        "created": Value(),
        "first schema deleted": Value(),
        "migrated": Value(
            needs={
                "layout": ("append",),
                "partitions": ("city",),
                "file format": ("parquet", "orc"),
                "index": ("none",),
            }
        ),
    },
    "iceberg": {
        "off": Value(),
        "in the table": Value(
            {"metadata.iceberg.storage": "table-location"},
            "1.0.1",
            {
                "layout": COMPACTED,
                "partitions": ("", "city"),
                "branches": ("none",),
                "deletion vectors": ("off",),
                "origin": ("created", "migrated"),
            },
        ),
    },
}


def allows(chosen: Settings) -> bool:
    def goes_with_the_rest(value: Value) -> bool:
        met = (name not in chosen or chosen[name] in wanted for name, wanted in value.needs.items())
        return chosen.get("release", RELEASES[-1]) >= value.since and all(met)

    return all(goes_with_the_rest(VALUES[name][value]) for name, value in chosen.items())


def options_of(settings: Settings) -> dict[str, str]:
    return {
        key: it for name, value in settings.items() for key, it in VALUES[name][value].options.items()
    }
