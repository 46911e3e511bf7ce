"""All that is known of a model, ours or a user's. Nothing else looks at its type or attributes."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from symnets import checks
from symnets.signatures import get_signature

Fitting = Literal["gradients", "itself", "cross-validation"]
Search = Callable[[tuple[int, int, int], float], dict[str, Any]]
Settle = Callable[[tuple[int, int, int], dict[str, Any]], dict[str, Any]]
Pictures = Callable[[Any, Any], Iterable[tuple[str, bytes]]]


@dataclass(frozen=True, kw_only=True)
class Record:
    """
    fitting   By `gradients`, or by `itself`, in one call of its method `fit(images, labels)`.
              By `cross-validation` no labels are held out: `fit(images, labels, groups, balance)`
              gives logits for them from fits that did not see them.
    recipe    Its defaults for the training keys.
    static    Every step runs the same kernels: it draws no random numbers, and reads no value back
              from the device. A GPU may then replay it.
    search    From the images' shape and the effort, the grid that `compare` and `train` try.
    settle    From the images' shape and a grid's point, the hyperparameters that a study builds.
    training  From the model, a network like those that its `fit` trains, and a recipe as long as
              all of theirs, so that a plan can price them.
    note      From the trained model, what it chose, in words.
    pictures  From the trained model and some images, a caption and a PNG file for each picture.
    audited   How many images a study's audit takes.
    """

    fitting: Fitting = "gradients"
    recipe: Mapping[str, Any] = field(default_factory=dict)
    static: bool = False
    search: Search | None = None
    settle: Settle | None = None
    training: Callable[[Any], tuple[Any, Any]] | None = None
    note: Callable[[Any], str] | None = None
    pictures: Pictures | None = None
    audited: int = 100


def declare[Builder](**fields: Any) -> Callable[[Builder], Builder]:
    """A decorator for a model's builder, with any fields of `Record`."""
    checks.one_of(Fitting, fitting=Record(**fields).fitting)

    def note(builder: Builder) -> Builder:
        builder._symnets_record = fields  # type: ignore[attr-defined]
        return builder

    return note


def _fits_itself(model: Any) -> bool:
    """Not with a `fit` that is for something else, and could not take images and labels."""
    try:
        get_signature(model.fit).bind("images", "labels")
    except (AttributeError, TypeError):
        return False
    return True


def record_of(builder: Callable[..., Any], model: Any = None) -> Record:
    """What the builder declares, over what the `model` that it built says of itself."""
    found = Record(
        fitting="itself" if _fits_itself(model) else "gradients",
        recipe=getattr(model, "recipe", {}),
        static=getattr(model, "static", False) is True,
        pictures=vars(type(model)).get("_symnets_record", {}).get("pictures"),
    )
    builder = inspect.unwrap(builder, stop=lambda each: "_symnets_record" in vars(each))
    return replace(found, **vars(builder).get("_symnets_record", {}))
