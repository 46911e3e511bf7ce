"""`symnets.save` and `symnets.predict`."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
from torch import nn

from symnets.backbones import sources
from symnets.backbones.network import Backbone, sources_of
from symnets.models import MODELS
from symnets.models.modes import weights_of
from symnets.pipeline.api.calls import Place, calling, lasting, place
from symnets.pipeline.api.functions import as_file
from symnets.pipeline.api.images import source
from symnets.pipeline.code.own import Entry
from symnets.pipeline.commands import predict as predicting
from symnets.pipeline.data.own.listing import Listing
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.models import write_model
from symnets.saved import calibration
from symnets.saved.description import CODE, Description
from symnets.saved.loading import load
from symnets.saved.predictor import Predictor


def _attach_code(saved: Description, builder: str) -> tuple[Description, dict[str, bytes]]:
    """Return the description with `builder` as its model, and the files of that builder."""
    entry = Entry.find(builder, Path())
    code = entry.build(saved.image_shape, saved.n_classes, **saved.hyperparameters)[2]
    return replace(saved, model=code.builder, home=code.moved(CODE).home), code.contents()


def _origin(model: nn.Module) -> tuple[Description, dict[str, bytes]]:
    """Its description, and the files of any code of the user's."""
    if builder := vars(model).get("_builder"):
        saved = vars(model)["_saved_as"][0]
        return _attach_code(saved, as_file(builder, lasting("functions")))
    if saved := vars(model).get("_saved_as"):
        return saved[0], saved[1]
    if "_built_as" not in vars(model):
        raise UserError(
            f"this {type(model).__name__} did not come from symnets.train, compare, load or build, "
            "so nothing says how to build it again"
        )
    name, shape, n_classes, options = vars(model)["_built_as"]
    if any(
        isinstance(each, nn.Module)
        for value in options.values()
        for each in (value if isinstance(value, list | tuple) else [value])
    ):
        raise UserError(
            "it was built around a module of yours, so nothing says how to build it again; do that "
            "in a function in a file, and build the model as file.py:build"
        )
    options = msgspec.to_builtins(options, enc_hook=str)  # a folder may be a `Path`
    saved = Description(model=name, image_shape=shape, n_classes=n_classes, hyperparameters=options)
    return (saved, {}) if name in MODELS else _attach_code(saved, name)


def save(
    model: nn.Module,
    folder: Place,
    *,
    classes: Sequence[object] | None = None,
    self_contained: bool = False,
) -> None:
    """Write a model from `train`, `compare`, `load` or `build`, with the weights that it has now.

    `classes` gives its outputs new names. A `self_contained` one has a copy of any backbone, and
    so loads on any machine without a network. Only an earlier saved model is ever replaced.
    """
    with calling(), tempfile.TemporaryDirectory() as scratch:
        model = getattr(model, "_orig_mod", model)  # within `torch.compile`'s wrapper
        saved, code = _origin(model)
        names = saved.classes if classes is None else tuple(map(str, classes))
        saved = replace(saved, classes=names, version=Description.version)
        saved = replace(saved, backbones=sources_of(model))
        loaded = (each for each in model.modules() if isinstance(each, Backbone))
        found = [replace(each.source, folder=str(each.folder)) for each in loaded]
        copies = sources.copies(found, self_contained)
        predictor = vars(model).get("predict")
        weights = calibration.save(weights_of(model), getattr(predictor, "factor", 1))
        write_model(Path(scratch), saved, weights, code, backbones=copies)
        try:
            load(scratch, trust_code=True)
        except ValueError as error:
            cause = str(error).replace(f"{scratch}/", "")
            raise UserError(f"the model has changed so that it would not load: {cause}") from None
        write_model(Path(folder), saved, weights, code, backbones=copies)


def opened(
    model: nn.Module | Place, images: Any, trust_code: bool, **labelled: Any
) -> tuple[Predictor, Path | Listing]:
    """A saved model and images, as the commands take them. `labelled` has any `labels` and
    `groups`."""
    if isinstance(model, nn.Module):
        if not isinstance(predictor := getattr(model, "predict", None), Predictor):
            raise UserError("the model must come from symnets.train, compare or load")
    else:
        predictor = predicting.open_model(Path(model), trust_code)
    return predictor, source(
        images, shape=predictor.preprocess.shape, labelled=bool(labelled), **labelled
    )


def predict(
    model: nn.Module | Place,
    images: Any,
    *,
    probabilities: bool = False,
    out: Place | None = None,
    trust_code: bool = False,
) -> pd.DataFrame:
    """`item`, `label` and `confidence` for each image, in their order. `model` may be a folder.

    With `probabilities` there is also a column `p_CLASS` for each class. The last column,
    `out_of_distribution`, marks the images whose label should not be trusted.
    """
    with calling():
        given = opened(model, images, trust_code)
        return predicting.predict(*given, place(out), trust_code, probabilities)[0]
