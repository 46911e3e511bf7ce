"""The plots of learning curves and ratios."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from symnets.pipeline.report.style import COLOURS, Plot, Styles, styles
from symnets.pipeline.report.summary import Summary

_MOST_TICKS = 8


def plain_numbers(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    steps = (
        (1,)
        if high > (60 if isinstance(axis, XAxis) else 300) * low
        else (1, 2, 5)
        if high > 4 * low
        else range(1, 10)
    )
    axis.set_major_locator(LogLocator(subs=tuple(steps)))
    axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axis.set_minor_locator(NullLocator())


def _floor(summary: Summary) -> float:
    """Where an error of 0 is drawn, in percent."""
    errors = 100 * summary.curves.error
    return float(errors[errors > 0].min() / 2) if errors.any() else 0.1


def _by_size(looks: Styles, draw: Callable[[Axes], None], sizes: list[int], y_label: str) -> Plot:
    def fill(figure: Figure) -> None:
        axes = figure.add_subplot(xscale="log", yscale="log")
        draw(axes)
        axes.set(xlabel="training labels", ylabel=y_label)
        ticks = sizes[:: -(-len(sizes) // _MOST_TICKS)]
        axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
        axes.set_xticks([], minor=True)
        plain_numbers(axes.yaxis)
        axes.grid(alpha=0.25)

    return Plot(fill, looks)


def curves_figure(summary: Summary) -> Plot:
    """Mean test error against size, with its interval as a band."""
    looks = styles(summary.models)
    floor = _floor(summary)

    def draw(axes: Axes) -> None:
        for model, style in looks.items():
            curve = summary.curves[summary.curves.model == model]
            mean, low, high = (
                (100 * curve[["error", "error_low", "error_high"]]).clip(floor).T.values
            )
            axes.plot(curve.n_train, mean, **style)
            axes.fill_between(curve.n_train, low, high, color=style["color"], alpha=0.15, lw=0)

    return _by_size(looks, draw, sorted(set(summary.curves.n_train)), "test error, %")


def ratios_figure(summary: Summary) -> Plot:
    """The ratio against size. A hollow triangle is a bound. An open interval ends in an arrow."""
    looks = dict(list(styles(summary.models).items())[1:])
    values = np.r_[1, summary.ratios[["ratio", "ratio_low", "ratio_high"]].values.ravel()]
    values = values[np.isfinite(values) & (values > 0)]
    room = 1.2 * (values.max() / values.min()) ** 0.05
    ends = values.min() / room, values.max() * room
    limits = ends[0] / room, ends[1] * room

    def draw(axes: Axes) -> None:
        axes.axhline(1, color=COLOURS[0], linewidth=0.8)
        for model, style in looks.items():
            rows = summary.ratios[summary.ratios.model == model]
            colour = style["color"]
            axes.plot(rows.n_train, rows.ratio.where(rows.bound == ""), **style)
            low, high = rows.ratio_low.clip(*ends), rows.ratio_high.clip(*ends)
            axes.vlines(rows.n_train, low, high, color=colour, alpha=0.4, linewidth=2)
            opened = rows.ratio_low == 0, rows.ratio_high == np.inf
            for which, end, limit in zip(opened, ends, limits, strict=True):
                for size in rows.n_train[which]:
                    arrow = {"arrowstyle": "->", "color": colour, "shrinkA": 0, "shrinkB": 1}
                    axes.annotate("", (size, limit), (size, end), arrowprops=arrow, gid="open")
            for bound, marker in ((">=", "^"), ("<=", "v")):
                bounds = rows[rows.bound == bound]
                axes.scatter(
                    bounds.n_train, bounds.ratio, 55, "white", marker=marker, ec=colour, zorder=3
                )
        axes.set_ylim(*limits)

    label = f"times fewer labels than {summary.baseline}".replace("$", r"\$")
    return _by_size(looks, draw, sorted(set(summary.ratios.n_train)), label)


def compute_figure(summary: Summary) -> Plot:
    """Each point's error, against the time that its curve took up to that size."""
    looks = styles(summary.models)

    def draw(figure: Figure) -> None:
        axes = figure.add_subplot(xscale="log", yscale="log")
        for model, style in looks.items():
            curve = summary.curves[summary.curves.model == model]
            errors = (100 * curve.error).clip(_floor(summary))
            axes.plot(curve.search_seconds.clip(1e-3).cumsum(), errors, **style)
        axes.set(xlabel="seconds of search, up to each size", ylabel="test error, %")
        plain_numbers(axes.xaxis)
        plain_numbers(axes.yaxis)
        axes.grid(alpha=0.25)

    return Plot(draw, looks)
