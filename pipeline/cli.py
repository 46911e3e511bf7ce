"""The `symnets` command. Each subcommand imports what it needs, so that `--help` is quick."""

import io
import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from symnets.pipeline.errors import UserError
from symnets.pipeline.garbage import collect_rarely
from symnets.threads import WAIT_POLICY

if TYPE_CHECKING:
    from rich.console import Console

    from symnets.pipeline.report.result import Shown
    from symnets.pipeline.study.definition import Study

app = typer.Typer(
    help="Classifiers that need few labels, and how many labels each saves against a baseline.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="A key of `studies`.")]
ParamsFile = Annotated[
    Path, typer.Option("--params", help="The studies. Their files go in this file's folder.")
]
Data = Annotated[
    Path, typer.Argument(help="A folder of images, a CSV that lists them, or an .npz.")
]
ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL_DIR", help="A saved model.")]
Group = Annotated[
    str | None, typer.Option(help="The column whose values stay within one split, or `none`.")
]
Pixels = Annotated[
    int | None, typer.Option(help="The side that images are brought to [up to 128].")
]
Whole = Annotated[bool, typer.Option("--whole", help="Neither crop, brighten nor pad the images.")]
IntensityRange = Annotated[
    str | None,
    typer.Option(
        metavar="LOW,HIGH",
        help="The values that become black and white [from the training images].",
    ),
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the code saved with a user's model.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Fix a key of the grid, or try [A, B]."),
]
Method = Annotated[
    str | None,
    typer.Option("--search", help="grid, or for a wide --set, halving or optuna [grid]."),
]
Trials = Annotated[
    int | None, typer.Option(min=1, help="How many configurations halving or optuna tries [30].")
]
Backbone = Annotated[
    str | None, typer.Option(help="A name on huggingface.co, a folder, or `none` for no download.")
]
Folder = Annotated[Path, typer.Option("--out", help="The folder to write to.")]
PARAMS = Path("params.yaml")


def _console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=stderr)


def _waiting(what: str) -> AbstractContextManager[None]:
    """For a command that says nothing until it ends."""
    from symnets.pipeline.waiting import waiting

    return waiting(what, _console(stderr=True))


def _open(name: str, file: Path) -> "Study":
    from symnets.pipeline.study.definition import Study

    return Study.open(file, name)


def _begin_search(study: "Study", file: Path) -> None:
    from symnets.pipeline.data import making

    with _waiting("Reading the images"):
        notes = making.refresh(study.design.dataset, study.layout)
    for note in notes:
        typer.echo(note)
    if study.execution.wandb.follow:
        from symnets.pipeline.stages.follower import start_follower

        start_follower(study, file)


def _changes(settings: list[str] | None) -> dict[str, object]:
    from symnets.pipeline.params import parse_setting

    return dict(map(parse_setting, settings or ()))


def _parse_range(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise UserError(f"--intensity-range: {text!r} must be LOW,HIGH, such as 0,4095") from None


def _split_list(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def _conclude(result: "Shown", out: Path) -> None:
    typer.echo("\n".join([*result.verdicts, f"Report: {out / 'index.html'}"]))


@app.command()
def compare(
    data: Data,
    models: Annotated[
        str | None,
        typer.Option(
            help="Names or file.py:build, between commas. The first is the baseline "
            "[linear-probe,auto]."
        ),
    ] = None,
    sizes: Annotated[str, typer.Option(help="Numbers of labels, between commas.")] = "",
    seeds: Annotated[int | None, typer.Option(min=1, help="[3, or 2 with folds]")] = None,
    folds: Annotated[
        int | None,
        typer.Option(
            help="Test every image, by cross-validation. 1 is a single split [5, if under 100 "
            "images would be tested and the data has no splits of its own]."
        ),
    ] = None,
    effort: Annotated[float, typer.Option(min=1e-4, help="The share of full training.")] = 0.33,
    settings: Settings = None,
    method: Method = None,
    trials: Trials = None,
    group: Group = None,
    pixels: Pixels = None,
    whole: Whole = False,
    intensity_range: IntensityRange = None,
    pictures: Annotated[
        bool, typer.Option(help="Whether the report and its folder may hold your images.")
    ] = True,
    out: Annotated[Path, typer.Option(help="The folder for the report.")] = Path("comparison"),
) -> None:
    """Run a whole study on your images. It first says how long that will take."""
    names, numbers = _split_list(models), _split_list(sizes)
    if (models is not None and not names) or not all(number.isdecimal() for number in numbers):
        raise UserError("--models needs a name, and --sizes whole numbers, such as 100,400")
    from symnets.pipeline.commands.compare import WORK, compare
    from symnets.pipeline.commands.workspace import Images
    from symnets.pipeline.study.defaults import named

    changes, given = _changes(settings), list(map(int, numbers))
    options: Any = {"sizes": given, "seeds": seeds, "effort": effort, "changes": changes}
    options |= {"search": method, "trials": trials, "pictures": pictures}
    images = Images(
        data, group, pixels, whole=whole, intensity_range=_parse_range(intensity_range), folds=folds
    )
    _conclude(compare(images, named(names) if names else None, out, _console(), **options), out)
    typer.echo(f"Models: {out / WORK / 'results/study/models'}")


@app.command()
def train(
    source: Annotated[
        str, typer.Argument(metavar="STUDY_OR_DATA", help="A study, or your images.")
    ],
    out: Annotated[Path, typer.Option(help="The folder to save the model in.")],
    model: Annotated[str | None, typer.Option(help="A name, or file.py:build [auto].")] = None,
    start: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL_DIR", help="Go on from a saved model.")
    ] = None,
    size: Annotated[int | None, typer.Option(min=1, help="How many labels to train on.")] = None,
    devices: Annotated[int, typer.Option(min=1, help="GPUs, or else processes, for DDP.")] = 1,
    settings: Settings = None,
    method: Method = None,
    trials: Trials = None,
    trust_code: TrustCode = False,
    group: Group = None,
    pixels: Pixels = None,
    whole: Whole = False,
    intensity_range: IntensityRange = None,
    self_contained: Annotated[
        bool, typer.Option("--self-contained", help="Save a copy of any backbone with the model.")
    ] = False,
    file: ParamsFile = PARAMS,
) -> None:
    """Train one model and save it. If it is stopped, the same command goes on from there."""
    from symnets.pipeline.commands.train import Options, study_named, train
    from symnets.pipeline.commands.workspace import Images

    changes = _changes(settings)
    options = Options(
        out, model, size, devices, changes, start, trust_code, {}, self_contained, method, trials
    )
    given = study_named(source, file) or Images(
        Path(source), group, pixels, whole=whole, intensity_range=_parse_range(intensity_range)
    )
    typer.echo(f"{train(given, options, _console())}\nModel: {out}")


@app.command()
def predict(
    model: ModelFolder,
    data: Data,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column p_CLASS for each class.")
    ] = False,
    trust_code: TrustCode = False,
) -> None:
    """Label images with a saved model: rows of item, label and confidence, in their order."""
    from symnets.pipeline.commands import predict

    with _waiting("Predicting"):
        table, notes = predict.predict(model, data, out, trust_code, probabilities)
    typer.echo("\n".join([*notes, f"{len(table):,} predictions: {out}"]))


@app.command()
def evaluate(
    model: ModelFolder,
    data: Data,
    out: Folder = Path("evaluation"),
    group: Group = None,
    trust_code: TrustCode = False,
) -> None:
    """Score a saved model on labelled images, and show its mistakes and likely wrong labels."""
    from symnets.pipeline.commands import evaluate
    from symnets.pipeline.commands.workspace import Images

    with _waiting("Evaluating"):
        result = evaluate.evaluate(model, Images(data, group), out, trust_code)
    _conclude(result, out)


@app.command()
def symmetry(
    data: Data,
    out: Folder = Path("symmetry"),
    backbone: Backbone = None,
    group: Group = None,
    pixels: Pixels = None,
    whole: Whole = False,
    intensity_range: IntensityRange = None,
) -> None:
    """Say whether building in each transform helps or hurts, and which group to use."""
    from symnets.pipeline.commands import symmetry
    from symnets.pipeline.commands.workspace import Images

    images = Images(data, group, pixels, whole=whole, intensity_range=_parse_range(intensity_range))
    _conclude(symmetry.symmetry(images, backbone, out, _console()), out)


@app.command()
def suggest(
    data: Data,
    count: Annotated[int, typer.Option(help="How many images to choose.")] = 50,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")] = Path("to-label.csv"),
    backbone: Backbone = None,
    group: Group = None,
    pixels: Pixels = None,
    whole: Whole = False,
    intensity_range: IntensityRange = None,
) -> None:
    """Choose the unlabelled images that are most worth labelling next."""
    from symnets.pipeline.commands import suggest
    from symnets.pipeline.commands.workspace import Images

    images = Images(data, group, pixels, whole=whole, intensity_range=_parse_range(intensity_range))
    suggest.suggest(images, count, backbone, out, _console())
    typer.echo(f"{count:,} images to label: {out}\nTheir pictures: {out.with_suffix('.html')}")


@app.command()
def forecast(
    table: Annotated[
        Path, typer.Argument(help="A report's folder, or a CSV with n_train and test_error.")
    ],
    target: Annotated[float | None, typer.Option(help="An error to reach, such as 0.03.")] = None,
    out: Folder = Path("forecast"),
) -> None:
    """Forecast the error at more labels, and the labels that a target error needs."""
    from symnets.pipeline.commands import forecast

    with _waiting("Forecasting"):
        result = forecast.forecast(table, target, out)
    _conclude(result, out)


@app.command()
def audit(
    model: ModelFolder,
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder to write the audit to.")],
    images: Annotated[int, typer.Option(min=2, max=2000, help="How many to draw.")] = 100,
    trust_code: TrustCode = False,
) -> None:
    """Measure each layer's invariance and selectivity, and check its strides."""
    from symnets.pipeline.commands import audit

    with _waiting("Auditing"):
        _, notes = audit.audit(model, data, out, images, trust_code)
    typer.echo("\n".join([*notes, f"Audit: {out / 'index.html'}"]))


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    data: Annotated[Path | None, typer.Option(help="Your images [a small example].")] = None,
    papers: Annotated[
        bool, typer.Option("--papers", help="The paper's studies, and ours.")
    ] = False,
    models: Annotated[
        str | None, typer.Option(help="Names, between commas. The first is the baseline.")
    ] = None,
) -> None:
    """Write dvc.yaml and params.yaml, ready for `dvc repro`."""
    from symnets.pipeline.commands import starter

    with _waiting("Writing the study"):
        words = starter.init(folder, data, papers, _split_list(models))
    typer.echo(words)


@app.command()
def plan(name: StudyName, file: ParamsFile = PARAMS) -> None:
    """Show the grids, count the trials, stored and to run, and estimate their time."""
    study = _open(name, file)
    from symnets.pipeline.stages import estimate

    estimate.show(study, _console())


@app.command()
def digest(name: StudyName, file: ParamsFile = PARAMS) -> None:
    """Note the code and the images that the stages depend on, for DVC."""
    from symnets.pipeline.stages.digest import write_digests

    with _waiting("Noting the code and the images"):
        write_digests(_open(name, file))


@app.command()
def download(name: StudyName, file: ParamsFile = PARAMS) -> None:
    """Fetch and check the raw files, or use those placed by hand."""
    study = _open(name, file)
    from symnets.pipeline.data import making

    making.download(study.design.dataset, study.layout)


@app.command()
def prepare(name: StudyName, file: ParamsFile = PARAMS) -> None:
    """Turn the raw files into training, validation and test arrays."""
    study = _open(name, file)
    from symnets.pipeline.data import making, prepared

    with _waiting("Preparing the images"):
        notes = making.prepare(study.design.dataset, study.layout)
    typer.echo("\n".join([*notes, prepared.classes(study.layout.arrays)]))


@app.command()
def search(name: StudyName, file: ParamsFile = PARAMS) -> None:
    """Tune each model at each size, then score the winners over seeds."""
    study = _open(name, file)
    from symnets.pipeline.stages.search import search

    _begin_search(study, file)
    search(study, _console())


@app.command()
def submit(
    name: StudyName,
    address: Annotated[
        str, typer.Option(envvar="RAY_API_SERVER_ADDRESS", help="The dashboard's URL.")
    ],
    head_store: Annotated[
        str, typer.Option(help="Where the head keeps its copy of each trial.")
    ] = "~/.cache/symnets/store",
    patience: Annotated[float, typer.Option(min=0, help="Seconds to wait for a lost head.")] = 600,
    file: ParamsFile = PARAMS,
) -> None:
    """Run the search as a job on a Ray cluster, or reattach to it, and bring the results home."""
    from symnets.pipeline.executors.availability import require_ray

    require_ray("`symnets submit`")
    study = _open(name, file)
    from symnets.pipeline.stages import submit

    _begin_search(study, file)
    submit.submit(study, address, head_store, patience, _console())


@app.command()
def inspect(name: StudyName, file: ParamsFile = PARAMS, trust_code: TrustCode = False) -> None:
    """Audit and draw the winners, and find the symmetry and the mistakes, for the report."""
    study = _open(name, file)
    from symnets.pipeline.stages.inspect import inspect

    inspect(study, _console(), trust_code)


@app.command()
def report(name: StudyName, file: ParamsFile = PARAMS) -> None:
    """Write the curves, the ratios and the page of a finished search."""
    study = _open(name, file)
    from symnets.pipeline.report.writing import report_study

    with _waiting("Writing the report"):
        result = report_study(study.design, study.layout)
    _conclude(result, study.layout.report)


@app.command()
def publish(
    name: StudyName,
    follow: Annotated[
        bool, typer.Option("--follow", help="Send trials as a search stores them.")
    ] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Write runs for `wandb sync`.")
    ] = False,
    search: Annotated[int | None, typer.Option(hidden=True)] = None,
    file: ParamsFile = PARAMS,
) -> None:
    """Send the study to Weights & Biases."""
    study = _open(name, file)
    from symnets.pipeline.stages import publish

    with _waiting("Publishing"):
        words = (
            publish.follow(study, offline, search) if follow else publish.publish(study, offline)
        )
    typer.echo(words)


@app.command()
def ratios(
    table: Annotated[Path, typer.Argument(help="A CSV with model, n_train, seed and test_error.")],
    baseline: Annotated[str, typer.Option(help="The model that the others are measured against.")],
    out: Annotated[Path, typer.Option(help="The folder to write the report to.")],
) -> None:
    """Write the same report for anyone's table of results."""
    from symnets.pipeline.report.writing import report_table

    with _waiting("Writing the report"):
        result = report_table(table, baseline, out)
    _conclude(result, out)


def main() -> None:
    collect_rarely()
    if "torch" not in sys.modules:  # OpenMP reads it when it is loaded
        os.environ.setdefault(WAIT_POLICY, "PASSIVE")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may not suit the terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except UserError as error:
        sys.exit(f"error: {error}")
    except MemoryError as error:
        sys.exit(f"error: out of memory. {error}")
    except OSError as error:
        if error.errno is None:
            raise
        sys.exit(f"error: {error.filename or 'input or output failed'}: {error.strerror}")
