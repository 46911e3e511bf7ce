"""The default `compare` on some of a folder's images: when its first figures come, when it ends,
and the memory of all its processes together. Fetch the weights first."""

import argparse
import random
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil


def megabytes(root: psutil.Process) -> float:
    """Pages that processes share count once."""
    total = 0
    with suppress(psutil.Error):
        for each in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with a subfolder for each class")
    parser.add_argument("--images", type=int, default=1_000)
    parser.add_argument("--out", type=Path, help="a new folder, in which to keep the report")
    given = parser.parse_args()
    files = random.Random(0).sample(sorted(given.folder.resolve().glob("*/*")), given.images)
    with tempfile.TemporaryDirectory() as scratch:
        rows = (f"{file},{file.parent.name}\n" for file in files)
        Path(scratch, "images.csv").write_text("".join(["path,label\n", *rows]))
        out = given.out.resolve() if given.out else Path(scratch, "comparison")
        command, start = (
            (sys.executable, "-m", "symnets", "compare", "images.csv", "--out", str(out)),
            time.monotonic(),
        )
        child = subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, text=True)
        peaks, first = [0.0], None

        def watch() -> None:
            root = psutil.Process(child.pid)
            while child.poll() is None:
                peaks.append(megabytes(root))
                time.sleep(3)

        threading.Thread(target=watch, daemon=True).start()
        for line in child.stdout or ():
            print(
                f"{(now := time.monotonic() - start):4.0f} s {max(peaks):5.0f} MB  {line}",
                end="",
                flush=True,
            )
            first = first or (now if "test error" in line else None)
        if child.wait():
            sys.exit(child.returncode)
        seconds = time.monotonic() - start
        print(
            f"First figures at {first:.0f} s, the end at {seconds:.0f} s, in {max(peaks):.0f} MB."
        )


if __name__ == "__main__":
    main()
