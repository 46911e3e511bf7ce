"""Watch a network's modules as it runs, and leave it as it was."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from symnets.backbones.network import Backbone
from symnets.layers.pooled import Pooled
from symnets.models.modes import evaluating
from symnets.sampling.warp import Images

INPUT, OUTPUT = "input", "output"
MAX_UNITS = 8_192  # of a wider layer, a fixed random sample stands for all
_BATCH = 25


def is_closed(module: nn.Module) -> bool:
    """Whether only its output is audited. A backbone is not ours to mend, and within a pooling over
    a group a row is a view, not an image, and no stride can break the symmetry."""
    return isinstance(module, Backbone) or (isinstance(module, Pooled) and len(module.kernel) > 1)


@contextmanager
def watching(
    model: nn.Module,
    entering: Callable[[str], None] = lambda name: None,
    leaving: Callable[[str, Any], None] = lambda name, output: None,
) -> Iterator[None]:
    """In evaluation mode and without gradients, tell of each call of each module."""
    with ExitStack() as stack, torch.no_grad(), evaluating(model):
        closed = filter(is_closed, model.modules())
        within = {id(part) for each in closed for part in each.modules() if part is not each}
        for name, module in model.named_modules():  # a scripted one takes no hooks
            if id(module) not in within and not isinstance(module, torch.jit.ScriptModule):
                before = partial(lambda name, *_: entering(name), name)
                after = partial(lambda name, _, __, output: leaving(name, output), name)
                stack.enter_context(module.register_forward_pre_hook(before))
                stack.enter_context(module.register_forward_hook(after))
        yield


def _tensor(output: Any) -> Tensor | None:
    """The activations in what a module returns: the first, if it returns several."""
    if isinstance(output, Tensor):
        return output if output.ndim and output.is_floating_point() else None
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, tuple | list):
        return next((found for each in output if (found := _tensor(each)) is not None), None)
    held = getattr(output, "tensor", getattr(output, "values", None))  # e2cnn's, or FeatureMaps
    return _tensor(held) if isinstance(held, Tensor) else None


@cache
def _sample(units: int) -> Tensor:
    return torch.randperm(units, generator=torch.Generator().manual_seed(0))[:MAX_UNITS].sort()[0]


def _rows(activations: Tensor) -> Tensor:
    """A copy, since a later layer may work in place."""
    rows = activations.reshape(len(activations), -1)
    return rows[:, _sample(rows.shape[1]).to(rows.device)].cpu()


def _one_batch(model: nn.Module, images: Images) -> dict[str, Tensor]:
    found = {INPUT: _rows(images)}
    pieces: dict[str, list[Tensor]] = defaultdict(list)
    calls: dict[str, int] = defaultdict(int)

    def leaving(name: str, output: Any) -> None:
        if not name or (activations := _tensor(output)) is None or not activations.numel():
            return
        # A module may see the batch in pieces, and may be used at several places.
        own = pieces[name]
        own.append(_rows(activations))
        if sum(map(len, own)) == len(images) and len({each.shape[1] for each in own}) == 1:
            calls[name] += 1
            label = f"{name} (module)" if name in (INPUT, OUTPUT) else name
            found[label if calls[name] == 1 else f"{label} #{calls[name]}"] = torch.cat(own)
            own.clear()

    with watching(model, leaving=leaving):
        output = _tensor(model(images.clone()))
    if output is None or len(output) != len(images):
        raise ValueError("model: it must return floats, with a row for each image")
    return found | {OUTPUT: _rows(output)}


def activations(model: nn.Module, images: Images) -> dict[str, Tensor]:
    """(images, units) for the input, each module in the order that it ends, and the output."""
    batches = [_one_batch(model, part) for part in images.tensor_split(-(-len(images) // _BATCH))]
    layers = [name for name in batches[0] if all(name in batch for batch in batches)]
    return {name: torch.cat([batch[name] for batch in batches]) for name in layers}
