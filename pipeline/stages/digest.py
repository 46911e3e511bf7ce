"""The `digest` stage: what each later stage's result hangs on, as small files for DVC to watch.

An installed package has no source folder to depend on, and a user's model and images lie wherever
`params.yaml` says. Comments, docstrings and other models' code change nothing here.
"""

import hashlib
import re
import secrets
from contextlib import suppress
from dataclasses import replace

from symnets.models import MODELS
from symnets.own.home import SOURCE
from symnets.pipeline.catalogue import DATASETS, DatasetInfo
from symnets.pipeline.code.fingerprint import code_digest
from symnets.pipeline.code.record import built_in
from symnets.pipeline.data import freshness
from symnets.pipeline.errors import UserError
from symnets.pipeline.files.atomic import digest_of_value, write_atomically
from symnets.pipeline.files.outputs import claim
from symnets.pipeline.study.definition import Study

_READERS = (
    "symnets.pipeline.data.coil",
    "symnets.pipeline.data.digits",
    "symnets.pipeline.data.eth80",
    "symnets.pipeline.data.norb",
)
_DIGESTS = re.compile(rb"([0-9a-f]{64}\s+)*")


def _dataset(study: Study) -> DatasetInfo:
    """Before a user's images are prepared, a likely shape must do."""
    from symnets.pipeline.data import prepared

    dataset = study.design.dataset
    with suppress(UserError):
        return prepared.header(study.layout.arrays, dataset).info
    side = dataset.size or 64
    return DATASETS.get(dataset.name or "") or replace(
        DATASETS["digits"], image_shape=(3, side, side)
    )


def _models(study: Study) -> list[str]:
    """A user's model is built, which is the only way to learn what it reads. So is one on a
    backbone that the study names, since that may be a folder."""
    digests, root = [], study.layout.root
    for name in sorted(study.design.models):
        model, where = study.design.model_of(name), f"{study.where}.models.{name}"
        if model in MODELS and "backbone" not in study.design.models[name].grid:
            digests += [built_in(builder).digest for builder in MODELS[model].values()]
            continue
        from symnets.pipeline.study.grid import expand

        try:
            own, search = study.design.models[name], study.design.search_of(name)
            grid, _ = expand(model, own, _dataset(study), root, where, search=search)
            digests += sorted({configuration.code.digest for configuration in grid})
            digests += sorted({digest_of_value(b.identity) for c in grid for b in c.code.backbones})
        except UserError:  # the shape may be at fault. If not, `search` runs and says what is
            digests.append(secrets.token_hex(32))
    return digests


def write_digests(study: Study) -> None:
    dataset, layout = study.design.dataset, study.layout
    own = [freshness.source_stamp(dataset, layout)] if dataset.path else []
    pages = (
        file for file in (SOURCE / "symnets/pipeline/report/templates").iterdir() if file.is_file()
    )
    templates = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(pages))).hexdigest()
    stages = {
        "download": [code_digest("symnets.pipeline.catalogue")],
        "prepare": [code_digest("symnets.pipeline.data.making", *_READERS), *own],
        "search": [code_digest("symnets.pipeline.stages.search"), *_models(study)],
        "inspect": [code_digest("symnets.pipeline.stages.inspect", "symnets.models.pictures")],
        "report": [code_digest("symnets.pipeline.report.writing"), templates],
    }
    for stage, digests in stages.items():
        claim(
            layout.digests / stage,
            lambda file: bool(_DIGESTS.fullmatch(file.read_bytes())),
            "`symnets digest`",
        )
        write_atomically(layout.digests / stage, "\n".join([*digests, ""]))
