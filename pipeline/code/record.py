"""The record of a model's code, which goes with each of its trials."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from symnets.backbones.sources import Source
from symnets.own.home import SOURCE, Home
from symnets.pipeline.code.fingerprint import file_digest
from symnets.pipeline.code.revisions import TRAINING, released, revision
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import digest_of_value


@dataclass(frozen=True)
class Code:
    """Trials are stored under `digest`, and also found under the `former` ones.

    Only a user's own model has a `home`. Its `files` there, each with its digest, are copied into a
    saved model and to a cluster. Those `withheld` count in the digest, but may hold secrets.
    """

    builder: str
    digest: str
    former: tuple[str, ...] = ()
    home: Home | None = None
    files: tuple[tuple[str, str], ...] = ()
    withheld: tuple[str, ...] = ()
    backbones: tuple[Source, ...] = ()  # the pretrained weights that it was built with

    @property
    def shipped(self) -> str:
        """Its folder on a cluster."""
        return "models/" + digest_of_value((self.digest, self.files))[:16]

    def moved(self, folder: str) -> "Code":
        return replace(self, home=self.home and replace(self.home, folder=folder))

    def _path(self, name: str) -> Path:
        return Path(self.home.folder if self.home else "", name)

    def changed(self) -> list[Path]:
        """Those of its files that are no longer as they were."""
        paths = ((self._path(name), digest) for name, digest in self.files)
        return [path for path, digest in paths if not path.is_file() or file_digest(path) != digest]

    def contents(self) -> dict[str, bytes]:
        """Its files, by name, for a copy."""
        if edited := self.changed():
            raise UserError(f"{edited[0]} was edited after the search began; run the command again")
        return {name: self._path(name).read_bytes() for name, _ in self.files}


@cache
def built_in(builder: str, source: Path = SOURCE) -> Code:
    module = builder.partition(":")[0]
    revisions = revision(TRAINING, source), revision(module, source)
    if set(revisions) == {released.REVISION}:
        digest, *former = released.models()[module]
        return Code(builder, digest, tuple(former))
    return Code(builder, digest_of_value(revisions))
