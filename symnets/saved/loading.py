"""A saved model: a folder with safetensors weights and a JSON description. Loading one of ours runs
nothing from it."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from symnets.models import MODELS, registry

if TYPE_CHECKING:
    from torch import nn

    from symnets.saved.description import Description

FUNCTION_PICKLE = "function.pickle"  # in the code of a model that was defined in a notebook


def restore(folder: Path, make: "Callable[[Description], nn.Module]") -> "nn.Module":
    """The saved weights, in the model that `make` builds for the description."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from symnets.backbones.sources import pinned
    from symnets.images.preprocessing import Preprocessing
    from symnets.saved import calibration, description
    from symnets.saved.predictor import Predictor

    path, weights = folder / description.DESCRIPTION, folder / description.WEIGHTS
    saved = description.read(path)
    if saved.unfinished:
        raise ValueError(f"{path}: its saving was interrupted; run that command again")
    try:
        with pinned(saved.backbones, folder):
            model = make(saved)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} does not describe a model: {error}") from None
    except (ValueError, ImportError, RuntimeError, MemoryError) as error:
        raise ValueError(f"{path}: {str(error) or 'it does not fit in memory'}") from None
    try:
        # Weights are saved in evaluation mode, in which some libraries keep more buffers.
        model.eval().load_state_dict(load_file(weights))
        factor = calibration.read(weights)
    except (SafetensorError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ValueError(f"{weights} is not this model's: {cause}") from None
    classes = saved.classes or tuple(map(str, range(saved.n_classes)))
    preprocess = Preprocessing(saved.image_shape, saved.levels, saved.framing)
    vars(model)["predict"] = Predictor(model, classes, preprocess, factor, saved.training_images)
    code = folder / description.CODE
    files = () if saved.model in MODELS else filter(Path.is_file, code.rglob("*"))
    copies = {file.relative_to(code).as_posix(): file.read_bytes() for file in files}
    vars(model)["_saved_as"] = saved, copies  # for `save`, by when the folder may be gone
    return model


def load(
    folder: str | PathLike[str],
    build: "Callable[..., nn.Module] | None" = None,
    *,
    trust_code: bool = False,
) -> "nn.Module":
    """Return the model in `folder`, in evaluation mode, with a `Predictor` as its `predict`.

    For a user's model, `build` is the function that built it. No saved code runs if it is given.
    """
    from symnets.own.home import Home
    from symnets.saved.description import CODE

    def build_model(saved: "Description") -> "nn.Module":
        arguments, code = (saved.image_shape, saved.n_classes), Path(folder, CODE)
        if saved.model in MODELS:
            if build:
                raise ValueError(f"{saved.model} is a built-in model; load it without `build`")
            return registry.build(saved.model, *arguments, **saved.hyperparameters)
        if build:
            return build(*arguments, **saved.hyperparameters)
        if not trust_code:
            raise ValueError(
                f"it is built by {saved.model}, and loading it runs that code, from {code}. If you "
                "trust it, pass trust_code=True, or --trust-code"
            )
        home = replace(saved.home or Home(), folder=str(code))
        try:
            builder = registry.resolve(saved.model, home, repr(saved.files))
            return builder(*arguments, **saved.hyperparameters)
        except (ImportError, NameError) as error:
            if not any(code.rglob(FUNCTION_PICKLE)):
                raise
            raise ValueError(
                "its function cannot be restored under this Python "
                f"({str(error).partition('. ')[0]}). Define the function again and call "
                "`symnets.load(directory, build=function)`; `symnets.save` then writes a copy "
                "that loads here"
            ) from None

    model = restore(Path(folder), build_model)
    if build:
        vars(model)["_builder"] = build  # `save` writes it in place of the saved code
    return model
