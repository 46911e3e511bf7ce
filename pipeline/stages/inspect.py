"""The `inspect` stage: all that the report shows of a search's winners and of its images."""

import base64
from typing import Any

import numpy as np
import torch
from rich.console import Console
from torch import Tensor

from symnets.advice.selection import UNLABELLED
from symnets.auditing import Audit, audit
from symnets.backbones.cache import caching
from symnets.backbones.network import sources_of
from symnets.backbones.sources import CONVNET, Source, pinned
from symnets.images.preprocessing import to_floats
from symnets.lightning_modules.recipe import scoring_batch
from symnets.models.frame import Frame
from symnets.pipeline import results
from symnets.pipeline.data import prepared
from symnets.pipeline.data.splits import Split, Splits, stratified_order
from symnets.pipeline.files.atomic import write_atomically
from symnets.pipeline.files.outputs import begins, claim
from symnets.pipeline.report import evaluations, finished
from symnets.pipeline.report.best_model import BestModel
from symnets.pipeline.report.thumbnails import thumbnail
from symnets.pipeline.stages import advising
from symnets.pipeline.stages.affordable import affordable
from symnets.pipeline.study.definition import Study
from symnets.pipeline.study.winners import load_winner
from symnets.pipeline.trials.store import Store
from symnets.pipeline.waiting import counting, waiting
from symnets.sampling.warp import to_unit
from symnets.threads import limit_threads

AUDITED = 100  # images
_EVALUATED, _FOR_SYMMETRY, _SUGGESTED, _SEEN = 2_000, 300, 24, 9
_BATCH = 32


def reported(found: Audit, name: str, images: int, n_train: int = 0) -> results.ModelAudit:
    rows, strides = list(map(vars, found.measurements)), found.strides.findings()
    return results.ModelAudit(
        model=name, n_train=n_train, images=images, rows=rows, strides=strides
    )


def some_images(data: Splits, count: int = AUDITED) -> Tensor:
    """From all over the validation split, or the training split if there is none."""
    held = (data.validation if len(data.validation.labels) else data.train).images
    return torch.tensor(to_floats(held[:: max(1, len(held) // count)][:count]))


def _evaluation(
    study: Study, data: Splits, classes: list[str], best: BestModel, trust_code: bool
) -> results.Evaluation:
    """With folds, each image is scored by the model that its fold chose, which did not see it."""
    tested, names = data.test if data.folds is None else data.train, data.items
    items = np.sort(np.random.default_rng(0).permutation(len(tested.labels))[:_EVALUATED])
    folds = 0 * items if data.folds is None else data.folds[items]
    probabilities = np.empty((len(items), len(classes)), np.float32)
    for fold in np.unique(folds).tolist():
        name = best.by_fold[fold]
        size = max(size for size in study.design.sizes_of(name) if size <= best.n_train)
        model: Any = load_winner(study, name, size, trust_code, fold)[0]
        own = torch.tensor(data.fold_images.get(fold, [tested.images])[0][items[folds == fold]])
        batches = own.split(scoring_batch(own.shape, "cpu"))
        found = [model.predict.probabilities(to_unit(images)) for images in counting(batches)]
        probabilities[folds == fold] = torch.cat(found).float()
    return evaluations.evaluate(
        probabilities,
        tested.labels[items],
        [names[item] for item in items],
        classes,
        None if data.test_groups is None else data.test_groups[items],
        lambda place: thumbnail(tested.images[items[place]]) if study.design.pictures else "",
    )


def _suggested(study: Study, data: Splits, backbones: list[str]) -> list[results.Example]:
    if not data.unlabelled:
        return []
    known = data.train.take(stratified_order(data.train.labels, 0)[:_FOR_SYMMETRY])
    others = Split(data.unlabelled.images, np.full(len(data.unlabelled.labels), UNLABELLED))
    images, labels = map(np.concatenate, zip(others, known, strict=True))
    batches = (images[start : start + _BATCH] for start in counting(range(0, len(images), _BATCH)))
    count, names = min(_SUGGESTED, len(others.labels)), data.items[-len(others.labels) :]
    return [
        results.Example(item=names[k], png=thumbnail(images[k]) if study.design.pictures else "")
        for k in advising.to_label(batches, labels, images.shape[1:], backbones, count)
    ]


def _seen(model: torch.nn.Module, data: Split, classes: list[str]) -> list[results.Example]:
    """No sharper than the model sees them."""
    frames = [] if sources_of(model) else [m for m in model.modules() if isinstance(m, Frame)]
    side = max((each.side for each in frames), default=max(data.images.shape[2:]))
    return [
        results.Example(item=classes[data.labels[k]], png=thumbnail(data.images[k], side))
        for k in stratified_order(data.labels, 0)[:_SEEN]
    ]


def _winners(
    study: Study, found: finished.Finished, data: Splits, classes: list[str], trust_code: bool
) -> tuple[results.Inspection, dict[str, Source]]:
    """Their audits and pictures, and their backbones."""
    design, made = study.design, results.Inspection(of=found.manifest, pictures=[])
    sizes = {name: design.sizes_of(name)[-1] for name in design.models}
    loaded = {name: load_winner(study, name, size, trust_code) for name, size in sizes.items()}
    limits = {name: record.audited for name, (_, record) in loaded.items()}
    images, (most, amounts) = some_images(data), affordable(found, study.layout, limits)
    for name, (model, record) in counting(loaded.items()):
        count = min(len(images), record.audited, most)
        some = images[torch.arange(count) * len(images) // count]
        made.audits.append(reported(audit(model, some, amounts), name, count, sizes[name]))
        for subject, png in (
            record.pictures(model, images) if record.pictures and design.pictures else ()
        ):
            caption = f"{name}, {sizes[name]:,} labels: {subject}"
            made.pictures.append(
                results.Picture(caption=caption, png=base64.b64encode(png).decode())
            )
    if design.pictures:
        best = loaded[found.best.name][0]
        made.seen = _seen(best, data.train, classes)
    return made, {each.name: each for model, _ in loaded.values() for each in sources_of(model)}


@torch.no_grad()
@limit_threads()
def inspect(study: Study, console: Console, trust_code: bool = False) -> None:
    """It uses a backbone only if a model of the study does, so it downloads nothing."""
    layout = study.layout
    with waiting("Auditing the winners", console):
        found = finished.read(study.design, layout)
        classes = list(prepared.header(layout.arrays, study.design.dataset).info.names)
        claim(layout.inspection, lambda file: begins(file, b'{"version":'), "`symnets inspect`")
        console.print("Auditing the winners, and looking for the symmetry and the mistakes.")
        data = prepared.read(layout.arrays, found.manifest.data_digest)
        made, sources = _winners(study, found, data, classes, trust_code)
    backbone = CONVNET if CONVNET in sources else next(iter(sources), None)
    with waiting("Looking for the symmetry", console), pinned(sources.values()):
        made.symmetries = advising.symmetries_of(
            data.train, data.clusters, classes, backbone, _FOR_SYMMETRY
        )
    with waiting("Looking for mistakes", console), caching(Store(study.store).features):
        made.evaluation = _evaluation(study, data, classes, found.best, trust_code)
        with pinned(sources.values()):
            made.suggested = _suggested(study, data, list(sources))
    write_atomically(layout.inspection, made.model_dump_json())
