"""What Ray reads from its environment, and so must be settled before it is imported."""

import os
import secrets
from pathlib import Path

AUTH_MODE = "RAY_AUTH_MODE"
_LONGEST_FOLDER = 32  # bytes. Ray adds up to 70 for a socket, whose path may have 103
_LOOPBACK = "127.0.0.1", "localhost", "::1"


def without_proxy() -> dict[str, str]:
    """For loopback. Other hosts are still reached through any proxy."""
    given = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    hosts = given if given == "*" else ",".join(filter(None, (given, *_LOOPBACK)))
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def private(scratch: str) -> dict[str, str]:
    """The settings of a Ray that listens on loopback and calls no other machine."""
    # Unless its home has this file, a head asks cloud metadata services where it runs.
    Path(scratch, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    folder = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    return without_proxy() | {
        "HOME": scratch,
        "RAY_TMPDIR": folder if len(os.fsencode(folder)) <= _LONGEST_FOLDER else "/tmp",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it listens on a routable address
        AUTH_MODE: "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # other users of the machine can reach loopback
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_MAC_LARGE_OBJECT_STORE": "1",  # or macOS is refused more than 2 GiB
        "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
    }


def auth_modes() -> list[str]:
    """Those to try on a cluster. One without tokens refuses a client that expects them."""
    return sorted(["token", "disabled"], key=lambda mode: mode != os.environ.get(AUTH_MODE))
