"""An environment of the newest Python, which has no Ray. Run this to install it beforehand."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
NEWEST_PYTHON = "3.15"


def install_newest_python():
    """Install the package and timm, unless that is done. Return the directory of its programs."""
    directory = ROOT / ".venvs" / NEWEST_PYTHON
    pins = "".join((ROOT / file).read_text() for file in ("pyproject.toml", "constraints.txt"))
    if not (receipt := directory / "installed").exists() or receipt.read_text() != pins:
        uv = sys.executable, "-m", "uv", "--quiet"
        subprocess.run([*uv, "venv", "--clear", f"--python={NEWEST_PYTHON}", directory], check=True)
        options = f"--python={directory}", f"--constraint={ROOT / 'constraints.txt'}"
        package = "--compile-bytecode", f"--editable={ROOT}[timm]"
        subprocess.run([*uv, "pip", "install", *options, *package], check=True)
        receipt.write_text(pins)
    return directory / "bin"


if __name__ == "__main__":
    install_newest_python()
