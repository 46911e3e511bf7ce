import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import symnets
from symnets.lightning_modules.augmentation import NOISE, Augmentation
from symnets.lightning_modules.classifier import Classifier
from symnets.lightning_modules.data import ArrayDataModule, Batches, Draws
from symnets.lightning_modules.fitting import fit
from symnets.lightning_modules.recipe import Recipe

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MODERN = {"optimizer": "adamw", "schedule": "one-cycle", "lr": 0.01, "rotation": 30, "steps": 47}


def blobs(count, flipped=False, side=2):
    rng = np.random.default_rng(count)
    labels = np.arange(count) % 2
    images = rng.normal(size=(count, 1, side, side)) + labels[:, None, None, None]
    return images.astype(np.float32), labels ^ flipped


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(4, 2))


def setting(model, validation=None, train=None, seed=1, start=0, **recipe):
    recipe, train = Recipe(**{"lr": 0.01, "epochs": 5} | recipe), train or blobs(30)
    data = ArrayDataModule(train, validation or blobs(20), recipe, seed, start)
    return Classifier(model, recipe, train, 2), data


def together(classifier, data, device=CPU, **options):
    fit([classifier], [data], device, **options)


def plainly(classifier, data, device=CPU, **options):
    """Any option for the trainer brings in Lightning's own loop."""
    fit([classifier], [data], device, callbacks=[], **options)


both_ways = pytest.mark.parametrize("way", [together, plainly])


@both_ways
def test_fitting_is_plain_sgd_stopped_at_the_best_epoch(way):
    """Flipped validation labels make an early epoch the best."""
    model, (images, labels), (x, y) = linear(), blobs(130, flipped=True), blobs(30)
    twin = copy.deepcopy(model)
    classifier, data = setting(model, (images, labels))
    way(classifier, data)

    optimizer, rng = torch.optim.SGD(twin.parameters(), 0.01, 0.5), np.random.default_rng(1)
    errors, states = [], []
    for _ in range(5):
        for items in rng.permutation(30).reshape(3, 10):
            optimizer.zero_grad()
            logits = twin(torch.tensor(x[items]))
            nn.functional.cross_entropy(logits, torch.tensor(y[items])).backward()
            optimizer.step()
        errors.append((twin(torch.tensor(images)).argmax(1).numpy() != labels).mean())
        states.append(copy.deepcopy(twin.state_dict()))
    assert [epoch.val_error for epoch in classifier.history] == pytest.approx(errors)
    assert classifier.best.epoch == np.argmin(errors) + 1 < 5
    assert_close(model.state_dict(), states[np.argmin(errors)])


@both_ways
def test_divergence_ends_the_fit(way):
    classifier, data = setting(nn.Sequential(linear(), nn.Linear(2, 9), nn.Linear(9, 2)), lr=1e20)
    way(classifier, data)
    assert (classifier.diverged, classifier.best, classifier.step) == (True, None, 3)


def noisy():
    torch.manual_seed(0)
    return nn.Sequential(linear(), nn.BatchNorm1d(2), nn.Dropout(0.2), nn.Linear(2, 2))


def same(one, other):
    assert one.history == other.history
    assert_close(one.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("every", [1, 4, None])
def test_the_quick_way_and_pauses_change_no_bit(every):
    plain, data = setting(noisy(), validate_every=every, **MODERN)
    plainly(plain, data)
    assert sum(e.val_error is not None for e in plain.history) == {1: 16, 4: 4, None: 1}[every]
    for way in (together, plainly):
        checkpoint, pauses, step = None, -1, 0
        while step < 47:
            paused, data = setting(noisy(), start=step, validate_every=every, **MODERN)
            if checkpoint:
                paused.restore(checkpoint)
            way(paused, data, deadline=0)
            checkpoint, pauses, step = paused.checkpoint(), pauses + 1, paused.step
        assert pauses >= 2
        same(paused, plain)


def cohort(name, **options):
    """Three trials of different seeds and lengths, and the same three again."""

    def one(seed):
        torch.manual_seed(seed)
        model = symnets.build(name, (1, 16, 16), 2, **options)
        recipe = getattr(model, "recipe", {"lr": 0.1}) | {"steps": 20 + 9 * seed, "epochs": 1}
        return setting(model, blobs(20, side=16), blobs(40, side=16), seed, **recipe)

    return [[one(seed) for seed in range(3)] for _ in range(2)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("convnet", {"filters": 4, "hidden": 9}),
        ("affine-symnet", {"filters": 4, "filter_size": 8, "hidden": 9}),
        ("deep-symnet", {"channels": 8}),
        ("augmented-cnn", {"channels": 4}),
    ],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_a_trial_does_not_depend_on_those_trained_with_it(name, options, device):
    """On a GPU that sets replayed graphs on several streams against Lightning's plain steps."""
    device, (joint, alone) = torch.device(device), cohort(name, **options)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        fit(*zip(*joint, strict=True), device)
        for number, (classifier, data) in enumerate(alone):
            together(classifier, data, device) if number else plainly(classifier, data, device)
    for (ours, _), (theirs, _) in zip(joint[1:], alone[1:], strict=True):
        same(ours, theirs)
    assert_close(joint[0][0].state_dict(), alone[0][0].state_dict(), rtol=1e-3, atol=1e-3)


def test_balance_weighs_classes_equally_in_the_loss_and_in_the_error():
    images, labels = np.zeros((40, 1, 2, 2), np.float32), np.arange(40) // 36
    for balance, share, error in ((False, 0.1, 0.1), (True, 0.5, 0.5)):
        options = {
            "balance": balance,
            "lr": 1.0,
            "batch_size": 40,
            "epochs": 80,
            "validate_every": None,
        }
        classifier, data = setting(linear(), (images, labels), (images, labels), **options)
        together(classifier, data)
        assert classifier(torch.tensor(images)).softmax(1)[0, 1].item() == pytest.approx(
            share, 0.01
        )
        assert classifier.best.val_error == pytest.approx(error)


def test_logits_that_are_not_finite_are_mistakes():
    logits = torch.tensor([[torch.nan, 0], [1, 0]])
    classifier, _ = setting(nn.Identity())
    assert classifier.mistakes((logits, torch.tensor([0, 0]))).tolist() == [True, False]


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.float32, 1)])
def test_batches_are_scaled_copies_and_shares_hold_each_item_once(dtype, white):
    data = np.full((21, 1, 100, 100), white, dtype), np.arange(21)
    for world in (1, 2, 4, 22):
        seen = []
        for rank in range(world):
            for batch, labels in Batches(data, CPU, rank, world):
                assert (batch == 1).all()
                seen += labels.tolist()
                batch.zero_()
        assert sorted(seen) == list(range(21))


def test_draws_use_every_item_equally_however_they_are_asked_for():
    recipe = Recipe(batch_size=5, **MODERN)
    whole = Draws(7, recipe, 3).take(14)
    assert whole.items.flatten().bincount().tolist() == [10] * 7
    assert_close(Draws(7, recipe, 3, start=3).take(11), type(whole)(*(each[3:] for each in whole)))
    assert not torch.equal(whole.items, Draws(7, recipe, 4).take(14).items)


def test_augmentation_moves_images_as_far_as_it_says():
    images, noise = torch.rand(1, 2, 8, 8), torch.ones(1, NOISE)

    def moved(noise=noise, **recipe):
        return Augmentation(Recipe(**recipe), 8, 8)(images, noise)

    assert_close(moved(rotation=90), images.rot90(1, (2, 3)))
    assert_close(moved(-noise, reflection=True), images.flip(3))
    assert_close(moved(shift=0.5)[..., :6, :6], images[..., 2:, 2:])
    assert_close(moved(elastic=0.25)[..., :7, :7], images[..., 1:, 1:])
    assert_close(moved(gamma=1), images**torch.e)
    assert_close(moved(0 * noise, rotation=180, distortion=0.3, reflection=True), images)


def test_each_of_a_cohort_is_scored_on_its_own_validation_set():
    """As where a trial holds some of its own labels out. Flipped labels flip the error."""
    model = linear()
    pair = [setting(copy.deepcopy(model), blobs(30, flipped)) for flipped in (False, True)]
    fit(*zip(*pair, strict=True), CPU)
    plain, flipped = ([epoch.val_error for epoch in each.history] for each, _ in pair)
    assert flipped == pytest.approx([1 - error for error in plain])
    assert flipped != pytest.approx(plain)


class KeepsItsNorm(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)[0].eval()
        return self


@both_ways
@pytest.mark.parametrize("kind", [nn.Sequential, KeepsItsNorm])
def test_what_a_user_froze_stays_frozen_through_validation_and_checkpoints(way, kind):
    frozen, awake = nn.BatchNorm2d(1).train(kind is KeepsItsNorm), nn.BatchNorm2d(1)
    classifier, data = setting(kind(frozen, awake, linear()))
    classifier.restore(classifier.checkpoint())
    way(classifier, data)
    assert (frozen.training, frozen.num_batches_tracked) == (False, 0)
    assert awake.num_batches_tracked == 3 * classifier.best.epoch


DOUBLING = MODERN | {"steps": 6, "epochs": 1, "doublings": 6, "lr": 0.02, "rotation": 0}


@both_ways
def test_training_doubles_while_validation_gains_and_no_longer(way):
    classifier, data = setting(linear(), blobs(200), **DOUBLING)
    way(classifier, data)
    gains = 1 - np.divide(classifier.briers[1:], classifier.briers[:-1])
    assert len(gains) >= 2
    assert gains[:-1].min() > 0.05 > gains[-1]
    assert classifier.step == 6 * 2 ** len(gains) < 6 * 2**6

    harmed, data = setting(model := linear(), (hostile := blobs(200, flipped=True)), **DOUBLING)
    way(harmed, data)
    assert harmed.step == 12
    truth = np.eye(2)[hostile[1]]
    said = model(torch.tensor(hostile[0])).softmax(1).detach().numpy()
    assert np.square(said - truth).sum(1).mean() / 2 == pytest.approx(harmed.briers[0])


def test_doubling_goes_on_from_any_checkpoint_and_not_past_its_end():
    model = linear()
    whole, data = setting(copy.deepcopy(model), blobs(200), **DOUBLING)
    together(whole, data)
    state, step = None, 0
    while True:
        part, data = setting(copy.deepcopy(model), blobs(200), start=step, **DOUBLING)
        if state:
            part.restore(state)
        if part.finished:
            break
        together(part, data, deadline=0)
        state, step = part.checkpoint(), part.step
    assert (part.step, part.briers) == (whole.step, whole.briers)
    assert_close(part.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(9, 9), (6, 9)])
def test_spared_images_keep_every_pixel(shape):
    recipe = Recipe(rotation=180, reflection=True, shift=0.2, gamma=1, elastic=0.1, spared=0.25)
    image = torch.rand(1, 1, *shape)
    moved = Augmentation(recipe, *shape)(
        image.expand(400, -1, -1, -1), 2 * torch.rand(400, NOISE) - 1
    )
    kept = (moved.flatten(1).sort()[0] - image.flatten().sort()[0]).abs().amax(1) < 1e-4
    assert 70 < kept.sum() < 130
    assert len(moved[kept].flatten(1).argmax(1).unique()) >= 4
