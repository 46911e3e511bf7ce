"""A device's fused kernels as a differentiable torch function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from symnets.alignment import reference
from symnets.alignment.problem import Alignment, ControlPoints, Filters, Responses, Rows
from symnets.poses import homogeneous
from symnets.sampling.eager import gradients
from symnets.sampling.warp import Images


@dataclass(frozen=True)
class Kernels[Source]:
    """`prepare` gives the images in the form that the other two read, once for both.

    `forward` fills the poses and responses that it is handed. `weight_gradient` takes the poses
    and the responses' gradient.
    """

    prepare: Callable[[Images], Source]
    forward: Callable[[Source, Filters, Alignment, Rows, Responses], None]
    weight_gradient: Callable[[Source, Filters, Rows, Responses], Filters]

    def run(
        self, images: Images, weights: Filters, problem: Alignment
    ) -> tuple[Source, Rows, Responses]:
        """The forward pass, outside autograd."""
        _check(weights, problem)
        shape = images.shape[0], weights.shape[0], problem.prior.shape[0]
        poses, responses = images.new_empty(*shape, 2, 3), images.new_empty(shape)
        source = self.prepare(images)
        self.forward(source, weights, problem, poses, responses)
        return source, poses, responses

    def align(
        self, images: Images, weights: Filters, problem: Alignment
    ) -> tuple[ControlPoints, Responses]:
        """`reference.align`, for float32."""
        poses, responses = _Align.apply(images, weights, problem, self)
        return homogeneous(poses), responses


def _check(weights: Filters, problem: Alignment) -> None:
    """The kernels index by these shapes, and check no bounds of their own."""
    square = (*weights.shape[:2], weights.shape[2], weights.shape[2])
    for key, tensor, shape in (
        ("weights", weights, square),
        ("templates", problem.templates, square),
        ("prior", problem.prior, (problem.prior.shape[0], 3, 3)),
        ("damping", problem.damping, (6, 6)),
        ("stiffness", problem.stiffness, (6, 6)),
    ):
        if tensor.shape != shape:
            raise ValueError(f"{key}: shape {tuple(tensor.shape)} must be {shape}")


class _Align(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, images: Images, weights: Filters, problem: Alignment, kernels: Kernels[Any]
    ) -> tuple[Rows, Responses]:
        context.source, poses, responses = kernels.run(images, weights, problem)
        context.kernels = kernels
        context.save_for_backward(images, weights, poses)
        context.mark_non_differentiable(poses)
        context.set_materialize_grads(False)  # or each pass fills a tensor of zeros for the poses
        return poses, responses

    @staticmethod
    def backward(
        context: Any, _: None, upstream: Responses | None
    ) -> tuple[Tensor | None, Tensor | None, None, None]:
        if upstream is None:
            return None, None, None, None
        images, weights, poses = context.saved_tensors
        to_images = None
        if (again := torch.is_grad_enabled()) or context.needs_input_grad[0]:  # never in training
            respond = partial(reference.respond, poses=homogeneous(poses))
            given = images, weights if again else weights.detach()
            to_images, to_weights = gradients(respond, given, upstream)
        if not again:
            to_weights = context.kernels.weight_gradient(context.source, weights, poses, upstream)
        return to_images, to_weights, None, None
