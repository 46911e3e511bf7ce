"""Files under a URL, through fsspec. A failure names the URL and its cause."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from symnets.pipeline.errors import UserError

_AT_ONCE = 10  # requests: as many as botocore keeps connections


def shown(url: str) -> str:
    """Without any password or signature."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class Remote:
    """`key` is the setting that gave the URL. `beside` is for what stays on this machine."""

    def __init__(self, url: str, key: str, beside: Path) -> None:
        self.url, self.key, self.beside = url, key, beside
        self._ahead: dict[str, bytes | None] = {}

    def __str__(self) -> str:
        return shown(self.url)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # each service's library has failures of its own
            cause = " ".join(str(error).replace(self.url, str(self)).split())[:300]
            raise UserError(f"{self.key}: {self}: {cause or type(error).__name__}") from None

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        system, root = url_to_fs(self.url)
        return system, root.rstrip("/")

    def names(self, folder: str = "") -> set[str]:
        """Of all the files in it, at any depth, as they are now."""
        with self._asking():
            system, root = self._opened
            system.invalidate_cache()  # which would also answer for files that others have written
            found = system.find(top := f"{root}/{folder}".rstrip("/"))
            system.invalidate_cache()
        # Some servers list an empty folder as a file.
        return {name.removeprefix(f"{root}/") for name in found if name.rstrip("/") != top}

    @cached_property
    def _known(self) -> set[str]:
        return self.names()

    def has(self, name: str) -> bool:
        """By one listing and our own writes since, as a request for each would hold up a search."""
        return name in self._known

    def _fetch(self, name: str) -> bytes | None:
        with self._asking(), suppress(FileNotFoundError):
            system, root = self._opened
            return bytes(system.cat_file(f"{root}/{name}"))
        return None

    def expect(self, names: Iterable[str]) -> None:
        """Fetch these side by side, for the next `read` of each."""
        self._ahead = dict.fromkeys(names)
        there = sorted(self._ahead.keys() & self.names()) if self._ahead else []
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            self._ahead.update(zip(there, pool.map(self._fetch, there), strict=True))

    def read(self, name: str) -> bytes:
        content = self._ahead.pop(name) if name in self._ahead else self._fetch(name)
        if content is None:
            raise FileNotFoundError(name)
        return content

    def write(self, name: str, content: bytes) -> None:
        """An object store takes it whole or not at all."""
        with self._asking():
            system, root = self._opened
            system.pipe_file(f"{root}/{name}", content)
        self._ahead.pop(name, None)
        vars(self).get("_known", set()).add(name)

    def remove(self, name: str) -> None:
        with self._asking(), suppress(FileNotFoundError):
            system, root = self._opened
            system.rm_file(f"{root}/{name}")
        vars(self).get("_known", set()).discard(name)
