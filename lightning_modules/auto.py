"""`auto`: a pretrained symnet and deep symnets from scratch, weighed by cross-validation."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from symnets import checks, groups
from symnets.lightning_modules.recipe import Recipe
from symnets.models import folds, frozen, pretrained_symnet
from symnets.models.class_balance import balance_classes
from symnets.models.deep_symnet import SEARCHED, DeepSymnet, settled
from symnets.models.folds import Labels, Scores
from symnets.models.frame import LARGEST_DEFAULT, sight
from symnets.models.modes import evaluating
from symnets.models.pretrained_symnet import PretrainedSymnet
from symnets.models.recipes import STEPS, searched
from symnets.models.record import declare
from symnets.sampling.warp import Images

_FOLDS = 3
_SHARES: list[float] = torch.linspace(0.05, 0.95, 19).tolist()
_HOPELESS = 2.5  # times the pretrained model's loss, on the same held-out labels
_ALIGNED, _CLEARLY = "C8+affine", 0.8  # it is taken if its loss is under that share of D4's
_TRUST = 5.0  # labels' worth of belief that the two deserve equal shares
_LAST_CYCLES = {False: 0.5, True: 1.0}  # on all the labels, by whether the networks are ahead


def _group_like(pooled_over: str) -> str:
    """The one for data whose pretrained features were best pooled over that."""
    order, reflections, _ = groups.parse(pooled_over)
    return "D4" if order > 1 else "D1" if reflections else "translations"


def _in_words(model: "Auto") -> str:
    start = pretrained_symnet.in_words(model.pretrained)
    name = f"deep-symnet ({SEARCHED[int(model.choice)]})"
    if not model.networks:
        return f"{start}, and skipped {name}, which was losing on held-out labels"
    short = "" if model.ahead else ", whose training it kept short, as that was not ahead"
    return f"{start}, and gave a share of {float(model.share):.0%} to {name}{short}"


def _training(model: "Auto") -> tuple[nn.Module, Recipe]:
    network = model.network("D4")
    return network, model.recipe_of(network, _FOLDS * (1 + _LAST_CYCLES[False]))


def _best_loss(logits: Scores, labels: Labels) -> float:
    return folds.loss(folds.temperature(logits, labels) * logits, labels)


def _fit_blend(pretrained: Scores, scratch: Scores, labels: Labels) -> tuple[float, float]:
    """Return the factor that calibrates the `scratch` logits, and the share that they get."""
    factor = folds.temperature(scratch, labels)
    costs = {
        share: len(labels) * _best_loss(pretrained.lerp(factor * scratch, share), labels)
        - _TRUST / 2 * math.log(share * (1 - share))
        for share in _SHARES
    }
    return factor, min(costs, key=costs.__getitem__)


def _search(image_shape: tuple[int, int, int], effort: float) -> dict[str, Any]:
    """Its networks take about 4.5 cycles in all, where one alone takes 2 or 4, so they get less.
    Where their maps are over 32 pixels wide they get less again, and so take no longer."""
    side, stem = sight(image_shape)
    pace = min(1, (LARGEST_DEFAULT * stem / side) ** 2)
    return {"effort": float(f"{0.6 * effort * pace:.2g}")}


@declare(**frozen.RECORD, search=_search, note=_in_words, training=_training)
class Auto(nn.Module):
    """The pretrained symnet is fitted first, and its group suggests that of the deep symnets. There
    is one of those for each of three folds, trained on the other two. Their held-out logits decide
    the share that their mean gets. Then each goes on with all the labels.

    The first fold is a trial run: if it is far behind, the networks are skipped. `effort`
    multiplies the length of their training.
    """

    choice: Tensor
    ahead: Tensor
    share: Tensor
    factor: Tensor
    scale: Tensor
    offset: Tensor

    def __init__(
        self,
        image_shape: tuple[int, int, int],
        n_classes: int,
        *,
        backbone: Any = None,
        effort: float = 1.0,
        channels: int = 64,
        side: int | None = None,
        bfloat16: bool | None = None,
    ) -> None:
        super().__init__()
        checks.positive(effort=effort)
        checks.at_least(1, channels=channels)
        self.image_shape, self.n_classes = image_shape, n_classes
        self.effort, self.channels = effort, channels
        self.pretrained = PretrainedSymnet(
            image_shape, n_classes, backbone=backbone, side=side, bfloat16=bfloat16
        )
        self.networks = nn.ModuleList()
        for name, value in {"choice": 0, "ahead": False, "share": 0.0, "factor": 1.0}.items():
            self.register_buffer(name, torch.tensor(value))
        self.register_buffer("scale", torch.ones(n_classes))
        self.register_buffer("offset", torch.zeros(n_classes))

    def network(self, group: str) -> DeepSymnet:
        given = {"group": group, "channels": self.channels, "side": None, "stem": 1, "layout": None}
        made = DeepSymnet(self.image_shape, self.n_classes, **settled(self.image_shape, given))
        return made.to(self.share)

    def recipe_of(self, network: DeepSymnet, cycles: float) -> Recipe:
        """A cycle has as many steps as a lattice takes, whatever the network's pace."""
        effort = cycles * self.effort * STEPS / network.recipe["steps"]
        return replace(Recipe(**network.recipe | searched(effort)), doublings=0)

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any, **options: Any
    ) -> None:
        """It then makes as many networks as the state has, of the group that it chose."""
        state_dict.setdefault(f"{prefix}scale", torch.ones_like(self.scale))  # before format 4
        super()._load_from_state_dict(state_dict, prefix, *arguments, **options)
        if not 0 <= self.choice < len(SEARCHED):
            raise RuntimeError(f"it chose group {int(self.choice)} of {len(SEARCHED)}")
        starts = (f"{prefix}networks.{number}." for number in range(_FOLDS))
        count = sum(any(key.startswith(start) for key in state_dict) for start in starts)
        with torch.random.fork_rng(devices=[]):
            made = [self.network(SEARCHED[int(self.choice)]) for _ in range(count)]
        self.networks = nn.ModuleList(made).train(self.training)

    def _train(self, network: DeepSymnet, images: Tensor, labels: Labels, cycles: float) -> None:
        from symnets.lightning_modules.classifier import Classifier  # a saved model needs none
        from symnets.lightning_modules.data import ArrayDataModule
        from symnets.lightning_modules.fitting import fit

        if len(labels) == 1:  # batch normalisation needs two
            images, labels = images[[0, 0]], labels[[0, 0]]
        recipe, train = self.recipe_of(network, cycles), (images.numpy(), labels.numpy())
        unused = train[0][:1], train[1][:1]  # only the end is validated, so that decides nothing
        data = ArrayDataModule(train, unused, recipe, int(torch.randint(2**31, ())))
        with torch.enable_grad():
            classifier = Classifier(network.train(), recipe, train, self.n_classes)
            fit([classifier], [data], self.share.device)
        if classifier.diverged:
            raise FloatingPointError("a network within auto diverged")
        network.to(self.share.device)

    def _fold(
        self, group: str, images: Tensor, labels: Labels, held: Tensor
    ) -> tuple[DeepSymnet, Scores]:
        """A network that was trained without the `held` items, and its logits for them."""
        self._train(network := self.network(group), images[~held], labels[~held], 1)
        with evaluating(network):
            return network, frozen.in_batches(
                network, images[held], self.share.device
            ).float().cpu()

    def _from_scratch(
        self, images: Tensor, labels: Labels, masks: list[Tensor], rival: Scores
    ) -> tuple[Scores, Scores] | None:
        """Fill `networks`, unless they are skipped. Gives their held-out logits, and the first
        fold's as they were before that fold chose between two groups."""
        (first, *others), logits = masks, torch.empty_like(rival)
        group, theirs = (
            _group_like(self.pretrained.chosen[0]),
            folds.loss(rival[first], labels[first]),
        )
        network, logits[first] = self._fold(group, images, labels, first)
        loss, unselected = _best_loss(logits[first], labels[first]), logits[first].clone()
        if group == "D4" and loss < theirs:  # so it is worth trying a slower network too
            aligned, its_logits = self._fold(_ALIGNED, images, labels, first)
            if _best_loss(its_logits, labels[first]) < _CLEARLY * loss:
                group, network, logits[first] = _ALIGNED, aligned, its_logits
        self.choice.fill_(SEARCHED.index(group))
        if loss > _HOPELESS * theirs:
            return None
        networks = [network]
        for held in others:
            network, logits[held] = self._fold(group, images, labels, held)
            networks.append(network)
        self.ahead.fill_(_best_loss(logits, labels) < folds.loss(rival, labels))
        for network in networks:
            self._train(network, images, labels, _LAST_CYCLES[bool(self.ahead)])
        self.networks = nn.ModuleList(networks).train(self.training)
        return logits, unselected

    @torch.no_grad()
    def fit(
        self,
        images: Tensor,
        labels: Labels,
        groups: Labels | None = None,
        balance: bool = False,
        unlabelled: Tensor | None = None,
    ) -> Scores:
        """`images` are bytes, or floats in 0..1. Gives their cross-validated logits."""
        images, labels, self.networks = images.cpu(), labels.cpu(), nn.ModuleList()
        logits = self.pretrained.fit(images, labels, groups, unlabelled=unlabelled).cpu()
        masks = folds.folds(labels, groups := folds.usable(groups, labels), _FOLDS)
        self.share.zero_()
        if trained := self._from_scratch(images, labels, masks, logits):
            (scratch, unselected), pretrained = trained, logits.clone()
            factor, share = _fit_blend(pretrained, scratch, labels)
            self.factor.fill_(factor)
            self.share.fill_(share)
            for held in masks:  # each is blended as the other folds prefer
                own_factor, own_share = _fit_blend(pretrained[~held], scratch[~held], labels[~held])
                own = unselected if held is masks[0] else scratch[held]
                logits[held] = pretrained[held].lerp(own_factor * own, own_share)
            blend = pretrained.lerp(factor * scratch, share)
            sharper = folds.temperature(blend, labels)  # a mean of two is too unsure of itself
            for each in (
                logits,
                self.factor,
                self.pretrained.head.weight,
                self.pretrained.head.bias,
            ):
                each *= sharper
        self.scale.fill_(1)
        self.offset.zero_()
        if balance:
            correction, logits = balance_classes(logits, labels, groups)
            self.scale.copy_(correction.scale)
            self.offset.copy_(correction.offset)
        return logits.to(self.offset)

    def forward(self, images: Images) -> Scores:
        logits: Tensor = self.pretrained(images)
        if self.networks:
            scratch = self.factor * torch.stack([each(images) for each in self.networks]).mean(0)
            logits = logits.lerp(scratch.to(logits), self.share)
        return self.scale * logits + self.offset
