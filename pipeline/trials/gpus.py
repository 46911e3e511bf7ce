"""The GPUs that torch can use. It also counts those whose driver is too old for it."""

import warnings


def usable() -> int:
    import torch  # a driver does without

    with warnings.catch_warnings(action="ignore"):  # `fault` says it in our words
        return torch.cuda.device_count() if torch.cuda.is_available() else 0


def fault() -> str:
    """Why the GPUs that are here cannot be used, if there are any and they cannot."""
    import torch

    if usable() or not torch.cuda.device_count():
        return ""
    return (
        f"torch cannot use the GPU, most likely because its driver is too old for CUDA "
        f"{torch.version.cuda}. Update the driver, or install a torch built for an older CUDA"
    )
