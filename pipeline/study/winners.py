"""Load a search's winners without running the code that was saved with them.

Results travel, by git or DVC, so their copy of a user's model is not trusted. The study's own is.
"""

from torch import nn

from symnets.checks import naming
from symnets.models import MODELS
from symnets.models.record import Record, record_of
from symnets.pipeline import results
from symnets.pipeline.code.fingerprint import file_digest
from symnets.pipeline.code.own import Entry
from symnets.pipeline.errors import UserError
from symnets.pipeline.study.definition import Study
from symnets.saved.description import CODE, Description
from symnets.saved.loading import load, restore

_ADVICE = "run the search again, or pass --trust-code to run the saved code"


def load_winner(
    study: Study, name: str, size: int, trust: bool = False, fold: int | None = None
) -> tuple[nn.Module, Record]:
    folder, records = results.model_folder(study.layout.results, name, size, fold), []

    def rebuild(saved: Description) -> nn.Module:
        own = study.design.models[name]
        options = {key: value for key, value in saved.hyperparameters.items() if key in own.grid}
        if strange := [key for key, value in options.items() if not own.allows(key, value)]:
            raise ValueError(f"its {strange[0]} is not in the study's grid; {_ADVICE}")
        try:
            entry = Entry.find(study.design.model_of(name), study.layout.root)
        except ValueError as error:
            raise ValueError(f"{error}; {_ADVICE}") from None
        model, record, code = entry.build(saved.image_shape, saved.n_classes, **options)
        for file, digest in code.files:
            if (copy := folder / CODE / file).is_file() and file_digest(copy) != digest:
                raise ValueError(f"{copy} differs from the study's own; {_ADVICE}")
        records.append(record)
        return model

    with naming(kind=UserError):
        saved_code = trust or study.design.model_of(name) in MODELS
        model = load(folder, trust_code=trust) if saved_code else restore(folder, rebuild)
    return model, records[0] if records else record_of(type(model), model)
