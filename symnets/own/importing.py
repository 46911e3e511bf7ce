"""Import a user's modules from their source, and from the right copy of it."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from symnets.own.home import Home, is_users, whole

LOADED: dict[str, str] = {}  # the user's modules that are imported now, and their files, if any
_FOLDERS: list[str] = []  # that users' models have put on the path, the latest first


class SourceLoader(SourceFileLoader):
    """Never from a `.pyc`, which misses an edit made within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    def __init__(self, places: dict[str, str]) -> None:
        self.places = places

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in self.places and (spec := PathFinder.find_spec(name, [self.places[name]])):
            if spec.submodule_search_locations is not None:  # or it would follow `sys.path`
                spec.submodule_search_locations = list(spec.submodule_search_locations)
        else:
            others = (each for each in sys.meta_path if not isinstance(each, _Finder))
            spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is None:
            return None
        file = str(whole(spec.origin)) if spec.has_location and spec.origin else ""
        if (place := file or next(iter(spec.submodule_search_locations or ()), "")) and is_users(
            place
        ):
            LOADED[name] = file
            if type(spec.loader) is SourceFileLoader:
                spec.loader = SourceLoader(name, file)
        return spec


def forget() -> None:
    """So that the next model imports its own files, as they are now."""
    for name in LOADED:
        sys.modules.pop(name, None)
    LOADED.clear()
    invalidate_caches()


def _put_on_path(folder: str) -> None:
    """After the libraries, but before other models' folders, whose files of the same names are
    forgotten. It stays, for imports that a model makes only as it runs."""
    if folder in _FOLDERS[:1] or (folder in sys.path and folder not in _FOLDERS):
        return
    others = [other for other in _FOLDERS if other != folder]
    for top in {file.name.removesuffix(".py") for file in Path(folder).glob("*")} & {*sys.modules}:
        homes = tuple(str(Path(other, top)) for other in others)
        for name in [name for name in sys.modules if name.partition(".")[0] == top]:
            if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(homes):
                del sys.modules[name]
    _FOLDERS[:] = [folder, *others]
    sys.path[:] = [*(each for each in sys.path if each not in _FOLDERS), *_FOLDERS]


@contextmanager
def _own_path(path: list[str], folders: Sequence[str]) -> Iterator[None]:
    """`sys.path` as this model last left it, in `path`, and with nothing of other models'."""
    outside = sys.path.copy()
    path[:] = path or dict.fromkeys([*(each for each in outside if each not in _FOLDERS), *folders])
    sys.path[:] = path
    try:
        yield
    finally:
        path[:] = sys.path
        added = [str(each) for each in path if each not in outside or each in _FOLDERS]
        users = [each for each in added if is_users(str(whole(each) / "module"))]
        sys.path[:] = [*outside, *(each for each in added if each not in (*users, *outside))]
        for folder in reversed(users):
            _put_on_path(str(whole(folder)))


@contextmanager
def importing(home: Home, beside: Path, path: list[str]) -> Iterator[None]:
    """The model's modules come from `home`, whatever the program has imported by their names."""
    places = {name: str(Path(home.folder, place).resolve()) for name, place in home.imports}
    folders = list(dict.fromkeys([str(beside), *places.values()]))
    for folder in reversed(folders):
        _put_on_path(folder)
    hidden = {
        name: sys.modules.pop(name)
        for name in (list(sys.modules) if places else ())
        if name.partition(".")[0] in places and name not in LOADED
    }
    sys.meta_path.insert(0, finder := _Finder(places))
    try:
        with _own_path(path, folders):
            yield
    finally:
        sys.meta_path.remove(finder)
        sys.modules.update(hidden)
        for name in hidden:
            LOADED.pop(name, None)
