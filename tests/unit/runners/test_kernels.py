import numpy as np
import pytest
import torch
from hypothesis import given
from support.strategies import dense, graphs

from runners.kernels.adjacency import Adjacency
from runners.kernels.dense import linear
from runners.kernels.dropout import _multipliers, keyed_dropout, mask_with_tensor_ops

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NO_GPU])]


@pytest.mark.parametrize("device", DEVICES)
@given(graphs())
def test_aggregation_and_its_gradient_match_dense_products(device, graph):
    num_rows = graph.num_vertices // 2
    indptr = graph.indptr[: num_rows + 1]
    adjacency = Adjacency(
        indptr, graph.indices[: indptr[-1]], graph.num_vertices, torch.device(device)
    )
    matrix = torch.tensor(dense(graph)[:num_rows], device=device)
    x = torch.randn(graph.num_vertices, 5, dtype=torch.float64, device=device, requires_grad=True)
    product = adjacency @ x
    upstream = torch.randn_like(product)
    product.backward(upstream)
    torch.testing.assert_close(product, matrix @ x)
    torch.testing.assert_close(x.grad, matrix.T @ upstream)


@pytest.mark.parametrize("probability", [0.1, 0.5, 0.9])
def test_dropout_is_unbiased_and_uncorrelated(probability):
    ones, ids = torch.ones(20000, 32), torch.arange(20000)
    mask, other = (keyed_dropout(ones, ids, probability, key) for key in (1, 2))
    assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - probability)], rel=1e-3)
    assert (mask == 0).float().mean(0).tolist() == pytest.approx([probability] * 32, abs=0.015)
    for a, b in [(mask, other), (mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])]:
        assert abs(np.corrcoef(a.flatten(), b.flatten())[0, 1]) < 0.02


@pytest.mark.parametrize("device", DEVICES)
def test_dropout_follows_the_vertex_on_every_device_and_in_backward(device):
    ids = torch.tensor([7, 2**31 - 1, 0, 12345])
    x = torch.randn(4, 70, dtype=torch.float64)
    mask = keyed_dropout(torch.ones_like(x), ids, 0.5, 2**32 - 1)
    x, ids = x.flip(0).to(device).requires_grad_(), ids.flip(0).to(device)
    keyed_dropout(x, ids, 0.5, 2**32 - 1).sum().backward()
    assert torch.equal(x.grad.cpu(), mask.flip(0))
    table = _multipliers(0.5, 70, x.dtype, x.device)
    assert torch.equal(mask_with_tensor_ops(torch.ones_like(x), ids, table, 2**32 - 1), x.grad)


def test_wide_products_and_their_gradients_match_torch():
    tensors = [torch.randn(*shape, requires_grad=True) for shape in [(600, 300), (16, 300), (16,)]]
    ours, theirs = linear(*tensors), torch.nn.functional.linear(*tensors)
    upstream = torch.randn_like(ours)
    results = [(y, *torch.autograd.grad(y, tensors, upstream)) for y in (ours, theirs)]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
