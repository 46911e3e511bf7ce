"""The kernels run on a GPU if there is one, and else in Triton's interpreter (see conftest.py)."""

import copy
import math
import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import symnets
from benchmarks.gpu import Replay
from symnets.alignment import Alignment, align, reference, self_check
from symnets.poses import motion
from symnets.sampling.constants import resident

gpu = pytest.importorskip("symnets.alignment.gpu", exc_type=ModuleNotFoundError)

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
on_a_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a CUDA device")

# cuBLAS reads this once, and deterministic algorithms refuse to run without it.
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def make(shape=(1, 1, 6, 7), filters=1, size=3, points=2, iterations=1, spread=1.0):
    """Smooth images, weights, and a problem whose templates are not the weights."""
    batch, channels, height, width = shape
    images = functional.avg_pool2d(torch.rand(batch, channels, height + 2, width + 2), 3, stride=1)
    weights, templates = torch.randn(2, filters, channels, size, size)
    prior = motion(
        torch.rand(points) * 2 * math.pi, shift=(torch.randn(points, 2) * spread).unbind(1)
    )
    mixing = torch.randn(2, 6, 6)
    damping, stiffness = size**2 * (mixing @ mixing.mT / 6 + torch.eye(6))
    images, weights = images.to(DEVICE), (weights / size).to(DEVICE).requires_grad_()
    return images, weights, Alignment(templates, prior, iterations, damping, stiffness).to(images)


def results(backend, images, weights, problem, upstream=None):
    poses, responses = backend(images, weights, problem)
    upstream = torch.ones_like(responses) if upstream is None else upstream.to(responses)
    return poses, responses, *torch.autograd.grad(responses, weights, upstream)


def assert_matches_reference(images, weights, problem):
    upstream = torch.randn(len(images), len(weights), len(problem.prior))
    found = results(gpu.KERNELS.align, images, weights, problem, upstream)
    images, weights = images.double(), weights.double()
    expected = results(reference.align, images, weights, problem.to(images), upstream)
    assert_close(found, expected, atol=5e-4, rtol=1e-4, check_dtype=False)


# The images' shape, filters, filter size, control points, iterations, and the prior's spread.
@pytest.mark.parametrize(
    "case",
    [
        ((1, 1, 1, 1), 1, 2, 1, 1, 0.3),
        ((2, 2, 5, 8), 2, 3, 2, 2, 1),
        ((1, 1, 12, 7), 3, 8, 1, 1, 3),  # one whole strip, and a warp with a team to spare
        ((1, 1, 20, 23), 1, 15, 2, 1, 1),  # the third strip is short
        ((2, 1, 4, 4), 1, 2, 33, 0, 3),  # more poses than the backward pass takes at once
        *(
            pytest.param(case, marks=on_a_gpu)
            for case in [
                ((10, 1, 28, 28), 50, 20, 10, 4, 1),
                ((3, 3, 96, 130), 5, 64, 3, 2, 10),
                ((1, 1, 140, 120), 2, 101, 2, 1, 10),
                ((300, 2, 9, 5), 7, 5, 19, 8, 100),
                *(((3, 2, 19, 30), 3, size, 5, 3, 3) for size in range(2, 34)),
            ]
        ),
    ],
    ids=str,
)
def test_kernel_matches_reference(case):
    assert_matches_reference(*make(*case))


def test_any_memory_layout():
    images, weights, problem = make((1, 2, 5, 6))
    fields = ("templates", "prior", "damping", "stiffness")
    problem = replace(problem, **{key: getattr(problem, key).mT.contiguous().mT for key in fields})
    assert_matches_reference(images.mT, weights.mT, problem)
    sliced = functional.pad(problem.prior, (0, 0, 0, 1)).contiguous()[:, :3]
    assert_matches_reference(images, weights, replace(problem, prior=sliced))


def test_an_empty_batch_has_no_gradient():
    poses, responses, gradient = results(gpu.KERNELS.align, *make((0, 1, 6, 7)))
    assert (poses.shape, responses.shape) == ((0, 1, 2, 3, 3), (0, 1, 2))
    assert not gradient.any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, in the interpreter
def test_no_pose_reads_outside_the_image():
    """The image lies between NaNs, so a stray read shows. The last poses straddle its corners."""
    images, weights, problem = make()
    fenced = functional.pad(images.flatten(), (100, 100), value=math.nan)[100:-100].view_as(images)
    wild = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1e30, 2.0**31])
    corners = torch.cartesian_prod(torch.tensor([-3.7, 3.7]), torch.tensor([-3.2, 3.2]))
    prior = torch.cat(
        [wild[:, None, None].expand(-1, 3, 3), motion(torch.zeros(4), shift=corners.unbind(1))]
    )
    problem = replace(problem, prior=prior.to(DEVICE))
    _, responses, gradient = results(gpu.KERNELS.align, fenced, weights, problem)
    assert responses.isfinite().all()
    assert responses[..., -4:].all()
    assert gradient.isfinite().all()


def test_shapes_that_would_read_astray_are_refused():
    images, weights, problem = make(filters=2)
    with pytest.raises(ValueError, match=r"templates: shape \(1, 1, 3, 3\) must be \(2, 1, 3, 3\)"):
        gpu.KERNELS.align(images, weights, replace(problem, templates=problem.templates[:1]))


@pytest.mark.parametrize(
    "case", [((3, 1, 6, 7), 3, 2, 1), pytest.param(((64, 1, 28, 28), 21, 20, 9, 4), marks=on_a_gpu)]
)
def test_reruns_and_batching_change_no_bit(case):
    images, weights, problem = make(*case)
    first, second = (results(gpu.KERNELS.align, images, weights, problem) for _ in range(2))
    assert_close(first, second, atol=0, rtol=0)
    alone = gpu.KERNELS.align(images[1:2], weights, problem)
    assert_close(alone, (first[0][1:2], first[1][1:2]), atol=0, rtol=0)


def test_the_self_check_works_in_any_mode_and_draws_no_random_number():
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(DEVICE.type):
        self_check.verify(gpu.KERNELS, DEVICE)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("wrong", "by"), [("poses", 0.01), ("responses", math.nan), ("gradients", 0.01)]
)
def test_first_use_refuses_a_wrong_kernel(monkeypatch, wrong, by):
    def forward(images, weights, problem, poses, responses):
        found = reference.align(images, weights, problem)
        poses.copy_(found[0][..., :2, :] + (by if wrong == "poses" else 0))
        responses.copy_(found[1] + (by if wrong == "responses" else 0))

    def weight_gradient(images, weights, poses, upstream):
        return torch.zeros_like(weights)

    broken = type(gpu.KERNELS)(torch.clone, forward, weight_gradient)
    monkeypatch.setattr(gpu, "KERNELS", broken)
    gpu._verify.cache_clear()
    for _ in range(2):  # a caught error must not leave the kernel trusted
        with pytest.raises(RuntimeError, match=f'its {wrong} are .* backend="reference"'):
            gpu.align(*make())


def test_the_kernels_compile_for_ampere_and_hopper_without_atomics():
    script = """
import triton
from triton.backends.compiler import GPUTarget
from symnets.alignment import gpu
for kernel, options in (
    (gpu.align_kernel, gpu.ALIGN_OPTIONS),
    (gpu.weight_gradient_kernel, gpu.WEIGHT_GRADIENT_OPTIONS),
    (gpu.tabulate_kernel, {}),
):
    names = kernel.arg_names
    types = {name: "*fp32" if i < names.index("batch") else "i32" for i, name in enumerate(names)}
    for architecture in 80, 90:
        source = triton.compiler.ASTSource(kernel, types)
        target = GPUTarget("cuda", architecture, 32)
        code = triton.compile(source, target, options).asm
        print(f"sm_{architecture}" in code["ptx"] and bool(code["cubin"]), "atomic" in code["ttir"])
"""
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    output = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    assert output == "True False\n" * 6


def test_a_constant_is_copied_once_and_can_be_trained_through():
    constant, elsewhere = torch.ones(2, dtype=torch.float64), torch.device("meta")
    with torch.inference_mode():
        first = resident(constant, elsewhere, torch.float32)
    assert (first.device, first.dtype, first.is_inference()) == (elsewhere, torch.float32, False)
    assert resident(constant, elsewhere, torch.float32) is first
    assert resident(constant, elsewhere).dtype == torch.float64


@on_a_gpu
def test_the_kernel_is_the_default_for_float32():
    images, weights, problem = make()
    assert "_Align" in align(images, weights, problem)[1].grad_fn.name()
    assert "_Align" not in align(images, weights, problem, "reference")[1].grad_fn.name()
    images, weights = images.double(), weights.double()
    assert "_Align" not in align(images, weights, problem.to(images))[1].grad_fn.name()


@on_a_gpu
def test_new_shapes_compile_nothing(monkeypatch):
    import triton

    results(gpu.align, *make())
    compiled = []
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_cache_hook", lambda **call: compiled.append(call)
    )
    results(gpu.align, *make((16, 16, 16, 32), 16, 16, 1, 16))
    images, weights, problem = make((2, 3, 5, 7), 7, 5, 16, 0)
    results(gpu.align, images[1:], weights, problem)  # not aligned to 16 bytes
    assert not compiled


MODELS = {
    "aligned, max": ("affine-symnet", {}),
    "aligned, sum": ("affine-symnet", {"pooling": "sum"}),
    "aligned, 4 readouts": ("affine-symnet", {"readouts": 4, "rotation_width": 1.0}),
    "fixed, max": ("affine-symnet", {"iterations": 0}),
    "fixed, sum": ("affine-symnet", {"iterations": 0, "pooling": "sum"}),
    "two-layer symnet": ("affine-symnet", {"layers": 2}),
    "convnet": ("convnet", {}),
    "two-layer convnet": ("convnet", {"layers": 2}),
}


@pytest.fixture(params=MODELS)
def model(request):
    name, options = MODELS[request.param]
    model = symnets.build(name, (2, 28, 30), 10, filters=6, hidden=20, **options)
    torch.nn.init.normal_(model.head.output.weight)  # at zero, no gradient would reach the layers
    return model


@pytest.fixture(params=[False, True], ids=["default", "deterministic"])
def deterministic(request):
    torch.use_deterministic_algorithms(request.param)
    yield request.param
    torch.use_deterministic_algorithms(False)


def batch(device):
    return make((12, 2, 28, 30))[0].to(device), torch.arange(12, device=device) % 10


def trainer(model, images, labels):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5, fused=True)

    def step():
        optimizer.zero_grad()
        functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return step


@on_a_gpu
def test_models_match_the_cpu(model):
    images, labels = batch("cpu")
    outcomes = []
    for device in ("cpu", "cuda"):
        logits = model.to(device)(images.to(device))
        loss = functional.cross_entropy(logits, labels.to(device))
        outcomes.append([t.cpu() for t in (logits, *torch.autograd.grad(loss, model.parameters()))])
    for expected, found in zip(*outcomes, strict=True):
        assert (found - expected).norm() < 1e-3 * expected.norm()


@pytest.fixture(autouse=True)
def _convolutions_in_float32(monkeypatch):
    """cuDNN's default, TF32, keeps 10 bits, which is enough to change a pool's winner."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@on_a_gpu
def test_training_repeats_and_replays_as_a_graph(model, deterministic):
    """A capture fails if the step waits for the device or copies from the host."""
    images, labels = batch("cuda")
    first, second, replayed = (copy.deepcopy(model).cuda() for _ in range(3))
    for eager in (first, second):
        step = trainer(eager, images, labels)
        for _ in range(Replay.WARM_UPS + 2):
            step()
    replay = Replay(trainer(replayed, images, labels))
    replay()
    replay()
    tolerance = 0 if deterministic else 1e-4
    for other in (second, replayed):
        assert_close(other.state_dict(), first.state_dict(), atol=tolerance, rtol=0)
    assert not torch.equal(first.layer.weight.cpu(), model.layer.weight)


@on_a_gpu
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, nullcontext])
@pytest.mark.parametrize("autocast", [False, True])
def test_first_use_in_any_mode_leaves_a_model_that_trains(mode, autocast):
    model = symnets.build("affine-symnet", (2, 28, 30), 10, filters=6).cuda()
    torch.nn.init.normal_(model.head.output.weight, std=0.05)
    images, _ = batch("cuda")
    gpu._verify.cache_clear()
    state = torch.cuda.get_rng_state()
    with mode(), torch.autocast("cuda", enabled=autocast):
        first = model(images)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    logits = model(images)
    assert_close(first.float(), logits, atol=0.02 if autocast else 1e-6, rtol=0)
    logits.sum().backward()
    assert model.layer.weight.grad.any()
