"""Where a user's model lies, and how its code finds its files there after they have been copied."""

import hashlib
import os
import site
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).parents[2]
# In a clone the last two are links, which a walk of the first passes over.
FOLDERS = [SOURCE / "symnets" / name for name in ("", "lightning_modules", "pipeline")]
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib", "/System")


@dataclass(frozen=True)
class Home:
    """All other paths count from `folder`, so a copy of its files needs only another one.

    The builder is named from `start`. `imports` has the folder that holds each top-level module.
    `reads` has the file that the code means by each path, as `spellings` gives them.
    """

    folder: str = "."
    start: str = "."
    imports: tuple[tuple[str, str], ...] = ()
    reads: tuple[tuple[str, str], ...] = ()


def whole(path: str) -> Path:
    """From the root. Links are followed only where `..` needs that."""
    return Path(path).resolve() if ".." in Path(path).parts else Path(path).absolute()


def spellings(path: str) -> list[str]:
    """The path from the working folder and from the root, with the way it was given first. They are
    digests, so that a saved model tells no more of its author's folders than it must."""
    both = os.path.relpath(path), os.path.abspath(path)  # noqa: PTH100
    ordered = both[::-1] if Path(path).is_absolute() else both
    return [hashlib.sha256(os.fsencode(each)).hexdigest()[:16] for each in ordered]


def _list_installed_directories() -> tuple[str, ...]:
    schemes = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
    ours = map(str, FOLDERS)
    folders = (*schemes, *site.getsitepackages(), site.getusersitepackages(), *ours, *_SYSTEM)
    folders += tuple(str(Path(each, "share")) for each in (sys.prefix, sys.base_prefix))
    return tuple(f"{real(each)}{os.sep}" for each in folders for real in (str, os.path.realpath))


# Computed on import: `sysconfig` imports a module on first use, which fails within an import hook.
_INSTALLED_DIRECTORIES = _list_installed_directories()


@cache
def _holds_packages(folder: str) -> bool:
    """As `pip install --target` leaves it."""
    return any(Path(folder).glob("*.dist-info"))


def is_users(file: str) -> bool:
    """Whether an absolute path is neither the system's, nor a library's, nor ours."""
    above = (each for each in sys.path if each and file.startswith(each + os.sep))
    return not file.startswith(_INSTALLED_DIRECTORIES) and not any(map(_holds_packages, above))
