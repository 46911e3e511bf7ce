"""`symnets forecast`."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from symnets.pipeline import results
from symnets.pipeline.data.own.listing import some
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.csv_output import to_csv, unescape
from symnets.pipeline.report import folder, forecast_views, forecasts, templates
from symnets.pipeline.report.forecasts import LEAST_SIZES
from symnets.pipeline.report.outside import read_table
from symnets.pipeline.report.result import ForecastResult
from symnets.pipeline.report.style import saved

MAX_MODELS = 5_000
_ASSUMED = {"model": "the model", "seed": "0"}


def _read_reported_forecast(table: Path) -> pd.DataFrame | None:
    """Return the forecast of the report that the results `table` belongs to, if it belongs to
    one."""
    if table.name == results.TABLE:
        with suppress(OSError, ValueError):
            forecast_file = table.with_name("forecast.csv")
            return pd.read_csv(
                forecast_file, usecols=forecasts.COLUMNS, converters={"model": unescape}
            )
    return None


def forecast(
    path: Path, target: float | None, out: Path | None, reported: pd.DataFrame | None = None
) -> ForecastResult:
    """`path` is a table of results, or the folder of a study's report. The intervals are as wide as
    those that the study `reported`, which allow for the size of its test set."""
    if target is not None and not 0 <= target <= 1:
        raise UserError(
            f"--target: {target:g} must be an error from 0 to 1. For 97% accuracy, give 0.03"
        )
    runs = read_table(file := path / results.TABLE if path.is_dir() else path, _ASSUMED, MAX_MODELS)
    reported = _read_reported_forecast(file) if reported is None else reported
    margins = {} if reported is None else forecasts.recover_test_margins(runs, reported)
    courses, sizes = list(forecasts.courses(runs, margins)), runs.groupby("model").n_train.nunique()
    short = some([f"{name} has {n}" for name, n in sizes[sizes < LEAST_SIZES].items()])
    if not courses:
        raise UserError(f"{path}: a forecast needs at least three sizes (n_train), and {short}")
    notes = [f"Left out, as a forecast needs at least three sizes: {short}."] * bool(short)
    if not margins:
        notes.append(
            "The table does not say how many images were tested, so the intervals do not allow "
            "for that."
        )
    verdicts, table, needed = list[str](), forecasts.table(courses), None
    for course in courses[: forecast_views.MOST_SHOWN]:
        verdicts.append(forecast_views.ahead(course))
        verdicts += [] if target is None else [forecast_views.to_reach(course, target)]
    plots = {"forecast": forecast_views.plot(courses, [each.model for each in courses])}
    pictures, drawn = saved(plots)
    arguments = drawn["forecast"], forecast_views.shown(courses)
    page = templates.advice(f"Forecast from {path.name}", notes, verdicts, "forecast", *arguments)
    files = {"forecast.csv": to_csv(table), folder.PAGE: page}
    if target is not None:
        files["needed.csv"] = to_csv(needed := forecasts.needed(courses, target))
    if out:
        folder.output(out, folder.FORECAST).write({**files, **pictures})
    return ForecastResult(
        table=table, needed=needed, verdicts=[*verdicts, *notes], page=page, plots=plots
    )
