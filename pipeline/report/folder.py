"""The folder of a report or an audit: its files' names, and how to know them for ours."""

from pathlib import Path

from symnets.pipeline.files.outputs import Output, begins

STUDY, TABLE, AUDIT = "a study's report", "`symnets ratios`", "`symnets audit`"
SYMMETRY, FORECAST, EVALUATE = "`symnets symmetry`", "`symnets forecast`", "`symnets evaluate`"
PAGE = "index.html"

_OPENINGS = {
    "results.csv": b"model,n_train,seed,wave,config,val_error,test_error,seconds,diverged,",
    "curves.csv": b"model,n_train,seeds,error,error_low,error_high,trials,search_seconds",
    "ratios.csv": b"model,baseline,n_train,error,ratio,ratio_low,ratio_high,bound,",
    "winners.csv": b"model,n_train,parameters,settings,val_error,grid_median,",
    "classes.csv": b"model,n_train,label,test_items,error",
    "audit.csv": b"layer,transform,amount,invariance,selectivity,",
    "forecast.csv": b"model,n_train,error,error_low,error_high",
    "symmetry.csv": b"transform,verdict,error_change,",
    "items.csv": b"item,truth,label,confidence",
    **dict.fromkeys(("metrics.json", "dvc_metrics.json"), b'{\n  "'),
    PAGE: b"<!doctype html>",
    "figures/dvc_plot.json": b"{",
    **{
        f"tables/{name}.tex": rb"\begin{tabular}{lr"
        for name in ("curves", "ratios", "winners", "classes", "recipes")
    },
    **{
        f"figures/{name}.{kind}": opening
        for name in (
            "curves",
            "ratios",
            "compute",
            "selectivity",
            "invariance",
            "forecast",
            "calibration",
        )
        for kind, opening in (("svg", b"<?xml"), ("pdf", b"%PDF"))
    },
}
FILES = tuple(_OPENINGS)  # of a study's report


def _writer(page: Path) -> str:
    content = page.read_bytes() if begins(page, _OPENINGS[PAGE]) else b""
    if b".verdict { font-size: 1.1rem; border-left: 4px solid #D55E00" not in content:
        return ""
    if b"<title>Audit of " in content:
        return AUDIT
    if b": labels saved against " not in content:
        return ""
    return STUDY if b"<h2>Costs</h2>" in content else TABLE


def output(folder: Path, by: str) -> Output:
    def look(file: Path) -> bool:
        opening = _OPENINGS.get(name := file.relative_to(folder).as_posix())
        if name == "items.csv" and file.stat().st_size > len(opening or b"") + 1:
            return False  # users correct its labels by hand
        return opening is not None and _writer(folder / PAGE) == by and begins(file, opening)

    return Output(folder / PAGE, by, look)
