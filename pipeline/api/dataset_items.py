"""Where the items of a torch or Hugging Face data set have their image and their label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset, IterableDataset

from symnets.pipeline.errors import UserError

_IMAGE_KEYS = ("image", "img", "images", "pixel_values", "jpg", "jpeg", "png", "x")
_LABEL_KEYS = ("label", "labels", "class", "target", "category", "fine_label", "cls", "y")


def is_dataset(value: Any) -> bool:
    return isinstance(value, Dataset) or hasattr(value, "column_names")


def is_indexable(dataset: Any) -> bool:
    is_sized = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    return is_sized and not isinstance(dataset, IterableDataset)


def _find_key(
    item: Mapping[str, Any], features: Mapping[str, Any], usual: Sequence[str], marker: str
) -> str | None:
    """Return a key with a `usual` name, or else the only one whose feature has the attribute
    `marker`."""
    by_name = {str(key).casefold(): key for key in item}
    marked = [key for key in item if hasattr(features.get(key), marker)]
    return next(
        (by_name[name] for name in usual if name in by_name),
        marked[0] if len(marked) == 1 else None,
    )


@dataclass(frozen=True)
class ItemLayout:
    """Where an item has its image and its label: under keys, or else in its first two places."""

    image_key: str | None = None
    label_key: str | None = None

    @staticmethod
    def detect(item: Any, dataset: Any) -> "ItemLayout":
        if not isinstance(item, Mapping):
            return ItemLayout()
        features = getattr(dataset, "features", None)
        features = features if isinstance(features, Mapping) else {}
        if (image_key := _find_key(item, features, _IMAGE_KEYS, "decode")) is None:
            raise UserError(
                f"images: its items need the key image, and have {', '.join(map(str, item))}"
            )
        return ItemLayout(image_key, _find_key(item, features, _LABEL_KEYS, "int2str"))

    def get_image(self, item: Any) -> Any:
        image = (
            item[self.image_key]
            if self.image_key
            else item[0]
            if isinstance(item, tuple | list)
            else item
        )
        if isinstance(image, Mapping) and {"bytes", "path"} <= image.keys():  # which is not decoded
            return Image.open(BytesIO(image["bytes"])) if image["bytes"] else image["path"]
        return np.asarray(image) if isinstance(image, list) else image

    def get_labels(self, item: Any) -> list[Any]:
        """Return the item's label in a list, which is empty if it has none."""
        if self.image_key:
            return [item[self.label_key]] if self.label_key else []
        return list(item[1:2]) if isinstance(item, tuple | list) else []

    def get_columns(self, item: Any) -> dict[str, str]:
        others = (
            {key: item[key] for key in item if key not in vars(self).values()}
            if self.image_key
            else {}
        )
        values = {
            key: value.item() if getattr(value, "ndim", None) == 0 else value
            for key, value in others.items()
        }
        return {
            str(key): str(value) for key, value in values.items() if isinstance(value, str | int)
        }
