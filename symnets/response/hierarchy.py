"""`NeuralResponse`."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Literal, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from symnets import checks
from symnets.compatible import Layer, Transformations
from symnets.compatible.points import locate
from symnets.response import templates as dictionary
from symnets.response.architecture import Architecture, Extent, check_group, check_patches
from symnets.response.first_kernels import FIRST_KERNELS, FirstKernel
from symnets.response.fitted import Fitted
from symnets.response.levels import Level
from symnets.response.pooling import Named, Pooling, Weights, central
from symnets.response.schedule import Schedule, schedule
from symnets.sampling.eager import is_recorded

Inputs = Float[Tensor, "batch channels height width"] | Sequence[str]

MAX_TEMPLATES = 100_000
_VALUES_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 27}  # first kernels: on a CPU, what the cache holds
_KEPT_SCHEDULES = 256
_DEEP = 3  # layers


def _per_layer[T](key: str, given: T | Sequence[T], layers: int) -> tuple[T, ...]:
    values = tuple(given) if isinstance(given, Sequence) else (given,) * layers
    if len(values) != layers:
        raise ValueError(f"{key}: {given} must be one value, or one for each of {layers} layers")
    return values


_Route = tuple[Schedule, list[Tensor | None]]  # with each layer's weights


class NeuralResponse(Fitted):
    """N_n(f), a value for each template of the top layer (definition 1, with Ψ of section 2.2).

        N_m(f)(q) = Ψ over h in H of K̂_{m-1}(f ∘ h, q)
        K_m(f, g) = ⟨N_m(f), N_m(g)⟩,  K̂(f, g) = K(f, g) / √(K(f, f) K(g, g))

    Inputs are float images, or strings of any lengths. The top patch is always the whole input:
    `patches` may end in its size, or below it.

    The law (theorem 1): N(f ∘ r) = N(f) for every r in `invariant_to`. To that end each layer's
    translations are completed to whole orbits, and the first kernel is its maximum over the orbit
    of a template, under `kernel_invariant_to`. It is exact for groups that keep the pixel grid.
    Others get discs for patches, and are as exact as bilinear sampling.

    Each layer squeezes the values towards 1, and by the fourth patch inputs differ by less than
    float32 can hold. So a response that deep works, and answers, in float64.
    """

    alphabet: Tensor

    def __init__(
        self,
        patches: Sequence[int],
        templates: int | Sequence[int] = 64,
        pooling: Pooling = "max",
        invariant_to: Transformations | None = None,
        *,
        first_kernel: str | FirstKernel = "cosine",
        kernel_invariant_to: Transformations | Literal["same"] | None = "same",
        stride: float | Sequence[float] = 1,
        translations: Sequence[Any] | None = None,
        weights: Weights = central,
        closed: bool = False,
    ) -> None:
        super().__init__("alphabet")
        check_patches(patches)
        if isinstance(kernel_invariant_to, str) and kernel_invariant_to == "same":
            kernel_invariant_to = invariant_to
        check_group("invariant_to", invariant_to)
        check_group("kernel_invariant_to", kernel_invariant_to)
        if not callable(pooling):
            checks.one_of(Named, pooling=pooling)
        if isinstance(first_kernel, str):
            checks.one_of(Literal[*FIRST_KERNELS], first_kernel=first_kernel)
            first_kernel = FIRST_KERNELS[first_kernel]
        self.patches, self.counts, self.stride = tuple(patches), templates, stride
        self.pooling, self.weights = pooling, weights
        self._plan = Architecture((), (), translations, invariant_to, kernel_invariant_to, closed)
        # The last patch has a level only if the inputs turn out to be larger.
        self.levels = nn.ModuleList(
            Level(pooling, None if m else first_kernel) for m in range(len(patches))
        )
        self._routes: dict[tuple[Any, ...], _Route] = {}

    def _architecture(self, layers: int) -> Architecture:
        given = self._plan.translations
        if given is not None and len(given) != layers:
            raise ValueError(f"translations: give a list for each of the {layers} layers")
        strides = _per_layer("stride", self.stride, layers)
        return replace(self._plan, sizes=self.patches[:layers], strides=strides)

    @property
    def _fitted(self) -> list[Any]:
        levels = [level for level in self.levels if len(level.get_buffer("codes"))]
        if not levels:
            raise ValueError("the response has no templates yet; call `fit` with training data")
        return levels

    def depth_for(self, extents: Sequence[Extent]) -> int:
        """How many layers inputs of these shapes have. Refuses what cannot be built for them."""
        last, strings = self.patches[-1], len(extents[0]) == 1
        if not strings:
            checks.fits(extents[0][0], extents[0][1], "image", patches=last)
        layers = len(self.patches) - all(side == last for each in extents for side in each)
        if not layers:
            raise ValueError(f"patches: {last} is the whole input; give a smaller one before it")
        for count in _per_layer("templates", self.counts, layers):
            checks.at_least(1, templates=count)
            if count > MAX_TEMPLATES:
                raise ValueError(f"templates: {count:,} is more than the limit, {MAX_TEMPLATES:,}")
        self._architecture(layers).layers(min(extents))
        return layers

    def layers(self, *extent: int) -> list[Layer]:
        """The patches and translations, from the bottom up, for `symnets.compatible`.

        Give the input's height and width, or a string's length.
        """
        fitted = any(len(level.get_buffer("codes")) for level in self.levels)
        layers = len(self._fitted) if fitted else self.depth_for([extent])
        return self._architecture(layers).layers(extent)

    def _weights(self, layer: Layer) -> Tensor | None:
        if self.pooling != "weighted":
            return None
        weights = torch.as_tensor(self.weights(layer), dtype=torch.float64)
        if weights.shape != layer.translations.shape[:1] or not weights.min() >= 0 < weights.sum():
            raise ValueError("weights: each translation needs one, none negative and not all zero")
        for r in layer.symmetries(self._plan.group) if self._plan.group is not None else ():
            if not torch.allclose(
                weights[locate(layer.conjugates(r), layer.translations)], weights
            ):
                raise ValueError(f"weights: they must be constant on orbits, but {r} changes them")
        return weights / weights.sum()

    def _new_route(
        self, extent: Extent, depth: int, layers: int, dtype: torch.dtype, device: torch.device
    ) -> _Route:
        whole, like = self._architecture(layers), torch.empty(0, dtype=dtype, device=device)
        part = replace(whole, sizes=whole.sizes[:depth], closed=whole.closed and depth == layers)
        stack = part.layers(extent)
        weights = [w if (w := self._weights(each)) is None else w.to(like) for each in stack]
        return schedule(stack, self.pooling in ("max", "average"), like), weights

    def _route(self, signal: Tensor, depth: int, layers: int) -> _Route:
        """For the first `depth` of `layers` layers: less than all, for a template."""
        key = (tuple(map(int, signal.shape[2:])), depth, layers, signal.dtype, signal.device)
        if (route := self._routes.get(key)) is None:
            if len(self._routes) >= _KEPT_SCHEDULES:
                self._routes.clear()
            # It is kept, so it must be of real tensors. Inference mode, `torch.func`, a trace and
            # an export each make tensors of their own, but only in the thread that entered them.
            with ThreadPoolExecutor(1) as apart:
                route = self._routes[key] = apart.submit(self._new_route, *key).result()
        return route

    def _encode(self, signal: Tensor, levels: Sequence[Any], layers: int) -> Tensor:
        route, weighting = self._route(signal, len(levels), layers)

        def respond(some: Tensor) -> Tensor:
            maps = route.reader(some)
            for level, tables, weights in zip(levels, route.tables, weighting, strict=True):
                maps = level(maps, tables, weights)
            return maps[:, 0].to(signal.dtype)

        if is_recorded():
            return respond(signal)
        first = levels[0].codes
        size = route.positions * max(first[..., 0, 0].numel(), first[0, 0].numel())
        batch = max(1, _VALUES_AT_ONCE.get(signal.device.type, 1 << 24) // size)
        responses = signal.new_empty(len(signal), len(levels[-1].templates))
        for start in range(0, len(signal), batch):
            responses[start : start + batch] = respond(signal[start : start + batch])
        return responses

    def _check_lengths(self, strings: Sequence[str]) -> None:
        if isinstance(strings, str) or not all(isinstance(each, str) for each in strings):
            raise ValueError("input: must be a tensor of images, or a list of strings")
        for number, string in enumerate(strings):
            if len(string) < self.patches[-1]:
                raise ValueError(
                    f"input: string {number}, {string[:40]!r}, has {len(string)} characters and is "
                    f"shorter than the patch of {self.patches[-1]}"
                )

    def _one_hot(self, strings: Sequence[str]) -> Tensor:
        """Strings of one length. A character that training did not have matches nothing."""
        codes = torch.tensor([list(map(ord, each)) for each in strings]).to(self.alphabet.device)
        like = self.levels[0].get_buffer("codes")
        return (codes[:, None] == self.alphabet[:, None]).to(like.dtype)

    @staticmethod
    def _check_images(images: Tensor) -> None:
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(
                f"input: {images.dtype} of shape {tuple(images.shape)} must be floats of shape "
                "(batch, channels, height, width)"
            )

    @torch.no_grad()
    def fit(self, inputs: Inputs, generator: torch.Generator | None = None) -> Self:
        """Draw each layer's templates from `inputs`: by default, the same ones every time."""
        if not len(inputs):
            raise ValueError("input: there is nothing to draw templates from")
        source: Tensor | list[Tensor]
        if isinstance(inputs, Tensor):
            self._check_images(inputs)
            layers, source = self.depth_for([tuple(inputs.shape[2:])]), inputs
            self.alphabet = inputs.new_empty(0)
        else:
            self._check_lengths(inputs)
            layers = self.depth_for([(length,) for length in set(map(len, inputs))])
            letters = sorted(map(ord, set().union(*inputs)))
            self.alphabet = torch.tensor(letters, device=self.alphabet.device)
            source = [self._one_hot([each])[0] for each in inputs]
        generator = generator or torch.Generator().manual_seed(0)
        sizes = zip(self.patches, _per_layer("templates", self.counts, layers), strict=False)
        drawn = [dictionary.sample(source, size, count, generator) for size, count in sizes]
        if layers >= _DEEP:
            drawn = [each.double() for each in drawn]
        levels: list[Any] = list(self.levels)
        levels[-1].templates = levels[-1].codes = drawn[0].new_empty(0)
        levels[0].templates = drawn[0]
        levels[0].codes = self._architecture(layers).orbits(drawn[0]).contiguous().clone()
        levels[0].check_kernel()
        for m in range(1, layers):
            levels[m].templates = drawn[m]
            levels[m].codes = functional.normalize(self._encode(drawn[m], levels[:m], layers))
        return self

    def forward(self, inputs: Inputs) -> Float[Tensor, "batch templates"]:
        levels = self._fitted
        templates = levels[0].templates
        if isinstance(inputs, Tensor) != (templates.ndim == 4):
            kind = "images" if templates.ndim == 4 else "strings"
            raise ValueError(f"input: the response was fitted to {kind}, and takes only those")
        if isinstance(inputs, Tensor):
            self._check_images(inputs)
            checks.batch_of((templates.shape[1], *inputs.shape[2:]), inputs)
            checks.fits(inputs.shape[2], inputs.shape[3], "image", patches=self.patches[-1])
            return self._encode(inputs.to(templates.dtype), levels, len(levels))
        self._check_lengths(inputs)
        responses: Tensor = templates.new_empty(len(inputs), len(levels[-1].templates))
        by_length = defaultdict(list)
        for row, string in enumerate(inputs):
            by_length[len(string)].append(row)
        for length, rows in by_length.items():
            batch = max(1, _VALUES_AT_ONCE["cpu"] // (length * len(self.alphabet)))
            for start in range(0, len(rows), batch):
                part = rows[start : start + batch]
                signal = self._one_hot([inputs[row] for row in part])
                responses[part] = self._encode(signal, levels, len(levels))
        return responses

    def derived_kernel(self, left: Inputs, right: Inputs | None = None) -> Tensor:
        """K̂_n between each of `left` and each of `right`, which is `left` unless given."""
        f = functional.normalize(self(left))
        return torch.mm(f, (f if right is None else functional.normalize(self(right))).T)
