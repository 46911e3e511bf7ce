"""Ridge regression on blocks of features, which learns from the labels what each block is worth.

The kernel is a weighted sum of the blocks' inner products. A constant in it stands for the
intercept, so leaving an item out is exact, though the features were centred with it.
"""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from symnets.models import folds
from symnets.models.folds import Labels, Scores
from symnets.response.fitted import Fitted
from symnets.sampling.precision import Unrounded

Features = Float[Tensor, "items features"]

PENALTIES = (0.01, 0.1, 1.0)  # for a kernel whose diagonal is about 1
_INTERCEPT, _JITTER = 10.0, 1e-3
_ITERATIONS, _FOLDS = 12, 5
_ANCHORS, _ROWS = 3_000, 512
_ROUNDS = (0.4, 0.7, 0.9)  # of self-training: the share of the guesses that each one trusts
_SURPLUS = 1.2  # times its share of the labels, beyond which a class gets no more guesses


def spread(count: int, most: int) -> Tensor:
    """Places of at most so many items, from all over."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most].sort()[0]


def scales(features: Features, sizes: Sequence[int], shared: Sequence[bool]) -> Tensor:
    """Factors that give each block a variance of 1 in all. Within a block, each feature gets an
    equal part of that, unless they are `shared`, and so keep their proportions."""
    found = []
    for variance, alike in zip(features.var(0, correction=0).split(sizes), shared, strict=True):
        variance = variance.mean().expand_as(variance) if alike else variance
        found.append((len(variance) * (variance + 1e-3 * variance.mean() + 1e-10)).rsqrt())
    return torch.cat(found)


def left_out(kernel: Tensor, penalty: Tensor | float, targets: Scores, groups: Labels) -> Tensor:
    """Each item's squared residual, had its whole group been left out."""
    identity = torch.eye(len(kernel), device=kernel.device)
    whole = kernel.double() + _INTERCEPT + (penalty + _JITTER) * identity
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(whole))
    together, duals = groups[:, None] == groups, inverse @ targets.double()
    if together.sum() == len(groups):
        return (duals / inverse.diagonal()[:, None]).square().sum(1)
    residuals: Tensor = torch.linalg.solve(inverse * together, duals)
    return residuals.square().sum(1)


def _surest(scores: Scores, prior: Tensor, share: float) -> Tensor:
    """Places of that `share` of each class's guesses, by their lead over the next class."""
    (best, second), (guesses, _) = (each.T for each in scores.topk(2))
    order, kept = (best - second).argsort(descending=True, stable=True), []
    for label, most in enumerate((_SURPLUS * len(scores) * prior).tolist()):
        own = order[guesses[order] == label]
        kept.append(own[: int(share * min(len(own), most))])
    return torch.cat(kept)


class BlockRidge(Fitted, Unrounded):
    """`traits` has a row for each block, which marks those that it has, such as its depth.

    A block's weight is its `prior` times the exponential of its traits' effects. Those are drawn
    towards 0, and fitted with the penalty to the left-out loss of up to `tuned` items.
    `taught` is how many unlabelled items it learned from.
    """

    weight: Tensor
    bias: Tensor
    taught: Tensor

    def __init__(
        self,
        sizes: Sequence[int],
        shared: Sequence[bool],
        traits: Tensor,
        prior: Sequence[float],
        n_classes: int,
        tuned: int,
    ) -> None:
        super().__init__("weight", "bias")
        self.sizes, self.shared, self.traits = list(sizes), shared, traits
        self.prior, self.n_classes, self.tuned = list(prior), n_classes, tuned
        self.register_buffer("taught", torch.tensor(0))

    def _tune(self, features: Features, targets: Scores, groups: Labels) -> tuple[Tensor, float]:
        """A factor for each feature, and the penalty."""
        factors = scales(features, self.sizes, self.shared)
        blocks = ((features - features.mean(0)) * factors).split(self.sizes, 1)
        kernels, traits = torch.stack([each @ each.T for each in blocks]), self.traits.to(features)
        effects = features.new_zeros(1 + traits.shape[1]).requires_grad_()
        search = torch.optim.LBFGS([effects], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")
        # An item whose class has no other group is missed by any tuning, and would only mislead it.
        is_scored = folds.find_learnable_items(targets.argmax(1), groups)
        freedom = int(is_scored.sum()) * (self.n_classes - 1) / 2

        def chosen() -> tuple[Tensor, Tensor]:
            weights = (features.new_tensor(self.prior).log() + traits @ effects[1:]).softmax(0)
            return weights, PENALTIES[1] * (2 * effects[0]).clamp(max=8).exp()

        def cost() -> Tensor:
            search.zero_grad()
            weights, penalty = chosen()
            misses = left_out(torch.tensordot(weights, kernels, 1), penalty, targets, groups)
            total = freedom * (misses[is_scored].sum() + 1e-9).log() + effects.square().sum() / 2
            total.backward()
            return total.detach()

        search.step(cost)
        weights, penalty = (each.detach() for each in chosen())
        sizes = torch.tensor(self.sizes, device=features.device)
        return factors * weights.sqrt().repeat_interleave(sizes), float(penalty)

    def _solve(
        self, features: Features, targets: Scores, rows: Tensor, factors: Tensor, penalty: float
    ) -> tuple[Tensor, Tensor]:
        """The weight and the bias, from those `rows`. Time is linear in them: past 3,000, the
        weight is sought among the combinations of that many."""
        mean = torch.stack([features[part].float().sum(0) for part in rows.split(_ROWS)]).sum(0)
        mean, prior = mean / len(rows), targets[rows].mean(0)
        anchors = features[rows[spread(len(rows), _ANCHORS)]].float().sub_(mean).mul_(factors)
        if len(rows) <= min(_ANCHORS, len(mean)):
            system, right = (anchors @ anchors.T).double(), (targets[rows] - prior).double()
            basis = anchors.T
        else:
            basis = torch.linalg.qr(anchors.T).Q
            system = torch.zeros(basis.shape[1], basis.shape[1]).to(mean.device, torch.float64)
            right = system.new_zeros(len(system), self.n_classes)
            for part in rows.split(_ROWS):
                design = ((features[part] - mean) * factors) @ basis
                system += design.T @ design
                right += design.T @ (targets[part] - prior)
        system.diagonal().add_(penalty + _JITTER)
        weight = factors[:, None] * (basis @ torch.linalg.solve(system, right).float())
        return weight, prior - mean @ weight

    def _self_train(
        self, features: Features, targets: Scores, rows: Tensor, factors: Tensor, penalty: float
    ) -> tuple[Tensor, Tensor]:
        """As `_solve`, then again with its surest guesses for the `features` that lie beyond the
        `targets`."""
        weight, bias = self._solve(features, targets, rows, factors, penalty)
        for share in _ROUNDS:
            scores = features[len(targets) :].float() @ weight + bias
            guessed = torch.cat([targets, functional.one_hot(scores.argmax(1), self.n_classes)])
            more = torch.cat([rows, len(targets) + _surest(scores, targets[rows].mean(0), share)])
            weight, bias = self._solve(features, guessed, more, factors, max(penalty, PENALTIES[1]))
        return weight, bias

    def fit(
        self,
        features: Features,
        labels: Labels,
        groups: Labels,
        select_features: Callable[[Tensor], Features | None] = lambda held: None,
    ) -> Scores:
        """Gives each item's logits from a fit, tuning included, that did not see its fold.

        Any `features` beyond the `labels` are of unlabelled items. It learns from those too, if
        that makes the held-out logits better. If labels chose the `features`, `select_features`
        gives any others that the labels outside a held-out mask choose.
        """
        targets = functional.one_hot(labels, self.n_classes).float()

        def tuned(own: Features, rows: Tensor) -> tuple[Tensor, float]:
            rows = rows[spread(len(rows), self.tuned)]
            return self._tune(own[rows].float(), targets[rows], groups[rows])

        every = torch.arange(len(labels), device=labels.device)
        ways = [self._solve, self._self_train][: 1 + (len(features) > len(labels))]
        masks, scores = (
            folds.folds(labels, groups, _FOLDS),
            targets.new_empty(len(ways), *targets.shape),
        )
        for held in masks:
            selected = select_features(held)
            own = features if selected is None else selected
            tuning = tuned(own, every[~held])
            for way, found in zip(ways, scores, strict=True):
                weight, bias = way(own, targets, every[~held], *tuning)
                found[held] = own[every[held]].float() @ weight + bias
        factors = [folds.temperature(each, labels) for each in scores]
        logits = scores * scores.new_tensor(factors)[:, None, None]
        briers = (logits.softmax(2) - targets).square().sum(2)
        best = int(briers.sum(1).argmin())
        self.taught.fill_(best * (len(features) - len(labels)))
        weight, bias = ways[best](features, targets, every, *tuned(features, every))
        self.weight, self.bias = factors[best] * weight, factors[best] * bias
        held_out = torch.empty_like(logits[0])
        for held in masks:  # each by the way that the other folds prefer
            held_out[held] = logits[briers[:, ~held].sum(1).argmin(), held]
        return held_out

    def forward(self, features: Features) -> Scores:
        if not self.weight.numel():
            raise ValueError("the model is not fitted yet; call its fit(images, labels) first")
        return features.to(self.weight) @ self.weight + self.bias
