import pytest
import torch
from torch.nn import functional

from symnets.models.class_balance import balance_classes


def make_logits(counts, signal):
    """As ridge regression gives them: the prior, and evidence that is weaker for a rare class."""
    labels, prior = torch.arange(len(counts)).repeat_interleave(counts), counts / counts.sum()
    evidence = signal * functional.one_hot(labels) + torch.randn(len(labels), len(counts))
    return 8 * prior + evidence * prior.sqrt(), labels


def compute_class_errors(logits, labels):
    return labels.bincount((logits.argmax(1) != labels).float()) / labels.bincount()


@pytest.mark.parametrize("counts", [(200, 8), (100, 100, 30, 6)])
def test_no_class_is_ignored_and_none_takes_over(counts):
    counts = torch.tensor(counts)
    logits, labels = make_logits(counts, 3)
    correction, _ = balance_classes(logits, labels, torch.arange(len(labels)))
    new_logits, new_labels = make_logits(50 * counts, 3)
    assert compute_class_errors(new_logits, new_labels).max() > 0.9
    assert compute_class_errors(correction.apply(new_logits), new_labels).max() < 0.25


def test_the_corrected_held_out_logits_of_noise_are_at_chance():
    errors = []
    for _ in range(30):
        logits, labels = make_logits(torch.tensor([40, 5]), 0)
        _, held_out = balance_classes(logits, labels, torch.arange(45))
        errors.append(compute_class_errors(held_out, labels).mean())
    assert torch.stack(errors).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("labels", [[0, 0, 0, 0, 1], [0, 1], [0, 0, 1, 1, 1]])
def test_a_class_with_no_item_is_never_predicted(labels):
    logits = torch.randn(len(labels), 3)
    correction, held_out = balance_classes(logits, torch.tensor(labels), torch.arange(len(labels)))
    assert held_out.isfinite().all()
    assert correction.apply(torch.randn(50, 3)).argmax(1).max() < 2
