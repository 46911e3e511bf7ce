import numpy as np
import pytest
import torch

from symnets.advice import selection, symmetry
from symnets.advice.embedding import Embedding
from symnets.backbones import cache
from symnets.models.block_ridge import BlockRidge
from symnets.saved import calibration


def blobs(counts, spread=0.3, width=16):
    centres = torch.randn(len(counts), width, generator=torch.Generator().manual_seed(1))
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return centres[labels] + spread * torch.randn(len(labels), width), labels


def choose(vectors, labels, count):
    return selection.choose(vectors, [torch.ones(vectors.shape[1])], labels, count)


def test_with_no_labels_each_cluster_is_chosen_once_the_largest_first():
    vectors, clusters = blobs([10, 200, 20, 50, 10], 0.1)
    chosen = choose(vectors, torch.full_like(clusters, -1), 5)
    assert sorted(clusters[chosen].tolist()) == [0, 1, 2, 3, 4]
    assert clusters[chosen[0]] == 1


def test_what_has_labels_already_is_passed_over():
    vectors, clusters = blobs([60, 60, 30], 0.1)
    labels = torch.where((torch.arange(150) % 6 == 0) & (clusters < 2), clusters, -1)
    assert clusters[choose(vectors, labels, 1)] == 2
    everything = choose(vectors, labels, int((labels < 0).sum()))
    assert sorted(everything) == (labels < 0).nonzero()[:, 0].tolist()


def test_a_pool_too_large_to_hold_gives_no_item_twice(monkeypatch):
    monkeypatch.setattr(selection, "_POOL", 40)
    monkeypatch.setattr(selection, "_AT_ONCE", 10)
    vectors, clusters = blobs([100, 100, 100])
    chosen = choose(vectors, torch.where(torch.arange(300) % 50 == 0, clusters, -1), 95)
    assert len(set(chosen)) == 95
    assert not any(each % 50 == 0 for each in chosen)


def test_an_embedding_is_stored_as_one_file_an_image(backbones, tmp_path):
    embedding, images = Embedding((3, 20, 20), [backbones["dino"]], True), torch.rand(5, 3, 20, 20)
    with torch.no_grad(), cache.caching(cache.Folder(tmp_path)):
        first = embedding(images)
        embedding.network = None
        assert torch.equal(embedding(images), first)
    assert len(list(tmp_path.rglob("*.features"))) == 5
    assert all(len(each) == first.shape[1] for each in embedding.scalings(first))


@pytest.mark.parametrize(
    ("name", "move"),
    [
        ("mirror", lambda images: images.flip(3)),
        ("half-turn", lambda images: images.rot90(2, (2, 3))),
        ("quarter-turn", lambda images: images.rot90(1, (2, 3))),
    ],
)
def test_a_built_in_transform_changes_no_entry_of_the_kernel(name, move):
    images = torch.rand(4, 1, 16, 16)
    blocks = symmetry._features(torch.cat([images, move(images)]), None, "cpu", list)
    pooled, plain = (symmetry._built_in(blocks, each)[:, 0, :, 0] for each in (name, "none"))
    assert torch.allclose(pooled[:4], pooled[4:], atol=2e-3)
    assert not torch.allclose(plain[:4], plain[4:], atol=0.1)


def head():
    return BlockRidge([200], [False], torch.ones(1, 1), [1.0], 4, 512)


def test_unlabelled_items_are_used_where_they_help():
    features, labels = blobs([150] * 4, 3.8, 200)
    order = torch.arange(600).view(4, -1).T.flatten()
    features, labels, errors = features[order], labels[order], []
    for rows in (40, 400):
        (fitted := head()).fit(features[:rows], labels[:40], torch.arange(40))
        errors.append(float((fitted(features[400:]).argmax(1) != labels[400:]).float().mean()))
    assert fitted.taught == 360
    assert errors[1] < 0.8 * errors[0]


def test_unlabelled_items_are_left_where_they_harm():
    features, labels = blobs([15] * 4, 2.5, 200)
    strange = 8 * torch.randn(300, 200)
    (plain := head()).fit(features, labels, torch.arange(60))
    (offered := head()).fit(torch.cat([features, strange]), labels, torch.arange(60))
    assert offered.taught == 0
    assert torch.equal(offered.weight, plain.weight)


@pytest.mark.parametrize("boldness", [0.25, 1, 4])
def test_calibration_undoes_a_factor_on_honest_logits(boldness):
    logits = 2 * torch.randn(3000, 5)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert boldness * calibration.factor(boldness * logits, labels) == pytest.approx(1, abs=0.15)
    assert calibration.factor(np.nan * logits, labels) == 1
