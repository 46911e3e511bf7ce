"""Forecasts in words, in tables and in a figure. Each says that it is a forecast."""

import math

from matplotlib.figure import Figure

from symnets.pipeline.report import forecasts, tables
from symnets.pipeline.report.figures import plain_numbers
from symnets.pipeline.report.forecasts import FACTORS, Course
from symnets.pipeline.report.style import Plot, styles

MOST_SHOWN = 12  # curves, in a figure or in sentences


def ahead(course: Course, factor: int = FACTORS[1]) -> str:
    error, low, high = map(tables.percent, course.at(factor))
    return (
        f"With {factor * course.largest:,} labels, {factor} times as many, {course.model} is "
        f"forecast to have {error}% error (95% interval: {low} to {high})."
    )


def _range(course: Course, low: float, high: float) -> str:
    if low >= round(course.sizes[-1]):
        return f"over {low:,.0f}"
    return (
        f"{low:,.0f} or more, and perhaps never"
        if math.isinf(high)
        else f"{low:,.0f} to {high:,.0f}"
    )


def to_reach(course: Course, target: float) -> str:
    labels, low, high = course.needed(target)
    aim, band = f"{100 * target:g}% error", f"(95% interval: {_range(course, low, high)})"
    if math.isinf(labels):
        return (
            f"{course.model} will perhaps never reach {aim}: it is not forecast to by "
            f"{course.sizes[-1]:,.0f} labels, which is as far as forecasts go {band}."
        )
    if labels > course.largest:
        return f"To reach {aim}, {course.model} is forecast to need {labels:,.0f} labels {band}."
    hint = f" For {100 * target:g}% accuracy, give a target of {1 - target:g}." * (target > 0.5)
    return f"{course.model} has already reached {aim}, with {labels:,.0f} labels {band}.{hint}"


def shown(courses: list[Course]) -> tables.Table:
    rows = [
        [row.model, f"{row.n_train:,}", tables.percent(row.error), tables.band(row)]
        for row in forecasts.table(courses).itertuples()
    ]
    return tables.Table(["model", "labels", "forecast error, %", "95% interval"], rows)


def plot(courses: list[Course], models: list[str]) -> Plot:
    """Measurements are full marks on a line. Forecasts are hollow, on a dotted one."""
    drawn = courses[:MOST_SHOWN]
    looks = {
        name: look for name, look in styles(models).items() if name in [c.model for c in drawn]
    }
    floor = min(each.errors[each.errors > 0].min(initial=1) for each in drawn)

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xscale="log", yscale="log", xlabel="training labels")
        for course in drawn:
            look, last = looks[course.model], course.measured
            sizes, errors = course.sizes, 100 * course.errors.clip(floor)
            axes.plot(sizes[:last], errors[:last, 0], **look)
            span = slice(last - 1, int((sizes <= FACTORS[-1] * course.largest * 1.001).sum()))
            axes.plot(sizes[span], errors[span, 0], color=look["color"], linestyle=":")
            axes.fill_between(
                sizes[span], *errors[span, 1:].T, color=look["color"], alpha=0.1, lw=0
            )
            for factor in FACTORS:
                point = factor * course.largest, 100 * max(floor, course.at(factor)[0])
                axes.plot(*point, **look, markerfacecolor="white")
        axes.axvline(start := min(each.largest for each in drawn), color="#999", linewidth=0.8)
        axes.text(start, 1, " forecast", transform=axes.get_xaxis_transform(), va="bottom")
        axes.set_ylabel("test error, %")
        plain_numbers(axes.xaxis)
        plain_numbers(axes.yaxis)
        axes.grid(alpha=0.25)

    return Plot(draw, looks)
