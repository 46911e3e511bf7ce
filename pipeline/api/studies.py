"""`symnets.compare`, `symnets.train`, `symnets.ratios` and `symnets.forecast`."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from symnets.pipeline.api.calls import Place, calling, lasting, place, plain
from symnets.pipeline.api.functions import as_file
from symnets.pipeline.api.images import as_images
from symnets.pipeline.api.models import save
from symnets.pipeline.commands import compare as comparing
from symnets.pipeline.commands import forecast as forecasting
from symnets.pipeline.commands import train as training
from symnets.pipeline.errors import UserError
from symnets.pipeline.report.result import ForecastResult, Result
from symnets.pipeline.report.writing import report_table
from symnets.pipeline.study import defaults
from symnets.saved.loading import load

Model = str | Callable[..., nn.Module]


def _builder(model: Model) -> str:
    if isinstance(model, nn.Module) or not (isinstance(model, str) or callable(model)):
        raise UserError(
            f"a model must be a name, or a function build(image_shape, n_classes) that makes a new "
            f"one for each trial, not {type(model).__name__}"
        )
    return model if isinstance(model, str) else as_file(model, lasting("functions"))


def compare(
    images: Any,
    labels: Any = None,
    *,
    models: Sequence[Model] | Mapping[str, Model] | None = None,
    sizes: Iterable[int] = (),
    seeds: int | None = None,
    folds: int | None = None,
    effort: float = defaults.EFFORT,
    set: Mapping[str, Any] | None = None,
    search: str | None = None,
    trials: int | None = None,
    group: Any = None,
    pixels: int | None = None,
    whole: bool = False,
    intensity_range: Sequence[float] | None = None,
    pictures: bool = True,
    out: Place | None = None,
    progress: bool = True,
) -> Result:
    """Tune each model at each size, and say how many labels each saves against the first.

    `images` is an array, a tensor, a list of images or paths, a torch `Dataset`, or the path of a
    folder, a CSV file or an `.npz`. A model is a name, `file.py:build`, or such a function. The
    default is `linear-probe` and `auto`.
    `group` is a value for each image, such as its patient, or the name of a file's column. `set`
    changes the grids: `{"lr": [0.01, 0.1], "deep-symnet.group": "D4"}`. With a `search` of
    `halving` or `optuna`, each model tries `trials` of its configurations, and a value may be a
    range: `{"lr": {"log": [1e-4, 1e-1]}}`. `folds` tests every image, by cross-validation. An image
    whose label is `None` is unlabelled. `intensity_range` gives the values that become black and
    white. With `pictures=False` the report and its directory hold none of the images.

    With `out`, the report and the trials are kept in that folder. Without, trials last as long as
    this process. Either way a second call trains only what is new.
    """
    with calling(progress) as console, tempfile.TemporaryDirectory() as scratch:
        named = None
        if isinstance(models, Mapping) and models:
            named = {name: _builder(model) for name, model in models.items()}
            for model in named.values():
                defaults.named([model])
        elif models is not None:
            listed: Any = models.split(",") if isinstance(models, str) else models
            listed = [listed] if callable(listed) else listed
            named = defaults.named([_builder(model).strip() for model in listed])
        options = {
            "sizes": [] if sizes is None else sizes if isinstance(sizes, Iterable) else [sizes],
            "seeds": seeds,
            "effort": effort,
            "changes": set or {},
            "search": search,
            "trials": trials,
            "pictures": bool(pictures),
        }
        given = replace(
            as_images(images, labels, group, pixels, whole, intensity_range, out),
            folds=plain(folds),
        )
        result = comparing.compare(given, named, Path(out or scratch), console, **plain(options))
        console.print(repr(result))
    return result


def train(
    images: Any,
    labels: Any = None,
    *,
    model: Model | None = None,
    size: int | None = None,
    devices: int = 1,
    set: Mapping[str, Any] | None = None,
    search: str | None = None,
    trials: int | None = None,
    group: Any = None,
    pixels: int | None = None,
    whole: bool = False,
    intensity_range: Sequence[float] | None = None,
    out: Place | None = None,
    self_contained: bool = False,
    from_: nn.Module | Place | None = None,
    trust_code: bool = False,
    params: Place = "params.yaml",
    callbacks: Sequence[Any] = (),
    logger: Any = None,
    progress: bool = True,
) -> nn.Module:
    """Tune one model, by default `auto`, and give the winner, with its `predict`.

    The arguments are those of `compare`. `images` may also name a study in `params`. `from_` is a
    model, or a saved one's folder, to go on from. Lightning's `callbacks` and `logger` see the
    winner's training, which logs `train_loss` and `val_error`. With `out`, it is saved there.
    """
    with calling(progress) as console, tempfile.TemporaryDirectory() as scratch:
        if isinstance(from_, nn.Module):
            save(from_, from_ := Path(scratch, "from"))
            trust_code = True
        watched = callbacks or logger
        options = training.Options(
            out=Path(out or Path(scratch, "model")),
            model=None if model is None else _builder(model),
            start=Path(from_) if from_ else None,
            trust_code=trust_code,
            self_contained=self_contained,
            trainer={"callbacks": list(callbacks), "logger": logger or False} if watched else {},
            **plain({"size": size, "devices": devices, "changes": set or {}}),
            **plain({"search": search, "trials": trials}),
        )
        study = training.study_named(images, Path(params)) if isinstance(images, str) else None
        given = study or as_images(images, labels, group, pixels, whole, intensity_range, out)
        console.print(training.train(given, options, console))
        return load(options.out, trust_code=True)


@contextmanager
def _as_file(table: pd.DataFrame | Place) -> Iterator[Path]:
    """A DataFrame is read as a file is, so that the same rules hold."""
    with calling(), tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "table.csv") if isinstance(table, pd.DataFrame) else Path(table)
        if isinstance(table, pd.DataFrame):
            table.to_csv(path, index=any(table.index.names))
        try:
            yield path
        except UserError as error:
            raise UserError(str(error).replace(str(Path(scratch, "table.csv")), "table")) from None


def ratios(table: pd.DataFrame | Place, baseline: str, *, out: Place | None = None) -> Result:
    """The curves and ratios of any table with `model`, `n_train`, `seed` and `test_error`."""
    with _as_file(table) as path:
        return report_table(path, baseline, place(out))


def forecast(
    table: pd.DataFrame | Result | Place, *, target: float | None = None, out: Place | None = None
) -> ForecastResult:
    """The error at 2, 4 and 8 times the labels, and the labels that a `target` error needs.

    `table` is what `compare` gave, a report's folder, or any table with `n_train` and `test_error`.
    """
    reported = table.forecast if isinstance(table, Result) else None
    with _as_file(table.trials if isinstance(table, Result) else table) as path:
        return forecasting.forecast(path, target, place(out), reported)
