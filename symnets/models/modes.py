"""The modes that a model runs in. `module.train()` wakes every submodule, also those that a user
put in evaluation mode to freeze them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def wake(model: nn.Module) -> None:
    """Ready a new model to train: its own `train` has its say, and what is frozen stays so."""
    frozen = {id(module) for module in model.modules() if not module.training}
    model.train()
    for module in model.modules() if frozen else ():
        if module.training and id(module) in frozen:
            module.eval()


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Afterwards each submodule is in the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:  # parents first; by `train`, in which some libraries work
            if module.training != training:
                module.train(training)


def copied(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k: v.detach().clone(memory_format=torch.contiguous_format) for k, v in state.items()}


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """A copy, taken in evaluation mode: some libraries have more buffers then."""
    with evaluating(model):
        return copied(model.state_dict())


@contextmanager
def isolated(threads: int, device: torch.device) -> Iterator[None]:
    """Set the global state that a result depends on: a reused worker keeps its last trial's."""
    on_gpu = device.type == "cuda"
    before = torch.get_default_dtype(), torch.get_num_threads()
    repeatable = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True)
    with torch.random.fork_rng(devices=[device] if on_gpu else []), repeatable, torch.enable_grad():
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_default_dtype(before[0])
            torch.set_num_threads(before[1])
