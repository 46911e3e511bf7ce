"""What the numbers show, in sentences."""

import math
from typing import Any

from symnets.pipeline.report import tables
from symnets.pipeline.report.summary import Summary


def smallest(summary: Summary) -> list[Any]:
    """Each model's row at its smallest size: fixed in advance, so not the one that looks best."""
    return list(summary.ratios.groupby("model", sort=False).head(1).itertuples())


def _verdict(row: Any, summary: Summary) -> str:
    beside = summary.curves[summary.curves.model == row.baseline].set_index("n_train").error
    own, theirs = map(tables.percent, (row.error, beside.get(row.n_train, math.nan)))
    start = f"To match {row.model} with {row.n_train:,} labels, {row.baseline} needs"
    ratio = f"{tables.ratio(row)} times as many (95% interval: {tables.interval(row)})"
    if not tables.clear(row):  # a bound would read as a finding, and noise alone often gives one
        amount = "a number that these results leave open" if row.bound else ratio
        errors = f" between {own}% error and {theirs}%" if theirs else ""
        cause = "There is one seed" if math.isnan(row.ratio_low) else "The interval includes 1"
        return f"{start} {amount}. {cause}, so no difference is shown{errors}."
    worse = row.ratio_high <= 1
    plain = (
        f"With {row.n_train:,} labels, {row.model} is {'worse' if worse else 'better'} than "
        f"{row.baseline}: {own}% error against {theirs}%."
    )
    if not theirs:
        return f"{start} {ratio}."
    return plain if worse and row.bound else f"{plain} {start} {ratio}."


def verdicts(summary: Summary) -> list[str]:
    """A sentence for each model, and one for each curve that rises."""
    sentences = [_verdict(row, summary) for row in smallest(summary)]
    for model, own in summary.rises.groupby("model", sort=False):
        rises = "; and ".join(
            f"from {tables.percent(r.error_before)}% at {r.n_before:,} labels to "
            f"{tables.percent(r.error)}% at {r.n_train:,}"
            for r in own.itertuples()
        )
        effect = ", so the ratios leave that out" if model == summary.baseline else ""
        sentences.append(
            f"The curve of {model} rises, {rises}. Its training may have failed there{effect}."
        )
    return sentences
