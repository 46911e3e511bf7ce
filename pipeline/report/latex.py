"""Tables for a paper. They need the `booktabs` package."""

from collections.abc import Iterable, Sequence

_ESCAPES = str.maketrans(
    {
        **{mark: f"\\{mark}" for mark in "#$%&_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # which `\\` would take for its own
        **dict.fromkeys("\n\r\t", " "),
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def tabular(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(_ESCAPES) for cell in cells) + r" \\"

    start = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    body = [r"\toprule", line(header), r"\midrule", *map(line, rows), r"\bottomrule"]
    return "\n".join([start, *body, r"\end{tabular}", ""])
