"""`model.json`, which describes a saved model, in each of its formats."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from symnets.backbones.sources import Source
from symnets.images.fingerprints import RECORD, Fingerprints
from symnets.images.framing import Framing
from symnets.images.levels import Levels, migrate_levels
from symnets.images.picture import check_size
from symnets.images.statistics import Bounds
from symnets.own.home import Home

VERSION = 4
DESCRIPTION, WEIGHTS, CODE = "model.json", "weights.safetensors", "code"
MAX_BYTES, MAX_CLASSES = 500_000_000, 10_000  # an image's fingerprint takes 227 bytes


@dataclass(frozen=True)
class TrainingImages:
    """The images that a model was fitted or selected on. The record is not `complete` if it went on
    from a model that has none."""

    bounds: Bounds
    complete: bool
    fingerprints: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if len(self.fingerprints) % RECORD.itemsize:
            raise ValueError(f"fingerprints must be records of {RECORD.itemsize} bytes")

    @property
    def records(self) -> Fingerprints:
        return np.frombuffer(self.fingerprints, RECORD)

    def merge(self, earlier: "TrainingImages | None") -> "TrainingImages":
        """Return the record of a model that went on from one with the `earlier` record."""
        if earlier is None:
            return replace(self, complete=False)
        unrepeated = earlier.records[~np.isin(earlier.records["key"], self.records["key"])]
        bounds, fingerprints = (
            self.bounds.merge(earlier.bounds),
            self.fingerprints + unrepeated.tobytes(),
        )
        return TrainingImages(bounds, earlier.complete, fingerprints)


@dataclass(frozen=True, kw_only=True)
class Description:
    """`home` lies within `code/`, for a user's model. `files` has the digests of the other files,
    and until they are all written the model is `unfinished`."""

    version: int = VERSION
    model: str
    image_shape: tuple[int, int, int]
    n_classes: Annotated[int, msgspec.Meta(ge=1, le=MAX_CLASSES)]
    hyperparameters: dict[str, Any]
    classes: tuple[str, ...] = ()
    levels: Levels | None = None
    framing: Framing = Framing()
    backbones: tuple[Source, ...] = ()
    training: dict[str, Any] = field(default_factory=dict)
    home: Home | None = None
    files: dict[str, list[str]] | None = None
    unfinished: bool = False
    training_images: TrainingImages | None = None

    def __post_init__(self) -> None:
        channels, height, width = self.image_shape
        check_size(height, width, channels)
        if len(self.classes) not in (0, self.n_classes):
            raise ValueError(
                f"classes has {len(self.classes)} names, but n_classes is {self.n_classes}"
            )
        if self.levels and len(self.levels.black) not in (1, channels):
            raise ValueError(f"levels are for {len(self.levels.black)} bands, not {channels}")

    def text(self) -> str:
        return json.dumps(msgspec.to_builtins(self), indent=2) + "\n"


def read(path: Path) -> Description:
    """In today's format, whichever it has. A fault is a `ValueError` that names the file."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        saved = json.loads(path.read_bytes())
        if (version := saved["version"]) <= VERSION:
            saved["levels"] = migrate_levels(saved.get("levels"), version)
            return msgspec.convert(saved, Description)
    except RecursionError:
        raise ValueError(f"{path} does not describe a model: it is nested too deeply") from None
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise ValueError(f"{path} does not describe a model: {error}") from None
    raise ValueError(f"{path}: has format {version}; upgrade symnets to read it")
