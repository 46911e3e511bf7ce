"""Modules that are fitted to data in one call, not by gradients."""

from typing import Any

import torch
from torch import Tensor, nn


class Fitted(nn.Module):
    """Its buffers are empty until it is fitted, and take the shapes of any state that is loaded."""

    def __init__(self, *buffers: str) -> None:
        super().__init__()
        for name in buffers:
            self.register_buffer(name, torch.empty(0))

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (saved := state_dict.get(prefix + name)) is not None:
                setattr(self, name, torch.empty_like(saved, device=buffer.device))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
