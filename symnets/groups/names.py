"""The groups of images by name, such as `C8+affine`."""

import re
from typing import NamedTuple

from symnets.groups.group import Group
from symnets.groups.plane import cyclic, dihedral

MAX_ORDER = 360


class Named(NamedTuple):
    """`order` rotations, with or without `reflections`. `aligns` is `scale`, `affine` or empty."""

    order: int
    reflections: bool
    aligns: str

    @property
    def finite(self) -> Group:
        """Its rotations and reflections."""
        return (dihedral if self.reflections else cyclic)(self.order)

    @property
    def augmentation(self) -> dict[str, float | bool]:
        """The training keys that move images within it. With no rotations to speak of, a few
        degrees remain."""
        return {"rotation": 180.0 if self.order > 2 else 10.0, "reflection": self.reflections}


def parse(name: str) -> Named:
    spelling = name.replace(" ", "").lower().replace("translations", "c1")
    match = re.fullmatch(r"([cd])([1-9]\d{0,2})(?:\+(scale|affine))?", spelling)
    if not match or int(match[2]) > MAX_ORDER:
        raise ValueError(
            f"unknown group {name!r}; allowed: translations, C1 to C{MAX_ORDER} (rotations) and D1 "
            f"to D{MAX_ORDER} (with reflections). To align images too, add +scale or +affine"
        )
    return Named(int(match[2]), match[1] == "d", match[3] or "")
