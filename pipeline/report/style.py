"""What all figures share: colours, fonts and the way that they are saved."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#444444", "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_MARKERS = "osD"
_LINES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 4)))
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "symnets",  # the same results give the same file
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,  # a `$` in a model's name is a dollar
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 11,
}
_UNDATED = {"svg": ("Creator", "Date", "Format", "Type"), "pdf": ("Creator", "CreationDate")}
_LONGEST_LABEL = 24

Styles = dict[str, dict[str, Any]]


def styles(names: Sequence[str]) -> Styles:
    looks = zip(cycle(product(_LINES, COLOURS)), cycle(_MARKERS))
    return {
        name: {"color": colour, "linestyle": line, "marker": marker, "markersize": 4.5}
        for name, ((line, colour), marker) in zip(names, looks, strict=False)
    }


def _legend(figure: Figure, looks: Styles, columns: int) -> None:
    lines = [mpl.lines.Line2D([], [], **style) for style in looks.values()]
    labels = [s if len(s) <= _LONGEST_LABEL else s[: _LONGEST_LABEL - 1] + "…" for s in looks]
    figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False)


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain figure only once pyplot is in use."""
        self.savefig(content := io.BytesIO(), format="png")
        return content.getvalue()


@dataclass(frozen=True)
class Plot:
    """`draw` fills a figure of `size` inches, below which go the names of `looks`."""

    draw: Callable[[Figure], None]
    looks: Styles
    size: tuple[float, float] = (5.2, 3.7)

    def figure(self) -> Figure:
        with mpl.rc_context(_STYLE):
            columns = int(self.size[0] / 2.3)
            height = self.size[1] + 0.25 * -(-len(self.looks) // columns)
            self.draw(figure := _Figure((self.size[0], height), layout="constrained"))
            _legend(figure, self.looks, columns)
        return figure

    def files(self, *formats: str) -> dict[str, bytes]:
        with mpl.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser draws the text
            figure = self.figure()
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)  # or saving would lay it out again, for each format
            files = {}
            for kind in formats:
                content = io.BytesIO()
                figure.savefig(content, format=kind, metadata=dict.fromkeys(_UNDATED[kind]))
                files[kind] = content.getvalue()
        return files

    def svg(self) -> str:
        return inline(self.files("svg")["svg"])


def saved(plots: Mapping[str, Plot]) -> tuple[dict[str, bytes], dict[str, str]]:
    """Their files, within `figures/`, and each as it goes in a page."""
    files = {
        f"figures/{name}.{kind}": content
        for name, plot in plots.items()
        for kind, content in plot.files("svg", "pdf").items()
    }
    return files, {name: inline(files[f"figures/{name}.svg"]) for name in plots}


def inline(svg: bytes) -> str:
    """Without the prologue, to go in a page."""
    return svg[svg.index(b"<svg") :].decode()
