"""Whether Ray can be used. It has no build for Python 3.15, so it is not installed there."""

import sys
from importlib.util import find_spec

from symnets.pipeline.errors import UserError

RAY_PYTHON_VERSION = "3.14"


def is_ray_installed() -> bool:
    return find_spec("ray") is not None


def describe_missing_ray() -> str:
    version = "{}.{}".format(*sys.version_info)
    if version == RAY_PYTHON_VERSION:
        return "Ray is not installed; run `pip install 'ray[default,tune]'`"
    return (
        f"Ray has no build for Python {version}; install symnets under Python "
        f"{RAY_PYTHON_VERSION}, as with `uv venv --python {RAY_PYTHON_VERSION}`"
    )


def require_ray(feature: str) -> None:
    """Raise a `UserError` that names `feature` and the Python to use, unless Ray is installed."""
    if not is_ray_installed():
        raise UserError(f"{feature} needs Ray. {describe_missing_ray()}")
