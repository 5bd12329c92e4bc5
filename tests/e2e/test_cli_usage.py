"""Help, wrong usage, terminals and pipes."""

import os
import pty
import re
import subprocess
import termios
import tomllib

import pytest

from rig import ROOT
from rig.lakes import Lake, background


def test_the_version_is_the_workspaces(lakemirror):
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    assert lakemirror("--version").stdout == f"lakemirror {version}\n"


def test_every_command_has_examples_completions_and_docs(lakemirror):
    overview = lakemirror("--help").stdout
    listed = overview.split("Mirror tables:")[1].split("Options:")[0]
    commands = set(re.findall(r"^  (\w+) ", listed, re.MULTILINE))
    assert re.search(r"\n\nLook inside tables:\n  timeline +List what happened", listed)
    assert {"sync", "watch", "status", "resync"} <= commands
    scripts = {shell: lakemirror("completions", shell).stdout for shell in ("bash", "zsh", "fish")}
    subprocess.run(["bash", "-n"], input=scripts["bash"], text=True, check=True)
    manual = (ROOT / "docs/cli.md").read_text()
    for command in commands:
        assert f"lakemirror {command}" in lakemirror(command, "--help").stdout.split("Example")[1]
        assert all(command in script for script in scripts.values())
        assert f"`{command}" in manual


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Usage"),
        ("sync a", "<MIRROR>"),
        ("sync a b --scope all", "timeline, table"),
        ("sync a b --clean-batch-partitions 0", "at least 1"),
        ("sync a b --clean-batch-partitions -1", "at least 1"),
        ("subscribe a b --clean-batch-partitions=-5", "at least 1"),
        ("sync a b --concurrency 0", "at least 1"),
        ("sync a b --include [", "glob"),
        ("sync a b --state s3://b/state", "dynamodb://TABLE"),
        ("sync hdfs://a b", "`hdfs` is not supported"),
        ("sync a s3://", "bucket name"),
        ("watch a b --every 0", "above zero"),
        ("watch a b --every soon", "such as"),
        ("watch --scope table", "<SOURCE>"),
        ("watch --exclude tmp", "<SOURCE>"),
        ("pause", "<LOCATION|--all>"),
        ("subscribe a b --role mirror", "ARN, such as"),
    ],
)
def test_wrong_usage_exits_2_and_writes_nothing(lakemirror, arguments, cause):
    run = lakemirror(*arguments.split(), code=2)
    assert cause in run.stderr
    assert (run.stdout, list(lakemirror.home.iterdir())) == ("", [])


@pytest.mark.parametrize("command", ["pause", "resume", "resync", "unlock"])
def test_a_command_for_all_tables_says_when_the_state_has_none(lakemirror, command):
    assert "knows no table" in lakemirror(command, "--all").stderr


def test_a_mirror_below_a_file_is_a_wrong_location(lakemirror, tmp_path):
    lake = Lake.under(tmp_path)
    lake.add("t")
    lake.mirror.write_text("")
    assert "must be. Check the location" in lakemirror("sync", *lake.pair, code=1).stderr


def test_columns_line_up_under_wide_characters(lakemirror, tmp_path):
    lake = Lake.under(tmp_path)
    lake.add("東京の表")
    lakemirror("sync", *lake.pair)
    header, row, *_ = lakemirror("status").stdout.splitlines()
    assert (header[:15], row[:13]) == ("TABLE     STATE", "東京の表  in_sync")


def test_a_closed_pipe_stops_no_work(lakemirror, tmp_path):
    lake = Lake.under(tmp_path)
    lake.add("t")
    for arguments in (["sync", *lake.pair, "--json"], ["status"], ["completions", "bash"], ["--help"]):
        reader, writer = os.pipe()
        os.close(reader)
        with background(lakemirror, *arguments, stdout=writer) as run:
            os.close(writer)
            assert (run.communicate(timeout=120)[1], run.returncode) == ("", 0)
    lake.assert_mirrored("t")


def test_a_terminal_gets_a_progress_bar_on_stderr(lakemirror, tmp_path):
    lake = Lake.under(tmp_path)
    lake.add("t")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    with background(lakemirror.with_env({"TERM": "xterm"}), "sync", *lake.pair, stderr=terminal) as run:
        os.close(terminal)
        drawn = b""
        try:
            while chunk := os.read(screen, 4096):
                drawn += chunk
        except OSError:
            pass  # How Linux reports that the other end has closed.
        os.close(screen)
        results, _ = run.communicate(timeout=120)
    assert re.search(rb"\d+/\d+ writes", drawn)
    assert "\x1b" not in results
    assert "1 in sync" in results
