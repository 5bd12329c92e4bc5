"""Has a real library write seeded tables, mirrors them, and lets that library judge the mirrors."""

import argparse
import contextlib
import dataclasses
import importlib
import itertools
import json
import os
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

from referee import coverage, following, lives
from referee.contract import LibraryFault, Script, Settings
from referee.judging import is_error, rows_of
from referee.trials import SCOPES, Referee


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        first, _, end = part.partition("..")
        seeds += range(int(first), int(end or int(first) + 1))
    return seeds


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/real/run", description=__doc__)
    option = parser.add_argument
    option("format", choices=["hudi", "paimon"])
    option(
        "--seeds", type=parse_seeds, default=[], help="such as 7,100..200; a range leaves out its end"
    )
    option("--scripted", nargs="+", default=[], metavar="NAME", help="lives of FORMAT_lives/scripted.py")
    option(
        "--round", type=int, default=0, help="another number follows the same lives with other passes"
    )
    option(
        "--function-every", type=int, default=25, metavar="N", help="the function follows every Nth seed"
    )
    option("--cover", action="store_true", help="then add later seeds until every pair is covered")
    option("--keep", nargs="?", const="", metavar="NAME", help="save as a fixture, and do not follow")
    option("--show", action="store_true", help="print the scripts, and do nothing else")
    return parser.parse_args()


def keep(referee: Referee, script: Script, archive: Path, round_number: int) -> None:
    life = referee.life_of(script)
    judge = referee.judge_of(life)
    answers = (rows_of(judge.read_source(end, "table")) for end in following.ends_of(life))
    rows = [next((it for it in answer.values() if not is_error(it)), None) for answer in answers]
    scopes = SCOPES if script.name.isdigit() else ()
    life.save(archive, rows, {it: vars(following.schedule_of(life, it, round_number)) for it in scopes})
    print(f"{archive}: {len(life.steps)} steps, {archive.stat().st_size} bytes")


def judge_all(
    referee: Referee,
    scripts: list[Script],
    round_number: int,
    function_every: int,
    cover_from: int | None,
) -> bool:
    """Prints each failure as it is found, and a summary. Says whether all went well."""
    counts, failed = Counter[str](), []
    lived: list[Settings] = []
    more = () if cover_from is None else coverage.filling_gaps(referee.library, lived, cover_from)
    for script in itertools.chain(scripts, more):
        try:
            life = referee.life_of(script)
        except LibraryFault as fault:
            print(f"{script.name}: no life, by a fault of the library: {fault}", flush=True)
            counts["no life, by a fault of the library"] += 1
            continue
        by_function = (
            script.name.isdigit() and function_every > 0 and int(script.name) % function_every == 0
        )
        verdict = referee.try_life(life, round_number, by_function)
        lived.append(script.settings)
        counts.update(verdict.counts)
        counts.update({"lives": 1, "requests": len(life.ops)})
        counts.update({f"lives with {step.label.split()[0]}" for step in life.steps})
        if verdict.failures:
            failed.append(script.name)
        for failure in verdict.failures:
            print(f"{script.name}: FAILED {failure}\n    {json.dumps(script.settings)}", flush=True)
        if not verdict.failures:
            print(f"{script.name}: ok", flush=True)
    for name, count in sorted(counts.items()):
        print(f"{count:8}  {name}")
    covered, missing = coverage.uncovered(referee.library, lived)
    print(f"{covered} of {covered + len(missing)} possible pairs of settings are covered")
    if len(missing) <= 30:
        print(*(f"  not covered: {dict(pair)}\n" for pair in sorted(missing)), sep="", end="")
    print(f"{len(failed)} of {len(lived)} lives failed {','.join(failed)}")
    return bool(lived) and not failed


def main() -> int:
    args = arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with (
        tempfile.TemporaryDirectory(prefix="referee-") as folder,
        contextlib.closing(Referee(args.format, Path(folder).resolve())) as referee,
    ):
        scripts = [referee.library.script(seed) for seed in args.seeds]
        if args.scripted:
            known = importlib.import_module(f"{args.format}_lives.scripted").SCRIPTS
            scripts += [known[name] for name in args.scripted]
        if args.show:
            print(*(json.dumps(dataclasses.asdict(script)) for script in scripts), sep="\n")
            return 0
        if args.keep is not None:
            for script in scripts:
                name = (args.keep or script.name) + lives.EXTENSION
                keep(referee, script, lives.kept_folder(args.format) / name, args.round)
            return 0
        cover_from = max(args.seeds, default=0) + 1 if args.cover else None
        passed = judge_all(referee, scripts, args.round, args.function_every, cover_from)
    print(f"{sum(os.times()[:4]):.0f} CPU seconds")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
