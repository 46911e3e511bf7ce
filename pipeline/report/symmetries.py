"""Which transforms help, from the guesses of `symnets.advice.symmetry`, as figures and in words."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from symnets.pipeline.report import tables
from symnets.pipeline.report.scores import Floats, margins
from symnets.pipeline.results import Effect, Symmetries

COLUMNS = ["transform", "verdict", "error_change", "change_low", "change_high"]
_TURNS = {"half-turn": 2, "quarter-turn": 4, "any-turn": 8}
_WIDER = 1.5  # each image also trains, which up to doubles the variance, and there are two tests
_LEAST_CHANGE = 0.5  # images. A margin is never less, since mistakes are counts
_CONFUSED, _MOST_PAIRS = 0.05, 5  # the least rise in the share of two classes that are swapped
_FINER = 1.25  # times the gain of quarter turns, for any turn to be worth its resampling


def _confused(rise: Floats, labels: NDArray[np.int64]) -> list[tuple[int, int]]:
    """The pairs of classes that are most often taken for each other, where they were not before."""
    swaps = pd.DataFrame(rise).groupby(labels).mean().to_numpy()
    pairs = np.triu(swaps + swaps.T, 1) / 2
    worst = np.argsort(-pairs, axis=None, kind="stable")[:_MOST_PAIRS]
    worst = worst[pairs.flat[worst] >= max(_CONFUSED, pairs.max() / 2)]
    return [divmod(int(each), len(pairs)) for each in worst]


def _effect(
    name: str,
    rise: Floats,
    labels: NDArray[np.int64],
    groups: NDArray[np.int64],
    classes: Sequence[str],
    few: bool,
) -> Effect:
    """`rise` is how much more often each image gets each label, with the transform built in."""
    changes = -rise[np.arange(len(labels)), labels]
    margin = max(_WIDER * float(margins(changes[None], groups)[0][0]), _LEAST_CHANGE / len(labels))
    low, high = (change := float(changes.mean())) - margin, change + margin
    return Effect(
        transform=name,
        verdict="helps" if high < 0 else "hurts" if low > 0 else "unclear",
        error_change=change,
        change_low=max(-1, low),
        change_high=min(1, high),
        few_labels=few,
        confuses=[(classes[a], classes[b]) for a, b in _confused(rise, labels) if low > 0],
    )


def judge(
    guesses: Mapping[str, Floats],
    labels: NDArray[np.int64],
    groups: NDArray[np.int64],
    classes: Sequence[str],
    backbone: str | None,
) -> Symmetries:
    """The first of `guesses` is with nothing built in. Every class has some of the `labels`.

    The effect with few labels counts, unless that with many is a harm, or is the only clear one.
    """
    (_, plain), *others = guesses.items()
    effects = []
    for name, built_in in others:
        few, many = (
            _effect(name, rise, labels, groups, classes, not number)
            for number, rise in enumerate(built_in - plain)
        )
        clearer = few.verdict == "unclear" and many.verdict == "helps"
        effects.append(many if clearer or many.verdict == "hurts" else few)
    return Symmetries(labels=len(labels), backbone=backbone, effects=effects)


def group(found: Symmetries) -> str:
    """The finest rotations that help, unless coarser ones hurt, and reflections if they help."""
    effects, order = {each.transform: each for each in found.effects}, 1
    for name, count in _TURNS.items():
        if (effect := effects[name]).verdict == "hurts":
            break
        alike = order == 4 and (quarter := effects["quarter-turn"]).few_labels == effect.few_labels
        gain = _FINER * quarter.error_change if alike else 0
        order = count if effect.verdict == "helps" and effect.error_change < gain else order
    return f"{'D' if effects['mirror'].verdict == 'helps' else 'C'}{order}"


def table(found: Symmetries | None) -> pd.DataFrame:
    return pd.DataFrame(list(map(dict, found.effects if found else ())), columns=COLUMNS)


def _pairs(effect: Effect) -> str:
    return "; ".join(f"{one} and {other}" for one, other in effect.confuses)


def shown(found: Symmetries) -> tables.Table:
    header = [
        "transform",
        "verdict",
        "change in error, points",
        "95% interval",
        "labels",
        "confuses",
    ]
    rows = []
    for each in found.effects:
        change, low, high = (f"{100 * getattr(each, key):+.1f}" for key in COLUMNS[2:])
        size = "few" if each.few_labels else "many"
        rows.append([each.transform, each.verdict, change, f"{low} to {high}", size, _pairs(each)])
    return tables.Table(header, rows)


def verdicts(found: Symmetries) -> list[str]:
    named = {
        verdict: ", ".join(each.transform for each in found.effects if each.verdict == verdict)
        for verdict in ("helps", "hurts", "unclear")
    }
    name = group(found)
    order = int(name[1:])
    turns = {1: "", 2: "half turns", 4: "quarter turns"}.get(order, "turns by any angle")
    words = " and ".join(filter(None, [turns, "mirroring" * (name[0] == "D")]))
    use = f"Use the group {name}: {words or 'no rotation and no mirroring'}."
    lists = [f"{verdict.capitalize()}: {names}." for verdict, names in named.items() if names]
    harms: dict[str, list[str]] = {}
    for effect in sorted(filter(_pairs, found.effects), key=lambda each: -each.error_change):
        harms.setdefault(_pairs(effect), []).append(effect.transform)
    confused = (f"Building in {' or '.join(v)} confuses the classes {k}." for k, v in harms.items())
    return [" ".join([use, *lists]), *confused]
