"""Picks settings that go together, and counts the pairs of them that lives have covered."""

import itertools
import random
from collections.abc import Iterable, Iterator

from referee.contract import Library, Script, Settings

Choice = tuple[str, str]
Pair = tuple[Choice, Choice]

SEEDS_TO_SEARCH = 20_000


def choose(
    library: Library, dice: random.Random, given: Settings | None = None
) -> dict[str, str] | None:
    """A value for every setting, or None if there is none with those given.

    The settings are taken in random order, so that a value with many demands still gets its turn.
    """
    chosen = dict(given or {})
    if not library.allows(chosen):
        return None
    for _ in range(200):
        attempt = dict(chosen)
        names = [name for name in library.settings if name not in chosen]
        for name in dice.sample(names, len(names)):
            # Shuffled whole, so that a new demand changes only the seeds that it concerns.
            values = dice.sample(library.settings[name], len(library.settings[name]))
            value = next((it for it in values if library.allows(attempt | {name: it})), None)
            if value is None:
                break
            attempt[name] = value
        else:
            return {name: attempt[name] for name in library.settings}
    return None


def pairs_of(settings: Settings) -> set[Pair]:
    return set(itertools.combinations(sorted(settings.items()), 2))


def uncovered(library: Library, lives: Iterable[Settings]) -> tuple[int, set[Pair]]:
    """How many pairs the lives cover, and the possible pairs that they do not."""
    covered = set[Pair]().union(*map(pairs_of, lives))
    choices = sorted((name, value) for name, values in library.settings.items() for value in values)
    dice, missing = random.Random(0), set[Pair]()
    for pair in itertools.combinations(choices, 2):
        known = pair[0][0] == pair[1][0] or pair in covered or pair in missing
        if not known and (example := choose(library, dice, dict(pair))):
            missing |= pairs_of(example) - covered
    return len(covered), missing


def filling_gaps(library: Library, lived: list[Settings], first_seed: int) -> Iterator[Script]:
    """Later seeds' scripts that bring a new pair. The caller adds to `lived` those that are lives."""
    _, missing = uncovered(library, lived)
    for seed in range(first_seed, first_seed + SEEDS_TO_SEARCH):
        if not missing:
            return
        script = library.script(seed)
        if missing & pairs_of(script.settings):
            yield script
            missing -= pairs_of(lived[-1])
