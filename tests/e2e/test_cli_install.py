"""`cargo install` gives a binary that works away from the checkout."""

import os
import shutil
import subprocess

import pytest

from rig import ROOT
from rig.lakes import Lake, background

# `cargo install` picks its own features, and so compiles the AWS SDK a second time.
pytestmark = pytest.mark.skipif(
    not os.getenv("LAKEMIRROR_TEST_INSTALL"), reason="LAKEMIRROR_TEST_INSTALL is not set"
)


def repository_of_the_checkout(folder):
    """Holds what is there now, committed or not, and nothing that git ignores."""
    listed = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT)
    for name in map(os.fsdecode, listed.split(b"\0")):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Snapshot"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("origin", ["checkout", "git"])
def test_an_installed_binary_mirrors_a_table(lakemirror, tmp_path, origin):
    if origin == "checkout":
        source = ["--path", ROOT / "cli"]
    elif (ROOT / ".git").exists():
        source = ["--git", repository_of_the_checkout(tmp_path / "repository").as_uri(), "lakemirror"]
    else:
        pytest.skip("this is no git checkout")
    # Both installs share their dependencies. In the tests' own folder, Cargo would move their CLI away.
    target = ROOT / os.getenv("CARGO_TARGET_DIR", "target") / "install"
    flags = ["--debug", "--locked", "--quiet", "--root", tmp_path, "--target-dir", target]
    # Cargo takes both origins for one workspace. This setting differs for our crates alone, so that
    # they are compiled from the repository's own files.
    env = os.environ | {"CARGO_INCREMENTAL": "0" if origin == "git" else "1"}
    subprocess.run(["cargo", "install", *source, *flags], cwd=ROOT, env=env, check=True)
    shutil.rmtree(tmp_path / "repository", ignore_errors=True)

    lake = Lake.under(tmp_path)
    lake.add("t")
    with background(lakemirror, "sync", *lake.pair, executable=tmp_path / "bin/lakemirror") as run:
        notes = run.communicate(timeout=120)[1]
    assert run.returncode == 0 and notes.lstrip().startswith("The mirror is made"), notes
    lake.assert_mirrored("t")
