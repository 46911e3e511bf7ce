"""The suite: every benchmark of speed that needs no download, one after another."""

import subprocess
import sys

import torch

from symnets.pipeline.trials.training import describe_machine

ON_A_CPU = ("speed", "response", "wide", "pace", "search", "scale", "commands")
ON_A_GPU = ("gpu", "gpu_grid")

print(describe_machine(1, torch.device("cpu")))
for name in (*ON_A_CPU, *(ON_A_GPU if torch.cuda.is_available() else ())):
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
