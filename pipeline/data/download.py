"""Get a published file, whole, or say how to get it by hand."""

from collections.abc import Sequence
from pathlib import Path

import pooch

from symnets.pipeline.catalogue import RemoteFile
from symnets.pipeline.errors import UserError

RETRIES = 2
TIMEOUT_SECONDS = 30


def fetch(file: RemoteFile, folder: Path, mirrors: Sequence[str] = ()) -> Path:
    """The checked file in `folder`. `mirrors` are tried before the file's own addresses."""
    path = folder / file.name
    urls = [f"{base.rstrip('/')}/{file.name}" for base in (*mirrors, *file.folders)]
    source = " or ".join(urls) or f"{file.name}, which has no public address"
    advice = f"Fetch {source} ({file.checksum}) and put it at {path.absolute()}"

    if path.exists():  # pooch would overwrite a wrong file, which may be the user's only copy
        algorithm, _, expected = file.checksum.partition(":")
        found = pooch.file_hash(str(path), algorithm)
        if found != expected:
            raise UserError(
                f"{path} is cut off or is another file: its {path.stat().st_size:,} bytes have "
                f"{algorithm}:{found}.\n{advice}, or delete it to download it again."
            )
        return path

    pooch.get_logger().setLevel("WARNING")
    failures = []
    for url in urls:
        mirror = pooch.Pooch(
            folder, "", {file.name: file.checksum}, {file.name: url}, retry_if_failed=RETRIES
        )
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS)
        try:
            mirror.fetch(file.name, downloader=downloader)
        except (OSError, ValueError) as error:  # requests' errors, and pooch's for a wrong checksum
            failures.append(f"\n  {url}: {error}")
        else:
            return path
    raise UserError(f"could not download {file.name}:{''.join(failures)}\n{advice}.")
