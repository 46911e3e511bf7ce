"""Train one trial in several processes on one machine, by Lightning's DDP."""

import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import safetensors.numpy
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch.multiprocessing.spawn import start_processes

from symnets.lightning_modules.fitting import fit
from symnets.models.modes import isolated
from symnets.pipeline.data.splits import Split
from symnets.pipeline.trials.spec import Bench, Checkpoint, Trial
from symnets.pipeline.trials.training import Training

_LOOPBACK = "lo" if sys.platform == "linux" else "lo0"


def _rank(rank: int, trial: Trial, scratch: Path, kind: str, threads: int, seconds: float) -> None:
    world = trial.training["devices"]
    os.environ.update(LOCAL_RANK=str(rank), NODE_RANK="0", WORLD_SIZE=str(world), MASTER_PORT="0")
    os.environ.update(GLOO_SOCKET_IFNAME=_LOOPBACK, NCCL_SOCKET_IFNAME=_LOOPBACK)
    warnings.filterwarnings("ignore", "Grad strides")  # of a filter's one channel, so no matter
    device = torch.device(kind, rank) if kind == "cuda" else torch.device(kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
    # The processes meet through a file, so that no port is opened for that.
    meeting = (scratch / "meeting").as_uri()
    backend = "nccl" if kind == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, meeting, rank=rank, world_size=world)
    arrays = safetensors.numpy.load_file(scratch / "data")
    train, validation = (Split(arrays[f"{k}.images"], arrays[f"{k}.labels"]) for k in range(2))
    with isolated(threads, device):
        start = Checkpoint((scratch / "start").read_bytes(), 0)
        training = Training(trial, (train, validation), start)
        strategy = DDPStrategy(cluster_environment=LightningEnvironment())
        given = [training.classifier], [training.data()], device, time.monotonic() + seconds
        fit(*given, devices=world, strategy=strategy)
        if rank == 0:
            (scratch / "end").write_bytes(training.classifier.checkpoint())
    torch.distributed.destroy_process_group()


def advance(training: Training, bench: Bench, device: torch.device) -> bytes:
    """Train until the end or the next checkpoint, and give that. If a process fails, all stop."""
    trial = training.trial
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        splits = enumerate((training.train, training.validation))
        arrays = {f"{k}.{f}": array for k, split in splits for f, array in split._asdict().items()}
        safetensors.numpy.save_file(arrays, scratch / "data")
        (scratch / "start").write_bytes(training.classifier.checkpoint())
        arguments = trial, scratch, device.type, bench.threads, bench.checkpoint_seconds
        ranks = start_processes(_rank, arguments, trial.training["devices"], join=False)
        try:
            while not ranks.join():
                pass
        finally:
            for process in ranks.processes:
                process.kill()
        return (scratch / "end").read_bytes()
