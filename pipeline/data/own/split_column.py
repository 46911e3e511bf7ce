"""Find the column, of a CSV file or an `.npz`, that says which split each item is in."""

from collections.abc import Callable, Sequence

from symnets.pipeline.data.own import names

Columns = list[tuple[str, Sequence[str]]]  # each one's title and cells

_USUAL = {"split", "splits", "set", "subset", "partition", "fold", "phase", "usage", "dataset"}
_YES = dict.fromkeys(("1", "1.0", "true", "yes"), True)
_ANSWERS = _YES | dict.fromkeys(("0", "0.0", "false", "no"), False)


def _flag(title: str, cells: Sequence[str], needed: list[int]) -> tuple[str, list[bool]] | None:
    """The split that a column such as `is_test` asks about, and its answers. A row that needs none,
    and gives none, trains."""
    split = names.split_of("".join(names.words(title)).removeprefix("is"))
    answers = [_ANSWERS.get(cell.casefold()) for cell in cells] if split else []
    if not split or not {True, False} <= set(answers) or any(answers[k] is None for k in needed):
        return None
    return split, [split == "train" if each is None else each for each in answers]


def _of_flags(columns: Columns, needed: list[int]) -> list[str]:
    flags = dict(filter(None, (_flag(*column, needed) for column in columns)))
    rest = next((split for split in ("train", "test", "validation") if split not in flags), "train")
    return [
        max(
            (split for split, yes in zip(flags, row, strict=True) if yes),
            key="train".__ne__,
            default=rest,
        )
        for row in zip(*flags.values(), strict=True)
    ]


def split_column(columns: Columns, where: Callable[[int], str], labels: Sequence[str]) -> list[str]:
    """Each item's split, or nothing. Only a labelled item needs one. `where` names a row in an
    error. Whatever a column is called, it counts if it holds only the names of splits."""
    needed, found = [row for row, label in enumerate(labels) if label], dict[str, list[str]]()
    for title, cells in columns:
        words, splits = names.words(title), {cell: names.split_of(cell) for cell in set(cells)}
        usual = bool(_USUAL & {*words, "".join(words)})
        own = {splits[cells[row]] for row in needed}
        named = {each for each in splits.values() if each}
        if named and all(own) and (usual or (len(named) > 1 and (own or all(splits.values())))):
            found[title] = [splits[cell] or "train" for cell in cells]
        elif own and (words == ["split"] or (usual and any(own))):
            row = next(row for row in needed if not splits[cells[row]])
            raise ValueError(f"{where(row)}: {title} {cells[row]!r} must be train, val or test")
    chosen = [each for title, each in found.items() if names.words(title) == ["split"]]
    first, *others = chosen or list(found.values()) or [_of_flags(columns, needed)]
    if any(other[row] != first[row] for other in others for row in needed):
        raise ValueError(f"{' and '.join(found)} could each be the split; call only one `split`")
    return first
