"""What people call splits, groups and batches, in folders, columns and arrays."""

import re
from collections.abc import Iterable
from functools import lru_cache

_SPLITS = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating", "dev"), "validation"),
    **dict.fromkeys(("eval", "evaluation", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "heldout"), "test"),
}
_FILLER = r"(?:data|sets?|splits?|images?|imgs?|files|folder|dir|samples|part|public|private|\d)*"
_SPLIT = re.compile(f"{_FILLER}({'|'.join(_SPLITS)}){_FILLER}")

_PEOPLE = "patient|subject|specimen|participant|donor|individual"
_NUMBERED = "(?:ids?|number|num|no|nr|code|name|identifier)?"
_GROUP = re.compile(f"(?:group|{_PEOPLE})s?{_NUMBERED}")
_UNITS = (  # of which a data set often has several images
    "slide|wsi|case|lesion|biopsy|tumou?r|nodule|scan|series|study|exam|examination|visit|encounter|"
    "person|animal|mouse|rat|embryo|plant|well|video|clip|sequence|scene|sample|wafer|tile|object"
)
_UNIT = re.compile(f"(?:{_UNITS})s?(?:{_NUMBERED}|uid|instanceuid)")
_IDENTIFIERS = {
    "id",
    "ids",
    "uid",
    "uuid",
    "guid",
    "identifier",
    "serial",
    "barcode",
    "mrn",
    "accession",
}
_SITES = ("site", "centre", "center", "hospital", "clinic", "scanner", "batch")  # by any name
_PLACES = (  # with a number or a letter
    "lab|camera|cam|device|source|location|station|"
    "plate|well|run|session|day|week|month|year|visit|part|fold|set|folder|shard|chunk|"
    "experiment|exp|replicate|rep|study|cohort|slide|case|sample|video|scene"
)
_PLACE = re.compile(rf"(?:{_PLACES})(?:\d+[a-z]?|[a-z])|(?:19|20)\d\d(?:\d\d){{0,2}}")
_PERSON = re.compile(rf"(?:{_PEOPLE}|sub|subj|slide|case|lesion){_NUMBERED}(?:\d+[a-z]?|[a-z])")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _bare(name: str) -> str:
    return "".join(words(name))


@lru_cache(1024)
def split_of(name: str) -> str | None:
    """The split that `Training Set`, `val2017` or `1_test` is, and nothing for `test tube`."""
    match = _SPLIT.fullmatch(_bare(name))
    return _SPLITS[match[1]] if match else None


def splits_of(names: set[str]) -> dict[str, str]:
    """The split of each of some folders that is one. Any other words will do if all of them differ
    only in the split's, as `seg_train` and `seg_test` do."""
    loose = {name: [_SPLITS[word] for word in words(name) if word in _SPLITS] for name in names}
    rests = {tuple(word for word in words(name) if word not in _SPLITS) for name in names}
    if len(names) > 1 and len(rests) == 1 and all(len(found) == 1 for found in loose.values()):
        return {name: found[0] for name, found in loose.items()}
    return {name: split for name in names if (split := split_of(name))}


def is_unlabelled(folder: str) -> bool:
    return bool(re.fullmatch(f"{_FILLER}unlabell?ed{_FILLER}", _bare(folder)))


def is_group(column: str) -> bool:
    return bool(_GROUP.fullmatch(_bare(column)))


def is_unit(column: str) -> bool:
    return bool(_UNIT.fullmatch(_bare(column)))


def is_identifier(column: str) -> bool:
    """Return whether the column is like `leaf_id`, or names a person among other words."""
    parts = set(words(column))
    is_label = bool(parts & {"class", "label", "category", "target"})
    return not is_label and (
        bool(parts & _IDENTIFIERS) or bool(re.search(f"({_PEOPLE}){_NUMBERED}$", _bare(column)))
    )


def is_split_column(column: str, values: Iterable[str]) -> bool:
    return bool(split_of(_bare(column).removeprefix("is"))) or all(map(split_of, values))


def is_person(folder: str) -> bool:
    return bool(_PERSON.fullmatch(_bare(folder)))


def is_origin(folder: str) -> bool:
    """Where or when images were taken, or of whom: `site1`, `Batch B`, `2024-03`, `patient_7`."""
    site = len(parts := words(folder)) > 1 and (parts[0] in _SITES or parts[-1] in _SITES)
    return site or is_person(folder) or bool(_PLACE.fullmatch(_bare(folder)))
