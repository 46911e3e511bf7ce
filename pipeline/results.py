"""The contract between `search` and the stages after it: the files of `results/<study>/`."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from symnets.models.record import Fitting
from symnets.pipeline.errors import UserError
from symnets.pipeline.layout import Layout
from symnets.pipeline.params import Design

TABLE = "results.csv"
EPOCHS = "epochs.jsonl"  # a line for each row of the table
MISTAKES = "mistakes.safetensors"
TEST_LABELS = "test labels"  # beside the mistakes
TEST_GROUPS = "test groups"  # there too, if some test images belong together
TEST_FOLDS = "test folds"  # and in which fold each was tested
MODELS = "models"
TRIALS = "trials.json"  # what else it takes to read these files as stored trials
MANIFEST = "study.json"  # written last: without it the folder is not whole

COLUMNS = (
    *("model", "n_train", "seed", "wave", "config", "val_error", "test_error", "seconds"),
    *("diverged", "best_epoch", "parameters"),
)
LOSS = "val_loss"  # a last column, if any trial was ranked by it
TESTED, FOLD = "test_items", "fold"  # and two after that, in a cross-validated study
FITTINGS = {
    "gradients": "trained by gradients",
    "itself": "fitted by its own `fit(images, labels)`, with no gradient steps of ours",
    "cross-validation": "fitted on all of its labels, and tuned by cross-validation within them",
}

Recipes = dict[str, dict[str, list[Any]]]  # by model and key of training, the values tried


def tried(values: list[Any]) -> str:
    """As they would be written in a grid."""
    return ", ".join(json.dumps(value).strip('"').removesuffix(".0") for value in values)


def mistakes_key(model: str, n_train: int, seed: int | str) -> str:
    return f"{model}/{n_train}/{seed}"


def model_folder(results: Path, model: str, n_train: int, fold: int | None = None) -> Path:
    """The first fold's model stands for its cell."""
    return results / MODELS / (f"{model}-{n_train}" + (f".{fold}" if fold else ""))


class Choice(BaseModel):
    """What a final trial chose or found as it trained, in words."""

    model: str
    n_train: int
    seed: int
    fold: int | None = None
    note: str

    @property
    def gaining(self) -> bool:
        return "still gaining" in self.note


class Manifest(BaseModel):
    """What was run, on what."""

    version: Literal[1] = 1
    study: dict[str, Any]
    trials: int
    data: str
    validation_items: int
    test_items: int
    data_digest: str
    code_digests: dict[str, str]
    machines: list[str]
    symnets: str = ""  # its version
    classes: list[str] = []
    unbalanced: bool = False
    notes: list[str] = []
    recipes: Recipes = {}
    fittings: dict[str, list[Fitting]] = {}  # by model
    sights: dict[str, str] = {}  # by model, the images as it sees them
    choices: list[Choice] = []
    folds: int = 0
    unlabelled: int = 0


class Picture(BaseModel):
    caption: str
    png: str  # base64


class ModelAudit(BaseModel):
    """`rows` have the fields of `symnets.auditing.Measurement`, and `strides` are sentences."""

    model: str
    n_train: int
    images: int
    rows: list[dict[str, str | float]]
    strides: list[str]


class Example(BaseModel):
    """An image in a gallery, by the name that its source gives it."""

    item: str
    caption: str = ""
    png: str = ""  # base64, unless pictures are withheld


class Effect(BaseModel):
    """Of building in a transform: a row of `symmetry.csv`, and any classes that it `confuses`."""

    transform: str
    verdict: Literal["helps", "hurts", "unclear"]
    error_change: float
    change_low: float
    change_high: float
    few_labels: bool
    confuses: list[tuple[str, str]]


class Symmetries(BaseModel):
    labels: int
    backbone: str | None
    effects: list[Effect]


class Evaluation(BaseModel):
    """`items` has the columns of `items.csv`, and `doubtful` the places of likely wrong labels.
    Each of `bins` is a mean confidence and the share that was right."""

    figures: dict[str, float | None]
    classes: list[str]
    items: dict[str, list[str] | list[float]]
    bins: list[tuple[float, float]]
    doubtful: list[int]
    galleries: dict[Literal["doubtful", "mistaken"], list[Example]]
    is_unbalanced: bool = False
    missed_classes: list[str] = []  # as a sentence


class Inspection(BaseModel):
    """What `inspect` made of the search `of`. The `evaluation` is of its best model."""

    version: Literal[1] = 1
    of: Manifest
    pictures: list[Picture]
    audits: list[ModelAudit] = []
    seen: list[Example] = []
    symmetries: Symmetries | None = None
    evaluation: Evaluation | None = None
    suggested: list[Example] = []


def read_manifest(design: Design, layout: Layout) -> Manifest:
    """Refuses a search that is unfinished, or was of another study."""
    path, advice = layout.results / MANIFEST, f"run `symnets search {layout.study}`"
    try:
        manifest = Manifest.model_validate_json(path.read_bytes())
        searched = Design.model_validate(manifest.study)
    except FileNotFoundError:
        raise UserError(f"{layout.results} holds no finished search; {advice}") from None
    except ValueError:
        raise UserError(f"{path} is damaged, or from a later symnets; {advice}") from None
    if searched != design:
        raise UserError(f"studies.{layout.study} has changed since its search; {advice}")
    return manifest
