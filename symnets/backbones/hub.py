"""Find a backbone in the cache of huggingface.co, and download the files that the cache lacks."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from symnets.backbones import files

# The hub's HTTP client passes its timeout to `poll`, which overflows beyond 24 days.
_MAX_TIMEOUT_SECONDS = 86_400
# Commits whose processor uses ImageNet's normalisation, which applies without that file too.
_IMAGENET_COMMITS = {
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",  # facebook/dinov2-small
    "65a5785d9156231087c481e0c7dd33a5ff6f7e3e",  # microsoft/resnet-18
}


class Unavailable(ValueError):
    """The weights are not on this machine, and could not be fetched."""


@contextmanager
def _configure_client() -> Iterator[None]:
    """Lightning has imported the client by now, so it is too late for environment variables."""
    from huggingface_hub import constants

    previous = constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT = previous


def _find_snapshot(repository: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repository, files.CONFIG, revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _is_complete(repository: str, snapshot: Path, needs_processor: bool) -> bool:
    """`AutoModel.from_pretrained` caches the weights without the processor. So a missing processor
    is accepted only if the cached listing of the repository shows that it has none."""
    from huggingface_hub import errors, get_cached_repo_tree

    if not files.list_files(snapshot) or not files.has_all_shards(snapshot):
        return False
    if (
        not needs_processor
        or files.states_preprocessing(snapshot)
        or snapshot.name in _IMAGENET_COMMITS
    ):
        return True
    with suppress(errors.CachedRepoTreeNotFoundError):
        names = {file.path for file in get_cached_repo_tree(repository, revision=snapshot.name)}
        return not names & {files.IMAGE_PROCESSOR, files.PROCESSOR}
    return False


def _describe_error(error: BaseException, repository: str, command: str) -> str:
    from huggingface_hub import constants, errors

    while isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return (
            f"it is gated. Accept its terms at https://huggingface.co/{repository}, and run "
            "`hf auth login`"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return "huggingface.co has no such revision of it"
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 404):
        return "huggingface.co has no such model. If it is private, run `hf auth login`"
    if getattr(error, "errno", None) in (errno.EROFS, errno.EACCES, errno.EPERM):
        return (
            f"the cache, {constants.HF_HUB_CACHE}, is read-only. Set HF_HUB_CACHE to a writable "
            f"directory, or have its owner run `{command}`"
        )
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return f"there is no space left in the cache, {constants.HF_HUB_CACHE}"
    cause = f"answered {status}" if status else "cannot be reached"
    return f"huggingface.co {cause}. With a network, run `{command}`"


def fetch_snapshot(repository: str, revision: str | None, needs_processor: bool = True) -> Path:
    """Return the directory of `repository` at `revision`, whose name is the commit.

    The hub is asked only for what its cache lacks, so a new commit there changes nothing.
    """
    from huggingface_hub import snapshot_download

    snapshot = _find_snapshot(repository, revision)
    if snapshot and _is_complete(repository, snapshot, needs_processor):
        return snapshot
    has_weights = bool(snapshot and files.list_files(snapshot))
    command = f"hf download {repository}" + (f" --revision {revision}" if revision else "")
    try:
        with _configure_client():
            commit = snapshot.name if snapshot and has_weights else revision
            patterns = list(files.PATTERNS)
            snapshot = Path(snapshot_download(repository, revision=commit, allow_patterns=patterns))
    except Exception as error:  # the hub's client raises those of three libraries
        cause = _describe_error(error, repository, command)
    else:
        if _is_complete(repository, snapshot, needs_processor):
            return snapshot
        cause = _describe_incomplete_snapshot(repository, snapshot, command)
    state = "is only partly in" if has_weights else "is no directory, and is not in"
    raise Unavailable(f"backbone: {repository} {state} the cache of huggingface.co: {cause}")


def _describe_incomplete_snapshot(repository: str, snapshot: Path, command: str) -> str:
    """Without a network, the client returns whatever is cached."""
    from huggingface_hub import errors, get_cached_repo_tree

    with suppress(errors.CachedRepoTreeNotFoundError):
        names = {file.path for file in get_cached_repo_tree(repository, revision=snapshot.name)}
        if files.CONFIG not in names:
            return f"it has no {files.CONFIG}, so it is not a model of transformers or timm"
        if not any(name.startswith("model") and name.endswith(".safetensors") for name in names):
            return (
                "it has no safetensors weights, and other formats can run code. If you trust it, "
                "load it with transformers, call `save_pretrained`, and give that directory"
            )
    return (
        f"its weights or its {files.IMAGE_PROCESSOR} are missing, and huggingface.co cannot be "
        f"reached. With a network, run `{command}`"
    )
