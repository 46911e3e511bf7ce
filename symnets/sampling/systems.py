"""Small linear systems. ONNX has no operator for them, so an export spells them out."""

import torch
from jaxtyping import Float
from torch import Tensor

Matrices = Float[Tensor, "*batch n n"]


def solve(matrix: Matrices, right: Float[Tensor, "*batch n m"]) -> Float[Tensor, "*batch n m"]:
    """For a positive definite `matrix`, which needs no pivoting."""
    if not torch.compiler.is_exporting():
        solution: Tensor = torch.linalg.solve_ex(matrix, right)[0]
        return solution
    size, rows = matrix.shape[-1], torch.cat([matrix, right], dim=-1)
    for k, is_pivot in enumerate(torch.eye(size, device=rows.device)[..., None] > 0):
        pivot = rows[..., k : k + 1, :] / rows[..., k : k + 1, k : k + 1]
        rows = torch.where(is_pivot, pivot, rows - rows[..., k : k + 1] * pivot)
    return rows[..., size:]


def inverse(matrix: Matrices) -> Matrices:
    if not torch.compiler.is_exporting():
        inverted: Tensor = torch.linalg.inv_ex(matrix)[0]
        return inverted
    fine = matrix.double()  # the normal equations square the condition number
    return solve(fine.mT @ fine, fine.mT).to(matrix.dtype)
