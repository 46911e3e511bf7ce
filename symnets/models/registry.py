"""The models by name, and a user's own by `file.py:build` or `module:name`."""

import pkgutil
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from symnets.models import MODELS

if TYPE_CHECKING:
    from torch import nn

    from symnets.own.home import Home

    Builder = Callable[..., nn.Module]


def model_modules() -> list[str]:
    return [path.partition(":")[0] for each in MODELS.values() for path in each.values()]


def is_built_in(builder: str) -> bool:
    place = builder.rpartition(":")[0]
    return place.startswith("symnets.") and not place.endswith(".py")


def builder_path(name: str, layers: int = 1) -> str:
    """Where the model called `name` is built. A user's model is named by that already."""
    if re.fullmatch(r"(.+\.py|\w+(\.\w+)*):\w+", name):
        return name
    if name not in MODELS:
        raise ValueError(
            f"unknown model {name!r}; the models are {', '.join(MODELS)}, or your own as "
            "file.py:build"
        )
    if type(layers) is not int or layers not in MODELS[name]:
        raise ValueError(f"layers: {layers!r} must be {' or '.join(map(str, MODELS[name]))}")
    return MODELS[name][layers]


def resolve(builder: str, home: "Home | None" = None, revision: str | None = "") -> "Builder":
    """The function that `builder` names. A user's code lies in `home`, or the working folder, and
    is run again for each new `revision`."""
    if is_built_in(builder):
        return cast("Builder", pkgutil.resolve_name(builder))
    from symnets.own import building
    from symnets.own.home import Home

    return building.resolve(builder, home or Home(), revision)


def build(
    name: str, image_shape: tuple[int, int, int], n_classes: int, **hyperparameters: Any
) -> "nn.Module":
    """A new model from float images (batch, channels, height, width) in 0..1 to logits."""
    options = dict(hyperparameters)
    layers = options.pop("layers", 1) if name in MODELS else 1
    model = resolve(builder_path(name, layers))(image_shape, n_classes, **options)
    vars(model)["_built_as"] = name, image_shape, n_classes, hyperparameters  # for `save`
    return model
