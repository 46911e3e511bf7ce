"""The `report` stage, and the same report for a table from elsewhere."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from symnets.pipeline import results
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.csv_output import to_csv
from symnets.pipeline.layout import Layout
from symnets.pipeline.params import Design, unknown
from symnets.pipeline.report import (
    audits,
    evaluations,
    figures,
    finished,
    folder,
    forecast_views,
    forecasts,
    latex,
    page,
    symmetries,
    tables,
)
from symnets.pipeline.report.answer import Answer, of_study, of_table
from symnets.pipeline.report.forecasts import Course
from symnets.pipeline.report.outside import read_table
from symnets.pipeline.report.result import Result
from symnets.pipeline.report.style import Plot, saved
from symnets.pipeline.report.summary import Summary, metrics, summarise
from symnets.pipeline.report.winners import winners

Files = dict[str, str | bytes]

_DVC_PLOT = Path(__file__).with_name("templates") / "dvc_plot.json"


def _report(
    title: str,
    summary: Summary,
    answer: Answer,
    courses: list[Course],
    plots: Mapping[str, Plot] = {},
    more: Mapping[str, tables.Table] = {},
    study: page.OfStudy | None = None,
) -> tuple[Result, Files]:
    files: Files = {
        results.TABLE: to_csv(summary.results),
        "curves.csv": to_csv(summary.curves),
        "ratios.csv": to_csv(summary.ratios),
        "forecast.csv": to_csv(forecast := forecasts.table(courses)),
        "metrics.json": json.dumps(metrics(summary), indent=2) + "\n",
    }
    shown = {"curves": tables.curves(summary), "ratios": tables.ratios(summary), **more}
    for name, table in shown.items():
        files[f"tables/{name}.tex"] = latex.tabular(table.header, table.rows)
    first = {"curves": figures.curves_figure(summary)}
    first |= {"ratios": figures.ratios_figure(summary)} if len(summary.ratios) else {}
    first |= {"forecast": forecast_views.plot(courses, summary.models)} if courses else {}
    pictures, drawn = saved(plots := {**first, **plots})
    shown["forecast"] = forecast_views.shown(courses)
    text = page.render(title, summary, answer, drawn, shown, study)
    result = Result(
        curves=summary.curves,
        ratios=summary.ratios,
        trials=summary.results,
        forecast=forecast,
        verdicts=[*answer.findings, *answer.steps],
        page=text,
        plots=plots,
    )
    return result, {**files, **pictures, folder.PAGE: text}


def _inspection(manifest: results.Manifest, layout: Layout) -> results.Inspection | None:
    """None, unless `inspect` has run on this very search."""
    try:
        inspection = results.Inspection.model_validate_json(layout.inspection.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return inspection if inspection.of == manifest else None


def report_study(design: Design, layout: Layout, title: str | None = None) -> Result:
    """Write `reports/<study>`."""
    found = finished.read(design, layout)
    summary, inspection = found.summary, _inspection(found.manifest, layout)
    audited, won = inspection.audits if inspection else [], winners(summary)
    plots = {"compute": figures.compute_figure(summary), **audits.plots(audited, summary.models)}
    more = {"winners": tables.winners(won), "classes": tables.classes(found.classes)}
    more |= {"recipes": tables.recipes(found.manifest.recipes)} if found.manifest.recipes else {}
    symmetry, evaluation = (
        (inspection.symmetries, inspection.evaluation) if inspection else [None] * 2
    )
    plots |= {"calibration": evaluations.calibration(evaluation)} if evaluation else {}
    courses = list(forecasts.courses(summary.runs, summary.scores.doubts()))
    answer, study = of_study(found, inspection), page.OfStudy(found, inspection)
    result, files = _report(title or layout.study, summary, answer, courses, plots, more, study)
    files |= {
        "symmetry.csv": to_csv(symmetries.table(symmetry)),
        "items.csv": to_csv(evaluations.table(evaluation)),
        "winners.csv": to_csv(won),
        "classes.csv": to_csv(found.classes),
        "audit.csv": to_csv(audits.table(audited)),
        # Flat, since DVC takes any key called `error` for a failure to load the file.
        "dvc_metrics.json": pd.json_normalize(metrics(summary)).iloc[0].to_json(indent=2) + "\n",
        "figures/dvc_plot.json": _DVC_PLOT.read_bytes(),
    }
    earlier = [name for name in folder.FILES if name.startswith("figures/")]  # go, unless remade
    folder.output(layout.report, folder.STUDY).write(files, earlier)
    return replace(result, best=found.best.name, best_error=found.best.error)


def report_table(path: Path, baseline: str, out: Path | None) -> Result:
    """The report of the table at `path`, which is written to any `out`."""
    table = read_table(path).assign(wave="final")
    spellings = {model.casefold(): model for model in table.model.unique()}
    wanted = " ".join(baseline.casefold().split())
    if wanted not in spellings:
        raise UserError(f"{path}: {unknown('baseline', baseline, spellings.values())}")
    summary = summarise(table.reindex(columns=results.COLUMNS), spellings[wanted])
    result, files = _report(path.stem, summary, of_table(summary), list(forecasts.courses(table)))
    if out:
        if any((out / name).exists() and (out / name).samefile(path) for name in files):
            raise UserError(
                f"--out: writing to {out} would overwrite {path}; choose another folder"
            )
        folder.output(out, folder.TABLE).write(files)
    return result
