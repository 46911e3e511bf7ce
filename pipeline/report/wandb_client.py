"""The only module that imports W&B."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

os.environ["WANDB_ERROR_REPORTING"] = "false"  # read on import

import pandas as pd
import wandb

from symnets.pipeline.errors import UserError
from symnets.pipeline.params import Publishing
from symnets.pipeline.report.summary import Summary, metrics

_PATIENCE = 20  # seconds; the client's own is 90
_SLOW_LINE = 100_000  # bytes a second
_DELETED, _MOST_DELETED = "previously created and deleted", 20

# When the server refuses an upload, `finish` returns as usual. Only the run's log tells.
_LOST = re.compile(rb'"level":"ERROR[^"]*","msg":"([^"]*(?:filestream|artifact|upload).*)')

# A run describes a trial, not this process: nothing of its host, files or environment goes along.
_QUIET: dict[str, Any] = {
    "silent": True,
    "console": "off",
    "host": "symnets",
    "disable_git": True,
    "disable_code": True,
    "save_code": False,
    "disable_job_creation": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "finish_timeout_raises": True,
}


class NotTaken(UserError):
    """The server refused part of one run. It may take others."""


def _brief(cause: object) -> str:
    return " ".join(str(cause).partition("Consider increasing")[0].split())[:300]


class Client:
    """Offline unless a key is there already, so that it never prompts."""

    def __init__(self, settings: Publishing, folder: Path, offline: bool) -> None:
        self.settings, self.folder = settings, folder
        folder.mkdir(exist_ok=True)
        for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR"):  # or in a home that may be read-only
            os.environ.setdefault(name, str(folder.absolute() / "copies"))
        session = wandb.setup(wandb.Settings(silent=True)).settings
        self.destination = f"{session.base_url}/{settings.entity or ''}/{settings.project}"
        offline |= settings.offline or session.mode in ("offline", "dryrun", "disabled")
        self.online = not offline and wandb.login(prompt=False, verify=False)

    def _open(self, run_id: str, deleted: int = 0, **fields: Any) -> Any:
        """W&B never takes the id of a deleted run again, so that run goes under the next."""
        try:
            return wandb.init(
                entity=self.settings.entity,
                project=self.settings.project,
                dir=self.folder.parent,
                id=f"{run_id}-{deleted}" if deleted else run_id,
                mode="online" if self.online else "offline",
                resume="allow" if self.online else None,
                reinit="create_new",
                **fields,
            )
        except wandb.Error as error:
            if _DELETED not in str(error) or deleted == _MOST_DELETED:
                raise
        return self._open(run_id, deleted + 1, **fields)

    @contextmanager
    def _run(self, run_id: str, size: int = 0, **fields: Any) -> Iterator[Any]:
        """It ends well only if all of it arrived. `size` is the bytes of its files."""
        limits = {"init_timeout": _PATIENCE, "finish_timeout": 3 * _PATIENCE + size / _SLOW_LINE}
        ours = dict(_QUIET)
        ours.update((k, v) for k, v in limits.items() if f"WANDB_{k.upper()}" not in os.environ)
        try:
            with self._open(run_id, settings=wandb.Settings(**ours), **fields) as run:
                log = Path(run.settings.log_internal)
                start = log.stat().st_size if log.exists() else 0
                yield run
        except (wandb.Error, TimeoutError) as error:
            cause = "it is not taking data." if isinstance(error, TimeoutError) else _brief(error)
            raise UserError(
                f"W&B: {cause} Publish again for the rest. To sync later, use --offline"
            ) from None
        if self.online and (lost := _LOST.search(log.read_bytes(), start)):
            raise NotTaken(_brief(lost[1].decode(errors="replace")))

    def trial(
        self, run_id: str, study: str, row: Mapping[str, Any], config: Any, epochs: Sequence[Any]
    ) -> None:
        keys = (key for key in ("model", "n_train", "seed", "wave", "fold") if key in row)
        place = {key: row[key] for key in keys} | {"study": study}
        name = "{model}-{n_train}-{wave}-{seed}".format(**place) + f"-{run_id[:4]}"
        group = "{study}/{model}/{n_train}".format(**place)
        with self._run(
            run_id, name=name, group=group, job_type=row["wave"], config=config | place
        ) as run:
            run.define_metric("*", step_metric="epoch")
            for step, (epoch, loss, error) in enumerate(epochs):
                if step >= run.step:  # a run that was cut short has its first points already
                    scored = {} if error is None else {"val_error": error}
                    run.log({"epoch": epoch, "train_loss": loss, **scored}, step=step)
            known = (key for key in row if key not in (*place, "config") and pd.notna(row[key]))
            run.summary.update({key: row[key] for key in known})

    def summary(self, run_id: str, study: str, summary: Summary, files: Sequence[Path]) -> None:
        config = {"study": study, "baseline": summary.baseline, "wave": "summary"}
        place = {"name": study, "group": study, "job_type": "summary", "config": config}
        with self._run(run_id, 3 * sum(file.stat().st_size for file in files), **place) as run:
            run.define_metric("error/*", step_metric="n_train")
            run.define_metric("ratio/*", step_metric="n_train")
            for size, points in list(summary.curves.groupby("n_train"))[run.step :]:
                ratios = summary.ratios.query("n_train == @size and bound == ''")
                run.log(
                    {"n_train": size}
                    | {f"error/{row.model}": row.error for row in points.itertuples()}
                    | {f"ratio/{row.model}": row.ratio for row in ratios.itertuples()}
                )
            named = {"results": summary.results, "curves": summary.curves, "ratios": summary.ratios}
            curves = [summary.curves[summary.curves.model == model] for model in summary.models]
            sizes, errors = ([c[key].tolist() for c in curves] for key in ("n_train", "error"))
            chart = wandb.plot.line_series(sizes, errors, summary.models, "test error", "labels")
            shown = {
                name: table.head(wandb.Table.MAX_ARTIFACT_ROWS) for name, table in named.items()
            }
            run.log(
                {k: wandb.Table(dataframe=v) for k, v in shown.items()} | {"learning_curves": chart}
            )
            run.summary.update({"metrics": _text_keys(metrics(summary))})
            artifact = wandb.Artifact(f"{study}-results", type="results")
            for file in files:
                artifact.add_file(str(file))
            run.log_artifact(artifact)

    def workspace(self, study: str, models: Sequence[str]) -> str:
        """Save a view that compares the models, and give its address."""
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as views

        def by_size(kind: str) -> Any:
            keys = [f"{kind}/{model}" for model in models]
            return panels.LinePlot(title=kind, x="n_train", y=keys, log_x=True, log_y=True)

        curves = [panels.LinePlot(x="epoch", y=[key]) for key in ("val_error", "train_loss")]
        scatter = panels.ScatterPlot(x=panels.Config("n_train"), y="val_error", log_x=True)
        sections = {
            "Learning curves": [by_size("error"), by_size("ratio")],
            "Trials": [*curves, scatter],
        }
        try:
            view = views.Workspace(
                entity=self.settings.entity or wandb.Api(timeout=_PATIENCE).default_entity,
                project=self.settings.project,
                name=f"symnets: {study}",
                sections=[views.Section(name, own, is_open=True) for name, own in sections.items()],
                runset_settings=views.RunsetSettings(
                    filters=[views.Config("study") == study],
                    groupby=[views.Config("model"), views.Config("n_train")],
                ),
            )
            return str(view.save().url)
        except Exception as error:  # its transport has no one type of failure
            raise UserError(f"W&B: the runs are sent, but not the workspace: {error}") from None


def _text_keys(value: Any) -> Any:
    return {str(k): _text_keys(v) for k, v in value.items()} if isinstance(value, dict) else value
