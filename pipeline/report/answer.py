"""What a report leads with: the best model, what it saved, and what to do next."""

import math
import re
from typing import NamedTuple

from symnets.pipeline.report import evaluations, forecast_views, symmetries, tables
from symnets.pipeline.report.error_estimates import Interval
from symnets.pipeline.report.finished import Finished
from symnets.pipeline.report.forecasts import LEAST_SIZES, courses
from symnets.pipeline.report.summary import Summary
from symnets.pipeline.report.verdicts import verdicts
from symnets.pipeline.results import Inspection, Manifest

_FEW_TESTED = 100


class Answer(NamedTuple):
    """In sentences."""

    findings: list[str]
    steps: list[str]


def _describe_best(found: Finished) -> str:
    best, estimate = found.best, found.best_estimate
    low, high = (float(ends[-1]) for ends in best.scores.intervals())
    interval = estimate.plain if math.isnan(low) else Interval(best.error, low, high)
    subject = "its test error is"
    if not best.is_unanimous:
        subject = "choosing in that way within each fold gives a test error of"
    sentences = [
        f"The best model, chosen on validation, is {best.name}. With {best.n_train:,} labels "
        f"{subject} {interval}."
    ]
    if found.manifest.unbalanced:
        sentences += [
            f"The balanced error is {estimate.balanced}.",
            *estimate.describe_missed_classes(),
        ]
    return " ".join(sentences)


def _describe_torch_versions(manifest: Manifest) -> list[str]:
    versions = sorted(
        {
            version
            for machine in manifest.machines
            for version in re.findall(r"torch ([^\s,+]+)", machine)
        }
    )
    if len(versions) < 2:
        return []
    return [
        f"The trials ran under different versions of torch ({', '.join(versions)}), whose results "
        "can differ. To compare them under one, run the search with an empty trial store."
    ]


def _unequal(found: Finished) -> list[str]:
    """If a model drew more configurations than the baseline tried at the same size."""
    counts, baseline = tables.tried_at_each_size(found.summary), found.summary.baseline
    for (model, size), count in counts.items():
        theirs = counts.get((baseline, size), count)
        if found.design.search_of(model).adapts(size) and count > theirs:
            return [
                f"With {size:,} labels, {model} tried {count:,} configurations and {baseline} only "
                f"{theirs:,}, so the ratios may flatter {model}."
            ]
    return []


def of_table(summary: Summary) -> Answer:
    return Answer(verdicts(summary), [])


def of_study(found: Finished, inspection: Inspection | None) -> Answer:
    summary, manifest, best = found.summary, found.manifest, found.best
    findings, steps = [_describe_best(found), *verdicts(summary)], []
    gaining = found.gaining[found.gaining > 0].index
    if unfinished := ", ".join(model for model in summary.models if model in gaining):
        findings.append(
            f"Training stopped while validation was still gaining for {unfinished}, so those "
            "errors may be too high, and the ratios may change."
        )
        steps.append(f"Train {unfinished} for longer, with a larger effort or more epochs.")
    findings += _unequal(found) + _describe_torch_versions(manifest)
    if inspection and inspection.symmetries:
        findings.append(" ".join(symmetries.verdicts(inspection.symmetries)[:2]))
    steps += list(map(forecast_views.ahead, courses(best.runs, best.scores.doubts()))) or [
        f"For a forecast of what more labels would give, measure {LEAST_SIZES} sizes or more."
    ]
    if inspection and inspection.suggested:
        first = ", ".join(each.item for each in inspection.suggested[:3])
        steps.append(f"Of the unlabelled images, label these first: {first}.")
    elif "path" in manifest.study["dataset"]:
        steps.append("To choose the images that are most worth labelling, run `symnets suggest`.")
    if inspection and inspection.evaluation and "path" in manifest.study["dataset"]:
        steps += evaluations.doubts(inspection.evaluation)
    if manifest.test_items < _FEW_TESTED and not manifest.folds:
        steps.append(
            f"Only {manifest.test_items} images were tested. `--folds 5` would test them all, and "
            "narrow the intervals."
        )
    return Answer(findings, steps)
