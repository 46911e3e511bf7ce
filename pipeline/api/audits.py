"""`symnets.audit`. For a module and a tensor it needs nothing but torch."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from torch import Tensor, nn

from symnets import auditing


def audit(
    model: nn.Module | str | PathLike[str],
    images: Any,
    amounts: Mapping[str, Sequence[float]] = auditing.AMOUNTS,
    *,
    count: int = 100,
    out: str | PathLike[str] | None = None,
    trust_code: bool = False,
) -> auditing.Audit:
    """Measure each layer's invariance and selectivity, and check the strides.

    Any module takes a tensor of floats as it is. A model from `train` or `load`, or its folder,
    also takes whatever `predict` does, of which `count` images are drawn, and writes to any `out`.
    """
    plain = not hasattr(model, "predict") or (
        isinstance(images, Tensor) and images.is_floating_point()
    )
    if isinstance(model, nn.Module) and isinstance(images, Tensor) and plain and not out:
        return auditing.audit(model, images, amounts)
    from symnets.pipeline.api.calls import calling, place
    from symnets.pipeline.api.models import opened
    from symnets.pipeline.commands import audit as command

    with calling():
        given = opened(model, images, trust_code)
        return command.audit(*given, place(out), count, trust_code, amounts)[0]
