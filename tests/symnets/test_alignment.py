import hashlib
import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from symnets.alignment import Alignment, align, cpu, fused, reference, simd
from symnets.poses import homogeneous, motion
from symnets.sampling.warp import patches

both = pytest.mark.parametrize("backend", [reference, fused], ids=["reference", "fused"])


def smooth(*shape):
    *batch, height, width = shape
    return functional.avg_pool2d(torch.rand(*batch, height + 2, width + 2), 3, stride=1)


def make(channels=1, filters=3, size=6, points=5, iterations=3, spread=2.0):
    weights = torch.randn(filters, channels, size, size)
    prior = motion(
        torch.rand(points) * 2 * math.pi, shift=(torch.randn(points, 2) * spread).unbind(1)
    )
    mixing = torch.randn(2, 6, 6)
    damping, stiffness = size**2 * (mixing @ mixing.mT / 6 + torch.eye(6))
    return weights.requires_grad_(), Alignment(
        weights.detach(), prior, iterations, damping, stiffness
    )


@given(
    seed=st.integers(0, 1000),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(2, 19), st.integers(2, 19)),
    filters=st.integers(1, 7),
    size=st.integers(2, 9),
    points=st.integers(1, 19),
    iterations=st.integers(0, 4),
    spread=st.sampled_from([1.0, 10.0, 100.0]),
)
def test_fused_matches_reference(seed, shape, filters, size, points, iterations, spread):
    torch.manual_seed(seed)
    images = smooth(*shape).requires_grad_()
    weights, problem = make(shape[1], filters, size, points, iterations, spread)
    upstream = torch.randn(shape[0], filters, points).relu()  # with zeros, as after max pooling
    results = []
    for backend in (fused, reference):
        poses, responses = backend.align(images, weights, problem)
        results.append(
            (poses, responses, *torch.autograd.grad(responses, (weights, images), upstream))
        )
    assert_close(*results, atol=5e-4, rtol=1e-4)


@both
def test_blank_images_leave_the_prior(backend):
    weights, problem = make()
    poses, responses = backend.align(torch.zeros(2, 1, 9, 9), weights, problem)
    assert_close(poses, problem.prior.expand_as(poses))
    assert not responses.any()


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30])
def test_fused_stays_inside_its_table_at_any_pose(value):
    weights, problem = make()
    problem = replace(problem, prior=torch.full_like(problem.prior, value))
    _, responses = fused.align(smooth(2, 1, 9, 9), weights, problem)
    responses.sum().backward()
    assert responses.isfinite().all()
    assert weights.grad.isfinite().all()


@both
def test_a_known_warp_is_recovered(backend):
    image = functional.interpolate(torch.rand(1, 1, 7, 7), size=36, mode="bicubic")
    truth = torch.tensor([[1.06, -0.15, 1.3], [0.1, 0.93, -0.9], [0, 0, 1]])
    template = patches(image, truth[None, None], 16)[0]
    problem = Alignment(template, torch.eye(3)[None], 15, 1e-3 * torch.eye(6), torch.zeros(6, 6))
    poses, _ = backend.align(image, template, problem)
    assert_close(poses[0, 0, 0], truth, atol=1e-3, rtol=0)

    held, _ = backend.align(image, template, replace(problem, stiffness=1e7 * torch.eye(6)))
    assert_close(held[0, 0, 0], torch.eye(3), atol=1e-3, rtol=0)


def test_reference_gradients_at_fixed_poses():
    images = smooth(2, 2, 5, 6).double().requires_grad_()
    weights = torch.randn(2, 2, 3, 3, dtype=torch.float64, requires_grad=True)
    poses = homogeneous(torch.eye(2, 3, dtype=torch.float64) + 0.4 * torch.randn(2, 2, 3, 2, 3))
    assert torch.autograd.gradcheck(lambda x, w: reference.respond(x, w, poses), (images, weights))


@pytest.mark.filterwarnings("ignore:Input .* requires gradient and is not a double")
def test_fused_gradients_at_fixed_poses():
    """The templates fix the poses. Responses are linear in the weights, so any step is exact."""
    images = smooth(2, 2, 7, 8)
    weights, problem = make(channels=2, size=3)
    problem = replace(problem, templates=problem.templates.clone())
    assert torch.autograd.gradcheck(
        lambda w: fused.align(images, w, problem)[1], weights, eps=0.5, atol=1e-5
    )


def test_threads_and_batching_change_no_bit():
    images = smooth(16, 1, 28, 28)
    weights, problem = make(filters=21, size=20, points=9)
    results = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        poses, responses = fused.align(images, weights, problem)
        results.append((poses, responses, *torch.autograd.grad(responses.sum(), weights)))
    assert_close(*results, atol=0, rtol=0)
    assert torch.equal(fused.align(images[5:6], weights, problem)[1], responses[5:6])


def test_fused_is_the_default_for_float32():
    weights, problem = make()
    images = smooth(1, 1, 9, 9)
    assert "_Align" in align(images, weights, problem)[1].grad_fn.name()
    assert "_Align" not in align(images, weights, problem, "reference")[1].grad_fn.name()
    with pytest.raises(ValueError, match="3 channels, but filters have 1"):
        align(smooth(1, 3, 9, 9), weights, problem)


def test_a_new_process_compiles_nothing():
    weights, problem = make()
    fused.align(smooth(2, 1, 9, 9), weights, problem)[1].sum().backward()
    script = """
import torch, symnets
from symnets.alignment import cpu
symnets.build("affine-symnet", (1, 28, 28), 10)(torch.rand(2, 1, 28, 28)).sum().backward()
for kernel in cpu.tabulate, cpu.align, cpu.weight_gradient:
    print(len(kernel.stats.cache_hits), len(kernel.stats.cache_misses))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 0\n" * 3


def test_an_edit_to_simd_makes_the_cached_kernels_stale():
    digest = hashlib.sha256(Path(simd.__file__).read_text().encode()).hexdigest()[:8]
    assert f"simd.py: {digest}" in Path(cpu.__file__).read_text(), f"write {digest} in cpu.py"
