"""Hudi's reader notices each kind of wrong replica by itself, with no listing to help it."""

import contextlib
import re

import pytest

from hudi_lives.library import library
from referee import listing, lives
from referee.contract import LibraryFault
from referee.judging import contrast, is_error


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return tmp_path_factory.mktemp("lake")


@pytest.fixture(scope="module")
def hudi(lake):
    with contextlib.closing(library(lake)) as running:
        yield running


def replayed(lake, name, request):
    life, _ = lives.load_kept("hudi", name)
    table = lake / re.sub(r"\W", "_", request.node.name)
    life.replay(table, len(life.ops))
    return life, table


def lose(table, pattern):
    lost = [key for key in listing.paths_in(table) if re.search(pattern, key)]
    assert lost
    for key in lost:
        (table / key).unlink()


@pytest.mark.parametrize(
    ("name", "lost", "facet"),
    [
        ("v9_log_only", r"^osaka/\.hoodie_partition_metadata", "rows by listing"),
        ("v9_log_only", r"^\.hoodie/metadata/files/.*\.log\.", "rows by the metadata table"),
        ("v9_log_only", r"^lisbon/.*\.log\.", "file slices by listing"),
        ("v9_partitioned_record_index", r"record-index-lisbon-0001-", "record index"),
        ("v9_lz4_history", r"/history/", "archived"),
        ("v6_unscheduled_compaction", r"\.log\.2_", "rows by listing"),
    ],
)
def test_the_reader_notices_a_lost_file(lake, hudi, request, name, lost, facet):
    life, table = replayed(lake, name, request)
    whole = hudi.read(life.script, table, "table")
    assert not any(map(is_error, whole.values()))
    lose(table, lost)
    assert any(it.startswith(facet) for it in contrast(hudi.read(life.script, table, "table"), whole))


def test_a_writer_carries_on_with_a_whole_table(lake, hudi, request):
    life, table = replayed(lake, "v9_log_only", request)
    hudi.carry_on(life.script, table)
    rows = hudi.read(life.script, table, "table")["rows by listing"]
    assert [row["id"] for row in rows] == ["t0", "t1", "t11", "t2", "t3", "t4"]


def test_a_writer_notices_a_partition_without_its_marker(lake, hudi, request):
    life, table = replayed(lake, "v9_log_only", request)
    lose(table, r"^osaka/\.hoodie_partition_metadata")
    with pytest.raises(LibraryFault, match="by listing"):
        hudi.carry_on(life.script, table)
