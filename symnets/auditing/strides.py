"""Which windows of a convnet break condition 1 of Bouvrie, Rosasco & Poggio's definition 3.

A layer's translations are the places of its windows. Turns and reflections about the centre permute
them only if the first window overhangs the map as far as the last does, on both axes alike.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from symnets.auditing.probes import is_closed, watching
from symnets.sampling.warp import Images

_NEARBY = 32  # pixels either way, to look for sizes that fit
_SUGGESTIONS = 4

# Each function's arguments after the input, as far as they place its windows.
_ARGUMENTS = {
    "conv2d": ("weight", "bias", "stride", "padding", "dilation"),
    "max_pool2d": ("kernel_size", "stride", "padding", "dilation", "ceil_mode"),
    "max_pool2d_with_indices": ("kernel_size", "stride", "padding", "dilation", "ceil_mode"),
    "avg_pool2d": ("kernel_size", "stride", "padding", "ceil_mode"),
}


@dataclass(frozen=True)
class Axis:
    """Windows along one axis. `span` counts dilation, and `pads` are before and after."""

    span: int
    stride: int
    pads: tuple[int, int]
    ceil: bool = False

    def count(self, size: int) -> int:
        room = size + sum(self.pads) - self.span
        count = (-(-room // self.stride) if self.ceil else room // self.stride) + 1
        return count - (self.ceil and (count - 1) * self.stride >= size + self.pads[0])

    def overhangs(self, size: int) -> tuple[int, int]:
        """How far the first and last windows reach beyond the map. Less than 0 is left unseen."""
        return self.pads[0], (self.count(size) - 1) * self.stride + self.span - self.pads[0] - size

    def symmetric(self, size: int) -> bool:
        return self.count(size) > 0 and len(set(self.overhangs(size))) == 1


@dataclass(frozen=True)
class Window:
    """One convolution or pooling. `source` is the earlier one that gives it its size: -1 for the
    image, and `None` if something else does, such as a crop."""

    layer: str
    operation: str
    axes: tuple[Axis, Axis]
    shape: tuple[int, int]
    source: int | None

    @property
    def fault(self) -> str:
        """Empty if condition 1 holds for quarter turns and reflections."""
        for name, axis, size in zip(("rows", "columns"), self.axes, self.shape, strict=True):
            if not axis.symmetric(size):
                first, last = axis.overhangs(size)
                before, after = axis.pads
                padding = before if before == after else f"{before} and {after}"
                return (
                    f"windows of {axis.span} with stride {axis.stride} and padding {padding} on "
                    f"{size} {name} reach {first} beyond the first but {last} beyond the last"
                )
        rows, columns = self.axes
        if (rows.span, rows.stride, rows.pads) != (columns.span, columns.stride, columns.pads):
            return "its windows differ between rows and columns, which a quarter turn swaps"
        return ""


@dataclass(frozen=True)
class Strides:
    """`sizes` are the nearest sides of a square image at which no window has a fault."""

    windows: list[Window]
    sizes: list[int]

    @property
    def faults(self) -> list[Window]:
        return [window for window in self.windows if window.fault]

    def findings(self) -> list[str]:
        lines = [f"{w.layer} ({w.operation}) breaks condition 1: {w.fault}." for w in self.faults]
        if lines and self.sizes:
            sizes = ", ".join(f"{size}x{size}" for size in self.sizes)
            return [*lines, f"These image sizes would mend it: {sizes}."]
        if lines:
            return [*lines, f"No image size within {_NEARBY} pixels mends it; change the layer."]
        return ["Every stride and padding meets condition 1."] if self.windows else []


def _pair(value: int | Sequence[int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _axes(given: dict[str, Any], padded: Sequence[int]) -> tuple[Axis, Axis]:
    """`padded` is what an earlier `pad` added: left, right, top, bottom."""
    kernel = _pair(given["weight"].shape[2:] if "weight" in given else given["kernel_size"])
    strides = _pair(given.get("stride") or (1 if "weight" in given else kernel))
    padding, axes = given.get("padding", 0), []
    for k, dilation in enumerate(_pair(given.get("dilation", 1))):
        span = dilation * (kernel[k] - 1) + 1
        if isinstance(padding, str):
            before, after = ((span - 1) // 2, span // 2) if padding == "same" else (0, 0)
        else:
            before = after = _pair(padding)[k]
        pads = before + padded[2 - 2 * k], after + padded[3 - 2 * k]
        axes.append(Axis(span, strides[k], pads, bool(given.get("ceil_mode"))))
    return axes[0], axes[1]


class _Recorder(TorchFunctionMode):
    """Sees the functions, so it does not matter whether a network calls them through modules."""

    def __init__(self, shape: tuple[int, int], closed: set[str]) -> None:
        super().__init__()
        self.closed = closed
        self.windows: list[Window] = []
        self.modules: list[str] = []
        self.sources = {shape: -1}  # a map of this shape came last from this window
        self.padded: tuple[Tensor | None, Sequence[int]] = None, ()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, kwargs = func(*args, **(kwargs or {})), kwargs or {}
        name = getattr(func, "__name__", "")
        if func is functional.pad:
            self.padded = result, [*(args[1] if len(args) > 1 else kwargs["pad"]), 0, 0]
        elif name in _ARGUMENTS and self.closed.isdisjoint(self.modules):
            maps = args[0] if args else kwargs["input"]
            if 1 in maps.shape[-2:] and maps.shape[-2:] not in self.sources:
                return result  # a list of values, which a 2D function happens to serve
            pads = self.padded[1] if maps is self.padded[0] else (0, 0, 0, 0)
            axes = _axes(dict(zip(_ARGUMENTS[name], args[1:], strict=False)) | kwargs, pads)
            shape = maps.shape[-2] - sum(pads[2:4]), maps.shape[-1] - sum(pads[:2])
            layer = self.modules[-1] if self.modules and self.modules[-1] else "the model"
            operation = name.removesuffix("_with_indices")
            self.windows.append(Window(layer, operation, axes, shape, self.sources.get(shape)))
            output = result if isinstance(result, Tensor) else result[0]
            self.sources[output.shape[-2], output.shape[-1]] = len(self.windows) - 1
        return result


def _fits(windows: Sequence[Window], side: int) -> bool:
    shapes = {-1: (side, side)}
    for number, window in enumerate(windows):
        height, width = shape = window.shape if window.source is None else shapes[window.source]
        if replace(window, shape=shape).fault:
            return False
        shapes[number] = window.axes[0].count(height), window.axes[1].count(width)
    return True


def check_strides(model: nn.Module, images: Images) -> Strides:
    """Run `model` on one image, and judge each 2D convolution and pooling that it makes."""
    side = max(images.shape[2:])
    closed = {name for name, module in model.named_modules() if is_closed(module)}
    recorder, image = _Recorder((images.shape[2], images.shape[3]), closed), images[:1].clone()

    def leaving(name: str, output: Any) -> None:
        recorder.modules.pop()

    with watching(model, recorder.modules.append, leaving), torch.no_grad(), recorder:
        model(image)
    nearby = sorted(range(max(1, side - _NEARBY), side + _NEARBY + 1), key=lambda s: abs(s - side))
    fitting = [size for size in nearby if _fits(recorder.windows, size)]
    return Strides(recorder.windows, sorted(fitting[:_SUGGESTIONS]))
