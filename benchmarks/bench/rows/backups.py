"""Restoring a table, and what keeping its data costs."""

from bench import writers
from bench.rows.cost import S3
from bench.stand import MB, US, Stand, next_second
from bench.tables import PATH


def _data_files(keys: list[str]) -> set[str]:
    return {key for key in keys if key.startswith("part=") and key.endswith(".parquet")}


def restore(stand: Stand) -> None:
    """A restore of 100,000 files, beside s5cmd copying them."""
    files = stand.size(100_000)
    source, mirror, restored, copy = map(stand.server.bucket, ("source", "mirror", "restored", "copy"))
    writers.Hudi(source, files)
    next_second()
    mirror.fill(source.files(PATH), PATH)
    stand.lakemirror("sync", source.url(PATH), mirror.url(PATH), "--scope", "table", "--adopt")
    ours = stand.lakemirror("restore", mirror.url(PATH), restored.url(PATH), "--as-of", "2099-01-01")
    peer = stand.copy("s5cmd", source.url(PATH), copy.url(PATH))
    wanted = _data_files(source.keys(PATH))
    assert _data_files(restored.keys(PATH)) == _data_files(copy.keys(PATH)) == wanted
    figure = f"{ours.seconds:.1f} s, {ours.memory / MB:.0f} MB; s5cmd {peer.seconds:.1f} s"
    stand.report(f"Restore of {files:,} files", figure, "as fast as s5cmd", ours.seconds <= peer.seconds)


def restore_memory(stand: Stand) -> None:
    """The memory of a restore of 1,000,000 files."""
    files, source, mirror = stand.size(1_000_000), *map(stand.server.bucket, ("source", "mirror"))
    writers.Hudi(source, files)
    next_second()
    mirror.fill(source.files(PATH), PATH)
    with stand.server.undelayed():
        stand.lakemirror("sync", source.url(PATH), mirror.url(PATH), "--scope", "table", "--adopt")
        restored = stand.server.bucket("restored")
        run = stand.lakemirror("restore", mirror.url(PATH), restored.url(PATH), "--as-of", "2099-01-01")
    assert len(_data_files(restored.keys(PATH))) == files
    work = f"Restore of {files:,} files"
    stand.report(work, f"{run.memory / MB:.0f} MB", "under 256 MB", run.memory < 256 * MB)


def retention(stand: Stand) -> None:
    """What `--retain` adds to a commit of 10 files and the clean of the 10 that it supersedes."""
    for flags in ((), ("--retain", "7d")):
        source, mirror = stand.server.bucket("source"), stand.server.bucket("mirror")
        writer, urls = writers.Hudi(source, 1000), (source.url(PATH), mirror.url(PATH))
        for _ in range(13):
            writer.step()
            next_second()
            run = stand.lakemirror("sync", *urls, "--scope", "table", *flags)
        assert len(mirror.keys(f"{PATH}/.lakemirror/kept")) == (30 if flags else 0)
        price = sum(S3[name] * count for name, count in run.trace.operations.items())
        shown = run.trace.until("COPY", writers.COMPLETED_COMMIT).round_trips
        figure = f"{run.trace}; ${price:.0f} a million; shows after {shown} of {run.trace.round_trips}"
        stand.report(
            f"A commit and a clean, `{' '.join((US, 'sync', *flags))}`", f"{figure} round trips"
        )
