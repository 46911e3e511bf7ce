"""The report as one HTML file that opens offline."""

import json
from typing import Any, NamedTuple

from symnets.pipeline.catalogue import DATASETS, Claim
from symnets.pipeline.report import audits, evaluations, symmetries, tables, templates
from symnets.pipeline.report.answer import Answer
from symnets.pipeline.report.finished import Finished
from symnets.pipeline.report.summary import Summary
from symnets.pipeline.report.verdicts import smallest
from symnets.pipeline.results import FITTINGS, Inspection, Manifest


def _claim(summary: Summary, manifest: Manifest | None) -> tuple[Claim | None, list[Any]]:
    """The paper's figures, and the rows that can be set beside them: those of its symnet against
    its convnet, on its data or a stand-in."""
    dataset = manifest and DATASETS.get(manifest.study["dataset"].get("name"))
    if not manifest or not dataset or not (claim := dataset.claim):
        return None, []

    def is_papers(name: str, model: str) -> bool:
        tried = map(json.loads, summary.results.config[summary.results.model == name].unique())
        return (manifest.study["models"][name].get("model") or name) == model and all(
            each.get("layers", 1) == claim.layers and each.get("iterations") != 0 for each in tried
        )

    rows = [row for row in smallest(summary) if is_papers(row.model, "affine-symnet")]
    return (claim, rows) if rows and is_papers(summary.baseline, "convnet") else (None, [])


class OfStudy(NamedTuple):
    """What is known beyond the scores, which are all that a table from elsewhere has."""

    finished: Finished
    inspection: Inspection | None


def render(
    title: str,
    summary: Summary,
    answer: Answer,
    figures: dict[str, str],
    shown: dict[str, tables.Table],
    study: OfStudy | None = None,
) -> str:
    environment = templates.environment()
    environment.filters |= {"percent": tables.percent, "ratio": tables.ratio}
    manifest, inspection = (study.finished.manifest, study.inspection) if study else (None, None)
    results, (claim, beside_claim) = summary.results, _claim(summary, manifest)
    if study:
        shown["budgets"] = tables.budgets(summary, study.finished.design)
        shown["training"] = tables.training(
            summary, study.finished.manifest, study.finished.gaining
        )
    if inspection and inspection.symmetries:
        shown["symmetry"] = symmetries.shown(inspection.symmetries)
    if inspection and inspection.evaluation:
        shown |= evaluations.shown(inspection.evaluation)
    return environment.get_template("page.html").render(
        title=title,
        summary=summary,
        manifest=manifest,
        answer=answer,
        best=study.finished.best if study else None,
        figures=figures,
        tables=shown,
        inspection=inspection,
        audit=audits.compare(inspection.audits) if inspection else None,
        fittings=FITTINGS,
        claim=claim,
        beside_claim=beside_claim,
        groups=summary.groups,
        diverged=results[(results.wave == "final") & (results.diverged == 1)],
        seeds=results[results.wave == "final"].seed.unique(),
    )
