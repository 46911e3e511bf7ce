"""Infer groups from a source's other columns, such as `slide` or `lesion_id`."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from symnets.pipeline.data.own import names, splitting
from symnets.pipeline.data.own.listing import some
from symnets.pipeline.data.own.missing_labels import is_missing
from symnets.pipeline.data.own.split_column import Columns
from symnets.pipeline.data.own.splitting import Numbers

NO_GROUPS = "none"  # as the value of `group`
_MIN_IDENTIFIER_COUNT = 5  # fewer are more likely cameras or sites than specimens


def _is_nested(inner: Numbers, outer: Numbers) -> bool:
    """Return whether items with the same `inner` number always have the same `outer` one."""
    return bool((outer == outer[splitting.firsts(inner)]).all())


def _is_splittable(clusters: Numbers, classes: Numbers) -> bool:
    """Return whether most images are in classes that have two clusters or more."""
    cluster_counts = np.bincount(np.unique(np.stack([classes, clusters]), axis=1)[0])
    return bool((cluster_counts[classes] > 1).mean() > 0.5)


def infer_groups(
    columns: Columns,
    labels: Sequence[str],
    groups: list[str],
    splits: Sequence[str],
    notes: list[str],
) -> list[str]:
    """Return `groups` or, if there are none, those of the columns that name a sampled unit.

    Every other column whose values repeat is named in `notes`.
    """
    if not (rows := [row for row, label in enumerate(labels) if label]):
        return groups
    singletons = np.arange(len(labels))
    classes = splitting.number([labels[row] for row in rows])
    parts = splitting.number([splits[row] if splits else "" for row in rows])
    clusters, used, unused = (
        splitting.clusters(singletons, groups),
        list[tuple[str, list[str]]](),
        list[str](),
    )
    # The finest come first, so that a coarser column is added only if it leaves enough groups.
    for title, cells in sorted(columns, key=lambda column: -len(set(column[1]))):
        values = ["" if is_missing(cell) else cell for cell in cells]
        counts = Counter(filter(None, values))
        if len(counts) < 2 or max(counts.values()) < 2 or names.is_split_column(title, counts):
            continue
        own = splitting.number(splitting.clusters(singletons, values)[rows].tolist())
        joined = splitting.clusters(clusters, values)
        is_unit = names.is_unit(title)
        if not is_unit and _is_nested(own, classes) and _is_nested(classes, own):
            continue  # the label again
        is_identifier = names.is_identifier(title) and len(counts) >= _MIN_IDENTIFIER_COUNT
        is_candidate = not groups and (is_unit or (is_identifier and _is_nested(own, parts)))
        if is_candidate and _is_splittable(joined[rows], classes):
            clusters = joined
            used.append((title, values))
        elif not np.array_equal(joined, clusters):
            unused.append(title)
    if unused:
        notes.append(
            f"Not used, though its values repeat: the column {some(unused, 10)}. If images that "
            "share a value belong together, name the column with `group`, or the error will be "
            "too low."
        )
    if not used:
        return groups
    notes.append(
        f"Images with the same {' or '.join(title for title, _ in used)} stay in one split. To "
        f"ignore that, set `group` to {NO_GROUPS}."
    )
    descriptions: dict[int, str] = {}
    for title, values in used:
        for cluster, value in zip(clusters.tolist(), values, strict=True):
            if value:
                descriptions.setdefault(cluster, f"{title} {value}")
    return [descriptions.get(cluster, "") for cluster in clusters.tolist()]
