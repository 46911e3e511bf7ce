"""The baseline of `benchmarks.search`: a search as Ray Tune's and Lightning's tutorials teach it.

It is a competent one. It shares the data through Ray, writes no checkpoints and draws no progress
bars. It reuses its actors, and its models and their kernels are ours.
"""

from typing import Any

import pytorch_lightning as pl
import torch
from ray import tune
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import symnets
from symnets.pipeline.data.splits import Splits


class Model(pl.LightningModule):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        name, options = config["model"], config["hyperparameters"]
        self.network, self.lr = symnets.build(name, (1, 28, 28), 10, **options), config["lr"]

    def training_step(self, batch: Any) -> torch.Tensor:
        loss = functional.cross_entropy(self.network(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: Any) -> None:
        self.log("val_error", (self.network(batch[0]).argmax(1) != batch[1]).float().mean())

    def on_validation_end(self) -> None:
        if not self.trainer.sanity_checking:
            tune.report({"val_error": float(self.trainer.callback_metrics["val_error"])})

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.lr, momentum=0.5)


def train(config: dict[str, Any], data: Splits) -> None:
    config = config["trial"]
    loaders = [
        DataLoader(
            TensorDataset(torch.tensor(split.images) / 255, torch.tensor(split.labels)),
            config["batch_size"] if shuffle else 100,
            shuffle=shuffle,
        )
        for split, shuffle in zip(data.subset(config["n_train"], 0), (True, False), strict=True)
    ]
    quiet = {
        "enable_progress_bar": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
    }
    pl.Trainer(max_epochs=config["epochs"], accelerator="cpu", **quiet).fit(Model(config), *loaders)


def search(trials: list[dict[str, Any]], data: Splits, folder: str) -> None:
    results = tune.Tuner(
        tune.with_resources(tune.with_parameters(train, data=data), {"cpu": 1}),
        param_space={"trial": tune.grid_search(trials)},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(storage_path=folder, verbose=0),
    ).fit()
    if results.num_errors:
        raise results.errors[0]
