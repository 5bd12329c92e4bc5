"""`watch --metrics`, and the alert rules and the dashboard that read it."""

import json
import os
import re
import socket
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from rig import ROOT, proxy
from rig.lakes import Lake, background, recorded
from rig.prometheus import PROMTOOL, promtool, watching
from rig.tables import folder_files, without_reserved
from rig.timelines import timeline_files
from rig.waiting import eventually

MONITORING = ROOT / "infra/monitoring"
QUICKLY = ("--every", "50ms")
needs_promtool = pytest.mark.skipif(PROMTOOL is None, reason="promtool is not installed")


@pytest.fixture
def lake(tmp_path):
    return Lake.under(tmp_path)


def has_states(exporter, **expected):
    return lambda: (
        Counter(expected)
        == Counter(
            re.findall(r'^lakemirror_table_state\{.*state="(\w+)"', exporter.get("/metrics")[1], re.M)
        )
    )


def test_metrics_follow_copies_holds_and_pauses(lakemirror, lake):
    odd = 'a"b\\c\n} 1'
    for table in (odd, "held", "paused"):
        lake.add(table, 2)
    with watching(lakemirror, *lake.pair, *QUICKLY) as watch:
        eventually(has_states(watch, in_sync=3))
        assert watch.values("table_lag_seconds") == {r"a\"b\\c\n} 1": 0, "held": 0, "paused": 0}
        copied = without_reserved(folder_files(lake.mirror / "held")).values()
        assert watch.values("table_copied_bytes_total")["held"] == sum(map(len, copied))
        assert watch.values("table_copied_objects_total")["held"] == len(copied)

        max((lake.source / "held").glob(".hoodie/timeline/*_*.commit")).unlink()
        lakemirror("pause", lake.source / "paused")
        known, an_hour_ago = set(lake.source.rglob("*")), time.time() - 3600
        lake.advance("paused")
        for path in set(lake.source.rglob("*")) - known:
            os.utime(path, (an_hour_ago, an_hour_ago))
        eventually(has_states(watch, in_sync=1, held=1, paused=1))
        eventually(lambda: 3599 < watch.values("table_lag_seconds").get("paused", 0) < 4000)
        assert watch.get("/healthz") == (200, "ok\n")
        assert watch.get("/")[0] == 404

        lakemirror("resume", lake.source / "paused")
        eventually(lambda: watch.values("table_lag_seconds").get("paused") == 0)
        lake.assert_mirrored("paused")


def test_lag_grows_while_a_pass_hangs_and_requests_are_counted(
    lakemirror, aws, source_bucket, mirror_bucket
):
    first, second = (timeline_files(recorded("v9_cow").files(steps)) for steps in (1, 2))
    source_bucket.upload(first, "t")
    reached, release = threading.Event(), threading.Event()

    def deny_late(request):
        if request.operation != "COPY":
            return None
        reached.set()
        release.wait(300)
        return 403, "AccessDenied"

    with proxy.running(aws.endpoint) as front:
        cli = lakemirror.with_env({"AWS_ENDPOINT_URL": front.endpoint})
        with watching(cli, source_bucket.url(), mirror_bucket.url(), *QUICKLY) as watch:
            eventually(has_states(watch, in_sync=1))
            copies = sum(it.operation == "COPY" for it in front.take())
            assert watch.values("requests_total", "operation")["copy"] == copies > 0
            assert set(watch.values("request_errors_total", "operation").values()) == {0}

            front.rule = deny_late
            source_bucket.upload({key: second[key] for key in sorted(second.keys() - first)}, "t")
            assert reached.wait(120)
            assert has_states(watch, behind=1)()
            lag = watch.values("table_lag_seconds")["t"]
            eventually(lambda: watch.values("table_lag_seconds")["t"] > lag)

            release.set()
            eventually(has_states(watch, failed=1))
            eventually(lambda: watch.values("table_errors_total")["t"] >= 1)
            assert watch.values("request_errors_total", "operation")["copy"] >= 1


def test_a_state_store_that_fails_makes_both_paths_fail(
    lakemirror, aws, source_bucket, mirror_bucket, state_table
):
    source_bucket.upload(timeline_files(recorded("v9_cow").files(1)), "t")
    state = ("--state", f"dynamodb://{state_table}")
    with watching(lakemirror, source_bucket.url(), mirror_bucket.url(), *state) as watch:
        eventually(has_states(watch, in_sync=1))
        assert watch.get("/healthz")[0] == 200
        aws.client("dynamodb").delete_table(TableName=state_table)
        for status, text in map(watch.get, ("/healthz", "/metrics")):
            assert status == 503 and state_table in text


def test_watch_listens_only_when_asked_and_names_a_bad_address(lakemirror, lake):
    lake.add("t")
    with background(lakemirror, "watch", *lake.pair) as watch:
        assert "in_sync" in watch.stdout.readline()
        process = Path(f"/proc/{watch.pid}")
        own = {os.path.realpath(it).rpartition("/")[2] for it in (process / "fd").iterdir()}
        sockets = (process / "net/tcp").read_text().splitlines()[1:]
        assert not own & {f"socket:[{line.split()[9]}]" for line in sockets}
    assert "127.0.0.1:9464" in lakemirror("watch", *lake.pair, "--metrics", "9464", code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        refused = lakemirror("watch", *lake.pair, "--metrics", address, code=1).stderr
    assert f"{address}: cannot listen there" in refused


@needs_promtool
def test_the_alert_rules_pass_their_cases_and_are_in_the_manual():
    promtool("check", "rules", MONITORING / "alerts.yaml")
    promtool("test", "rules", MONITORING / "alerts.test.yaml")
    rules, cases, manual = (
        set(re.findall(r"Lakemirror\w+", path.read_text()))
        for path in (
            MONITORING / "alerts.yaml",
            MONITORING / "alerts.test.yaml",
            ROOT / "docs/monitoring.md",
        )
    )
    assert rules == cases == manual


@needs_promtool
def test_the_dashboards_queries_are_valid(tmp_path):
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    queries = [
        it["expr"].replace("$__rate_interval", "5m") for panel in panels for it in panel["targets"]
    ]
    rules = [{"record": f"query_{number}", "expr": it} for number, it in enumerate(queries)]
    assert len(rules) == len(panels)
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.json")


def test_every_metric_that_is_read_or_documented_is_served(lakemirror, lake):
    lake.add("t", 8)
    lakemirror("sync", *lake.pair, "--scope", "table", "--scrub", "--retain", "1d")
    lakemirror("pause", "--all")

    def named(text):
        return set(re.findall(r"\blakemirror_\w*[a-z]\b", text))

    with watching(lakemirror, *lake.pair, "--scope", "table", *QUICKLY) as watch:
        eventually(lambda: "t" in watch.values("table_margin_seconds"))
        text = watch.get("/metrics")[1]
    assert named(text) == named((ROOT / "docs/monitoring.md").read_text())
    for file in ("alerts.yaml", "grafana.json"):
        assert set() < named((MONITORING / file).read_text()) <= named(text)
    if PROMTOOL:
        promtool("check", "metrics", stdin=text)
