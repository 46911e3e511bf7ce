"""Where a model starts. The files of a user's are those that its code names or building uses."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

from symnets.models.record import Record, record_of
from symnets.models.registry import is_built_in, model_modules, resolve
from symnets.own import importing
from symnets.own.home import SOURCE, Home, is_users, spellings, whole
from symnets.own.opening import noticing
from symnets.pipeline.code import fingerprint
from symnets.pipeline.code.record import Code, built_in
from symnets.pipeline.code.revisions import TRAINING, released, revision
from symnets.pipeline.files.atomic import digest_of_value

if TYPE_CHECKING:
    from torch import nn

MAX_FILES, MAX_BYTES = 10_000, 4_000_000_000
_SECRET = re.compile(
    r"secret|credential|passw|(\b|_)(token|api_?keys?)(\b|_)|\.(pem|key|env)$|^id_(rsa|ec|ed)", re.I
)
_DATA = {
    *(".json", ".yaml", ".yml", ".toml"),
    *(".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".npy", ".npz"),
}


def _module(module: str, root: Path) -> tuple[Path, Path] | None:
    """The folder that holds `module`'s top package, and its file. No code is run to find them."""
    spec = PathFinder.find_spec(module.partition(".")[0])
    found = spec and (spec.submodule_search_locations or [str(spec.origin)])
    for folder in (*(whole(str(place)).parent for place in found or ()), root):
        if file := fingerprint.module_file(module, folder):
            return folder, file
    return None


@dataclass(frozen=True)
class Entry:
    """`builder`, which counts from `folder`, is in `file`. Unless its `code` is known already, each
    building is watched to find it."""

    builder: str
    folder: Path = Path()
    file: Path = Path()
    code: Code | None = None

    @staticmethod
    def find(builder: str, root: Path) -> "Entry":
        """A file's name is its own alone, so that moving it reruns nothing."""
        if is_built_in(builder):
            return Entry(builder, code=built_in(builder))
        place, _, name = builder.rpartition(":")
        if place.endswith(".py"):
            file = (root / Path(place).expanduser()).resolve()
            found, builder = (file.parent, file) if file.is_file() else None, f"{file.name}:{name}"
        else:
            found = _module(place, root.resolve())
        if found is None:
            raise ValueError(f"there is no {place} in {root.resolve()}")
        fingerprint.closure([found[1]], found[0], ours=False)  # which refuses what is not Python
        return Entry(builder, *found)

    def load(self) -> Callable[..., Any]:
        if self.code:
            return resolve(self.builder, self.code.home, self.code.digest)
        # Afresh, or what the code read for an earlier model would not be seen again.
        return resolve(self.builder, Home(str(self.folder)), revision=None)

    def build(self, *arguments: Any, **options: Any) -> tuple["nn.Module", Record, Code]:
        from torch import nn

        from symnets.backbones.network import sources_of
        from symnets.models.modes import wake

        watching: Any = nullcontext({}) if self.code else noticing()
        with watching as opened:
            model = (builder := self.load())(*arguments, **options)
        if not isinstance(model, nn.Module):
            raise ValueError(f"{self.builder} gave {type(model).__name__}, not an nn.Module")
        wake(model)
        code = self.code or _code(self, dict(opened), model)
        return model, record_of(builder, model), replace(code, backbones=sources_of(model))


def _sources(entry: Entry) -> tuple[dict[Path, Path], set[str]]:
    """The user's modules, each with the folder that it is imported from, and ours that they import.

    They are those that building imported, and those that their code names, at any depth.
    """
    waiting = [(entry.folder, entry.file)]
    for name, path in importing.LOADED.items():
        folders = Path(path).parents[name.count(".") + path.endswith("__init__.py") :]
        if folders and fingerprint.module_file(name, folders[0]) == Path(path):
            waiting.append((folders[0], Path(path)))
    files, ours = dict[Path, Path](), set[str]()
    while waiting:
        folder, file = waiting.pop(0)
        if file not in files:
            found, named = fingerprint.closure([file], folder, ours=False)
            files |= dict.fromkeys(found, folder)
            ours |= {name for name in named if fingerprint.is_ours(name)}
            elsewhere = filter(None, (_module(name, entry.folder) for name in sorted(named - ours)))
            waiting += [each for each in elsewhere if is_users(str(each[1]))]
    return files, ours


def _data(opened: dict[str, bool], entry: Entry) -> tuple[dict[Path, list[str]], list[Path]]:
    """The files that were read, each with the paths that it went by, and those to withhold.

    Those are hidden, or have a secret's name. Libraries keep much else in hidden folders.
    """
    written = {whole(path) for path, writes in opened.items() if writes}
    read, withheld = dict[Path, list[str]](), set[Path]()
    for path in opened:
        if (file := whole(path)) in written or not file.is_file():
            continue
        *folders, name = file.relative_to(os.path.commonpath([file, entry.folder])).parts
        if any(folder.startswith(".") for folder in folders):
            withheld |= {file} if file.suffix in _DATA else set()
        elif name.startswith(".") or (_SECRET.search(name) and file.suffix != ".py"):
            withheld.add(file)
        else:
            read.setdefault(file, []).append(path)
    return read, sorted(withheld)


def _is_taken(top: str) -> bool:
    """Whether Python or a library has a module of that name, which comes before a user's file."""
    spec = PathFinder.find_spec(top)
    return top in sys.stdlib_module_names or bool(
        spec and spec.origin and not is_users(spec.origin)
    )


def _home(entry: Entry, root: Path, sources: dict[Path, Path], read: dict[Path, list[str]]) -> Home:
    def name(path: Path) -> str:
        return path.relative_to(root).as_posix()

    imports, reads = dict[str, str](), dict[str, str]()
    for file, folder in sources.items():
        top = file.relative_to(folder).parts[0].removesuffix(".py")
        named = file != entry.file or ".py:" not in entry.builder  # a file is run under no name
        if named and (top in importing.LOADED or not _is_taken(top)):
            imports[top] = name(folder)
    for file, paths in read.items():
        reads |= {key: name(file) for path in paths for key in spellings(path)}
        if not Path.cwd().is_relative_to(file.parent):  # for code that looks at the folder first
            reads |= dict.fromkeys(spellings(str(file.parent)), name(file.parent))
    return Home(
        str(root), name(entry.folder), *(tuple(sorted(d.items())) for d in (imports, reads))
    )


def revisions_of(ours: set[str]) -> dict[str, str]:
    """Of the training, by the name that it has in stored keys, and of those modules of ours."""
    modules = {*ours, *(released.models() if "symnets" in ours else ())}  # which `build` can give
    found = {
        name: revision(name) for name in sorted(modules) if fingerprint.module_file(name, SOURCE)
    }
    return {"pipeline.search.trial": revision(TRAINING)} | found


def _former(entry: Entry, files: set[Path], revisions: dict[str, str]) -> tuple[str, ...]:
    """Symnets 0.1 saw only the modules beside a model. With more, its trials may be stale."""
    beside, named = fingerprint.closure([entry.file], entry.folder, ours=False, members=False)
    if set(beside) != files or set(revisions.values()) != {released.REVISION}:
        return ()
    return tuple(released.of_users_model(beside, entry.folder, named & revisions.keys()))


def _code(entry: Entry, opened: dict[str, bool], model: Any) -> Code:
    (sources, ours), (read, withheld) = _sources(entry), _data(opened, entry)
    read = {file: paths for file, paths in read.items() if file not in sources}
    copied = sorted({*sources, *read, *(Path(path) for path in importing.LOADED.values() if path)})
    if len(copied) > MAX_FILES or sum(file.stat().st_size for file in copied) > MAX_BYTES:
        raise ValueError(
            f"building it reads more than the limit of {MAX_FILES:,} files or {MAX_BYTES:,} bytes"
        )

    def short(file: Path) -> str:
        """A name that stays the same when the project moves."""
        nearest = entry.folder if file.is_relative_to(entry.folder) else file.parent
        return file.relative_to(sources.get(file, nearest)).as_posix()

    root = Path(os.path.commonpath([entry.folder, *sources.values(), *(f.parent for f in copied)]))
    digests = {file: fingerprint.file_digest(file) for file in (*copied, *withheld)}
    built = {type(module).__module__ for module in model.modules()}
    revisions = revisions_of(ours | built.intersection(model_modules()))
    frozen = not all(module.training for module in model.modules())  # which symnets 0.1 woke
    return Code(
        entry.builder,
        digest_of_value((revisions, sorted((short(file), digests[file]) for file in digests))),
        () if frozen else _former(entry, set(digests), revisions),
        _home(entry, root, sources, read),
        tuple((file.relative_to(root).as_posix(), digests[file]) for file in copied),
        tuple(file.name for file in withheld),
    )
