"""The preprocessing that a backbone was trained with, from its processor or timm configuration."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from symnets.backbones import files

Triple = tuple[float, float, float]

_PROBE_COLOURS = ((0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255))
_PROBE_SIDE = 64
_DECIMALS = 5


@dataclass(frozen=True)
class BackbonePreprocessing:
    """A network's input is `(images[:, channel_order] - mean) / std`, for RGB images in 0..1.

    `side` is set for a network that must run at the size that it was trained at. The defaults are
    ImageNet's.
    """

    mean: Triple = (0.485, 0.456, 0.406)
    std: Triple = (0.229, 0.224, 0.225)
    channel_order: tuple[int, int, int] = (0, 1, 2)
    side: int | None = None

    def __post_init__(self) -> None:
        if sorted(self.channel_order) != [0, 1, 2] or not all(self.std):
            raise ValueError(f"{self} must have a nonzero std and a permutation of the channels")


IMAGENET = BackbonePreprocessing()


def _to_triple(values: Any) -> Triple:
    values = list(values) if isinstance(values, list | tuple) else [values]
    red, green, blue = 3 * values if len(values) == 1 else values
    return float(red), float(green), float(blue)


def get_training_side(config: Any) -> int | None:
    """Return the side of the images that the network was trained on, if `config` states it."""
    timm_size = (getattr(config, "pretrained_cfg", None) or {}).get("input_size")
    size = timm_size or getattr(config, "image_size", None)
    return size[-1] if isinstance(size, list | tuple) else size


def _has_fixed_side(config: Any) -> bool:
    """Windowed attention, as in Swin and Hiera, is tied to one size of feature map."""
    return bool(
        (getattr(config, "pretrained_cfg", None) or {}).get("fixed_input_size")
        or any(getattr(config, key, None) for key in ("window_size", "masked_unit_size"))
        or config.model_type == "vit_mae"
    )


def _probe_processor(directory: Path) -> BackbonePreprocessing:
    """Measure the processor's affine map of colours on constant images. That covers its defaults,
    BGR order and repeated scaling, which its configuration file does not state."""
    import numpy as np
    from PIL import Image
    from transformers import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(
        directory, backend="pil", local_files_only=True, trust_remote_code=False
    )
    images = [Image.new("RGB", (_PROBE_SIDE, _PROBE_SIDE), colour) for colour in _PROBE_COLOURS]
    outputs = processor(images, return_tensors="pt")["pixel_values"].double().numpy()
    if outputs.ndim != 4 or outputs.shape[1] != 3:
        raise ValueError(f"its processor gives shape {outputs.shape[1:]}, which is not an image")
    black, *primaries = outputs[..., outputs.shape[2] // 2, outputs.shape[3] // 2]
    gains = np.array(primaries) - black  # by input channel and output channel
    order = abs(gains).argmax(0)
    std = 1 / gains[order, range(3)]
    red, green, blue = order.tolist()
    mean, std = (
        _to_triple((values.round(_DECIMALS) + 0.0).tolist()) for values in (-black * std, std)
    )
    return BackbonePreprocessing(mean, std, (red, green, blue))


def read_preprocessing(directory: Path, config: Any) -> BackbonePreprocessing:
    """Return the preprocessing of the backbone in `directory`, or ImageNet's if it states none."""
    preprocessing, timm_config = IMAGENET, getattr(config, "pretrained_cfg", None) or {}
    if "mean" in timm_config:
        mean, std = _to_triple(timm_config["mean"]), _to_triple(timm_config["std"])
        preprocessing = BackbonePreprocessing(mean, std)
    elif files.has_processor(directory):
        preprocessing = _probe_processor(directory)
    return replace(
        preprocessing, side=get_training_side(config) if _has_fixed_side(config) else None
    )


def read_format_3_preprocessing(directory: Path) -> BackbonePreprocessing:
    """Return what a model that was saved in format 3 was trained with. That format recorded no
    preprocessing, and used only the explicit mean and std of one file."""
    file = directory / files.IMAGE_PROCESSOR
    settings = json.loads(file.read_bytes()) if file.exists() else {}
    return BackbonePreprocessing(
        _to_triple(settings.get("image_mean") or IMAGENET.mean),
        _to_triple(settings.get("image_std") or IMAGENET.std),
    )
