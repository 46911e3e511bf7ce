import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from symnets.sampling.products import linear


@pytest.mark.parametrize("shape", [(7, 30), (0, 30), (2, 5, 30), (30,)])
def test_it_is_torchs_linear_with_and_without_gradients(shape):
    rows, weight, bias = torch.rand(*shape[:-1], 60)[..., ::2], torch.rand(30, 9).T, torch.rand(9)
    assert_close(linear(rows, weight, bias), functional.linear(rows, weight, bias))
    assert_close(linear(rows.double(), weight.double()), rows.double() @ weight.double().T)
    assert linear(rows, weight, bias.requires_grad_()).requires_grad
