"""The CPU time of `train`, alone and beside a process that keeps one core busy."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from symnets.threads import WAIT_POLICY

ARGUMENTS = ["-m", "symnets", "train", "a.npz", "--model", "pretrained-symnet", "--out", "model"]
SCRIPT = "import torch, symnets; symnets.train('a.npz', model='pretrained-symnet')"
CASES = {
    "command": (ARGUMENTS, {}),
    "Python": (["-c", SCRIPT], {}),
    "Python, OMP_NUM_THREADS=1": (["-c", SCRIPT], {"OMP_NUM_THREADS": "1"}),
    "Python, spinning": (["-c", SCRIPT], {WAIT_POLICY: "ACTIVE"}),
}


def measure_training(arguments: list[str], variables: dict[str, str], directory: str) -> str:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command, environment = [sys.executable, *arguments], os.environ | variables
    subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{seconds:.0f} | {time.perf_counter() - start:.0f}"


def main() -> None:
    images = np.random.default_rng(0).integers(256, size=(100, 64, 64, 3), dtype=np.uint8)
    print("| way | CPU seconds alone | elapsed | CPU seconds beside it | elapsed |")
    with tempfile.TemporaryDirectory() as directory:
        np.savez(Path(directory, "a.npz"), images=images, labels=np.arange(100) % 4)
        for name, case in CASES.items():
            alone = measure_training(*case, directory)
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
                try:
                    print(
                        f"| {name} | {alone} | {measure_training(*case, directory)} |", flush=True
                    )
                finally:
                    neighbour.kill()


if __name__ == "__main__":
    main()
