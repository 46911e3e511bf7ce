"""Symmetry groups, as matrices (Gens & Domingos, section 2)."""

from symnets.groups.group import Group
from symnets.groups.names import parse
from symnets.groups.permutation import permutations
from symnets.groups.plane import affine, cyclic, dihedral, rigid_motions, similarities, translations
from symnets.groups.space import rigid_motions_3d

__all__ = [
    "Group",
    "affine",
    "cyclic",
    "dihedral",
    "parse",
    "permutations",
    "rigid_motions",
    "rigid_motions_3d",
    "similarities",
    "translations",
]
