"""The mirrors in `report`, as Chromium lays them out."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from rig import browser
from rig.lakes import PROPERTIES, Lake, by_table

HOSTILE = "\"'><img src=x onerror=alert(1)><script>alert(1)<&amp;\x1b" + "w" * 120

EXAMINE = """({document, performance}) => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const texts = (selector, root) => all(selector, root).map(it => it.textContent);
  const height = document.documentElement.scrollHeight;
  all("#fleet details").forEach(it => it.open = true);
  return {
    height,
    headings: all("h2").map(it => it.firstChild.textContent.trim()),
    counts: Object.fromEntries(all(".counts div").map(it => texts("dt, dd", it))),
    troubles: all("section.trouble").map(it => ({
      table: it.querySelector("h3").textContent,
      ...Object.fromEntries(all("dt", it).map(dt => [dt.textContent, dt.nextSibling.textContent])),
    })),
    mirrors: Object.fromEntries(all(".mirror:not(.head)").map(it =>
      [it.querySelector("b").textContent, texts(":scope > span", it).slice(1)])),
    gaps: Object.fromEntries(all(".gap").map(it => [texts("h3", it)[0], texts("li", it)])),
    faults: [
      document.documentElement.scrollWidth - document.documentElement.clientWidth,
      all("script, img, iframe, object, embed, [src], [onerror], [style]").length,
      performance.getEntriesByType("resource").length,
    ],
  };
}"""


@pytest.fixture
def lake(tmp_path):
    return Lake.under(tmp_path)


@pytest.fixture
def cli(lakemirror, tmp_path):
    return lakemirror.with_env({"LAKEMIRROR_STATE": str(tmp_path / "state.db")})


def page(cli, *arguments, code=0):
    cli("report", *arguments, "--out", cli.home / "page.html", code=code)
    return (cli.home / "page.html").read_bytes()


def troubled_fleet(cli, lake):
    for table in ("a_idle", "b_behind", "c_paused", "d_failed", "e_held", HOSTILE):
        lake.add(f"sales/{table}", 5)
    lake.add("logs", 2)
    (lake.source / "events/_delta_log").mkdir(parents=True)
    (lake.source / "events/_delta_log/00000000000000000000.json").write_text("{}")
    cli("sync", *lake.pair, "--scope", "table", "--scrub", "--retain", "7d", "--exclude", "logs")
    cli("sync", *lake.pair, "--include", "logs")
    cli("pause", "c_paused")
    for table in ("b_behind", "c_paused", "c_paused"):
        lake.advance(f"sales/{table}")
    properties = lake.source / "sales/d_failed" / PROPERTIES
    properties.write_text(properties.read_text().replace("table.version=9", "table.version=12"))
    shutil.rmtree(lake.source / "sales" / HOSTILE)
    max((lake.source / "sales/e_held").glob(".hoodie/timeline/*_*.commit")).unlink()
    cli("sync", *lake.pair, "--scope", "table", "--include", "sales/d_failed", "--include", "*w", code=1)


def multiply(state, table, copies):
    """Gives the state more tables, each with the checkpoint of `table`."""
    with contextlib.closing(sqlite3.connect(state)) as database, database:
        query = "SELECT mirror, checkpoint FROM tables WHERE mirror LIKE ?"
        mirror, checkpoint = database.execute(query, [f"%/{table}"]).fetchone()
        fields = json.loads(checkpoint)
        rows = [
            (f"{mirror}_{number}", json.dumps(fields | {"source": f"{fields['source']}_{number}"}))
            for number in range(copies)
        ]
        database.executemany("INSERT INTO tables (mirror, checkpoint) VALUES (?, ?)", rows)


@pytest.mark.skipif(browser.chromium() is None, reason="Chromium is not installed")
def test_the_page_opens_with_the_mirrors_in_trouble(cli, lake, tmp_path):
    troubled_fleet(cli, lake)
    status = by_table(cli("status", "--json", code=1))
    whole, narrowed = page(cli), page(cli, lake.mirror / "sales", "--include", "?_*e*d")
    multiply(tmp_path / "state.db", "a_idle", 4493)
    multiply(tmp_path / "state.db", "d_failed", 500)
    large = page(cli, "--offline")
    pages = [(whole, 1280), (whole, 380), (narrowed, 1280), (large, 1280)]
    seen, other_requests = browser.examine(pages, EXAMINE)
    assert other_requests == set()
    assert [it["faults"] for it in seen] == [[0, 0, 0]] * len(pages)

    fleet, _, some, thousands = seen
    assert fleet["headings"] == ["Mirrors", "Not covered"]
    counts = {"Mirrors": 7, "In sync": 2, "Held": 2, "Failed": 1, "Behind": 1, "Paused": 1}
    assert {name: int(fleet["counts"][name]) for name in counts} == counts
    troubles = {it["table"].removeprefix("sales/"): it for it in fleet["troubles"]}
    assert set(list(troubles)[:2]) == {"e_held", HOSTILE.replace("\x1b", r"\u{1b}")}
    assert list(troubles)[2:] == ["d_failed", "c_paused", "b_behind"]
    for table in ("e_held", "d_failed", "c_paused", "b_behind"):
        assert troubles[table]["next"] == status[f"sales/{table}"]["next_command"]
    assert "table version 12" in troubles["d_failed"]["cause"]
    assert "left; the source's cleaning" in troubles["c_paused"]["margin"]
    state, lag, _, scrubbed, window = fleet["mirrors"]["sales/a_idle"]
    assert (state, lag, scrubbed.endswith(" ago")) == ("in sync", "none", True)
    assert window.startswith("back to ")
    assert fleet["gaps"] == {
        "Skipped: a Delta Lake table": [str(lake.source / "events")],
        "The data of tables in scope timeline": ["logs"],
    }

    assert some["headings"][:2] == ["Mirrors", "What the timelines say"]
    assert sorted(some["mirrors"]) == [
        f"sales/{it}" for it in ("b_behind", "c_paused", "d_failed", "e_held")
    ]

    assert (thousands["counts"]["Mirrors"], thousands["counts"]["Failed"]) == ("5,000", "501")
    assert len(thousands["mirrors"]) == 5000
    assert thousands["height"] < 3200 and len(large) < 2_500_000


def test_the_state_is_read_only_when_it_is_given(lakemirror, lake, tmp_path):
    lake.add("t")
    lakemirror("sync", *lake.pair)
    assert b'id="fleet"' not in page(lakemirror, lake.mirror)
    assert b"No mirror needs attention" in page(lakemirror)
    assert b"knows no mirror here" in page(lakemirror, "--state", tmp_path / "none.db")
    assert not (tmp_path / "none.db").exists()
    assert "<LOCATION>" in lakemirror("report", "--since", "7d", code=2).stderr

    (tmp_path / "broken.db").write_text("This is no database, and it is long enough to show that.")
    assert b"Commits" in page(lakemirror, lake.mirror, "--state", tmp_path / "broken.db", code=1)
