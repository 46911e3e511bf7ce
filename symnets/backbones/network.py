"""A network from transformers, as a module from images to its maps at several depths."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from symnets import checks
from symnets.backbones import processors
from symnets.backbones.processors import IMAGENET, BackbonePreprocessing
from symnets.backbones.sources import Source, find, is_pinned
from symnets.sampling.eager import is_transformed
from symnets.sampling.warp import Images

_LARGEST = 224
_DEPTHS = 6
_STRIDE = 32  # of a convnet's last maps
_UNUSED = ("pooler", "mask_token", "num_batches_tracked")


@contextmanager
def _quietly() -> Iterator[None]:
    """Or each trial would draw a bar, and list the classifier that it leaves out."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _wrap_load_errors(name: str) -> Iterator[None]:
    try:
        with _quietly():
            yield
    except Exception as error:  # a damaged file may give any
        cause = " ".join(str(error).split())[:200]
        if isinstance(error, ImportError) and re.search("timm|torchvision", str(error), re.I):
            cause = "it needs timm and torchvision; run `pip install timm`"
        raise ValueError(f"backbone: {name} cannot be loaded: {cause}") from None


def _load_network(name: str, folder: Path) -> Any:
    """No code in `folder` is run."""
    from transformers import AutoModel

    with _wrap_load_errors(name), torch.random.fork_rng(devices=[]):
        network, report = AutoModel.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation="eager",  # the fused kind is slower on so few tokens
            local_files_only=True,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    network = getattr(network, "vision_model", network)  # without CLIP's text
    if network.main_input_name != "pixel_values" or getattr(network.config, "num_channels", 3) != 3:
        raise ValueError(f"backbone: {name} is not a network for colour images")
    if lacking := [k for k in report["missing_keys"] if not any(word in k for word in _UNUSED)]:
        raise ValueError(f"backbone: the weights of {name} lack {min(lacking)}")
    for tensor in (*network.parameters(), *network.buffers()):
        tensor.data = tensor.data.clone()  # they are mapped from the file, which may be rewritten
    if network.config.model_type == "vit_mae":  # which masks patches in evaluation mode too
        network.config.mask_ratio = 0.0
    return network


def _resolve_preprocessing(source: Source, folder: Path, config: Any) -> BackbonePreprocessing:
    if source.preprocessing:
        return source.preprocessing
    with _wrap_load_errors(source.name):
        if is_pinned(source.name):
            return processors.read_format_3_preprocessing(folder)
        return processors.read_preprocessing(folder, config)


def _side(config: Any, pixels: int) -> tuple[int, int]:
    """The nearest side that suits it, and what it must be a multiple of."""
    patch, trained = getattr(config, "patch_size", None), getattr(config, "image_size", None)
    step = patch if isinstance(patch, int) else _STRIDE
    wanted = min(pixels, _LARGEST, trained if isinstance(trained, int) else _LARGEST)
    return step * max(1, round(wanted / step)), step if step == patch else 1


def squared(images: Images, side: int) -> Images:
    """Whole and in proportion, with the borders continued."""
    across, down = (max(images.shape[2:]) - size for size in reversed(images.shape[2:]))
    if across or down:
        pads = across // 2, across - across // 2, down // 2, down - down // 2
        images = functional.pad(images, pads, "replicate")
    shrinks = images.shape[-1] > side
    return functional.interpolate(images, side, mode="bicubic", antialias=shrinks).clamp(0, 1)


class Backbone(nn.Module):
    """The one that `name` stands for. It takes one band or three, in 0..1, at any size.

    It sees them at `side` pixels: by default about `pixels`, and at most 224, or at the size that
    it was trained at if it supports no other.
    """

    levels: Tensor

    def __init__(self, name: str, pixels: int, side: int | None = None) -> None:
        super().__init__()
        source, self.folder = find(name)
        self.network = _load_network(name, self.folder)
        config = self.network.config
        self.preprocessing = _resolve_preprocessing(source, self.folder, config)
        self.source = replace(source, preprocessing=self.preprocessing)
        levels = torch.tensor([self.preprocessing.mean, self.preprocessing.std])
        self.register_buffer("levels", levels.view(2, -1, 1, 1), persistent=False)
        takes = inspect.signature(self.network.forward).parameters
        self.options = {key: True for key in ["interpolate_pos_encoding"] if key in takes}
        usual, step = _side(config, pixels)
        self.side = (self.preprocessing.side or usual) if side is None else side
        checks.at_most(1024, side=self.side)
        if self.side % step or self.side < max(step, 8):
            raise ValueError(f"side: {side} must be a multiple of {step}, and at least 8")
        training_side = processors.get_training_side(config)
        if training_side not in (None, self.side) and not self._accepts_side():
            if side is not None:
                raise ValueError(f"side: {name} cannot run at {side}; its size is {training_side}")
            self.side = training_side

    @torch.no_grad()
    def _accepts_side(self) -> bool:
        try:
            self(torch.zeros(1, 3, self.side, self.side))
        except (RuntimeError, ValueError, AssertionError):
            return False
        return True

    def forward(self, images: Images) -> list[Float[Tensor, "batch ..."]]:
        """Tokens or maps after up to six evenly spaced blocks, the last among them."""
        (mean, deviation), options = self.levels, dict[str, Any](self.options)
        images, order = squared(images.float(), self.side), self.preprocessing.channel_order
        if images.shape[1] == 3 and order != IMAGENET.channel_order:
            images = torch.stack([images[:, channel] for channel in order], dim=1)
        values = ((images - mean) / deviation).to(self.dtype)
        if self.network.config.model_type == "vit_mae":  # which sorts its patches by this noise
            patch_count = (self.side // self.network.config.patch_size) ** 2
            indices = torch.arange(patch_count, device=values.device)
            options["noise"] = indices.expand(values.shape[0], -1)
        if not is_transformed():  # `vmap` knows no other layout
            values = values.contiguous(memory_format=torch.channels_last)
        states = self.network(values, output_hidden_states=True, **options).hidden_states[1:]
        return list(states[:: -max(1, len(states) // _DEPTHS)][:_DEPTHS][::-1])

    @property
    def dtype(self) -> torch.dtype:
        tensors = chain(self.network.buffers(), self.network.parameters())
        found: torch.dtype = next(each.dtype for each in tensors if each.is_floating_point())
        return found


def sources_of(model: nn.Module) -> tuple[Source, ...]:
    return tuple(dict.fromkeys(m.source for m in model.modules() if isinstance(m, Backbone)))
