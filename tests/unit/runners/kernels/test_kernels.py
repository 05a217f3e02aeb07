import threading
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from scipy import sparse
from support.devices import DEVICES
from support.strategies import dense, graphs
from torch.nn import functional

from runners.kernels.activation import norm_relu_dropout, with_tensor_ops
from runners.kernels.adjacency import Adjacency
from runners.kernels.base import host
from runners.kernels.dense import linear
from runners.kernels.dropout import Dropout, mask_with_tensor_ops
from runners.kernels.sparse_rows import SparseRows

TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-12, torch.bfloat16: 2e-2}


@pytest.fixture(autouse=True)
def _as_for_large_matrices(monkeypatch):
    monkeypatch.setattr("runners.kernels.dense._MIN_WORK", 0)
    monkeypatch.setattr(host, "_MIN_LARGE_BYTES", 1)


@pytest.fixture(params=TOLERANCES, ids=str)
def dtype(request):
    torch.manual_seed(0)
    return request.param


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
    mask, other = (Dropout(ids, probability, key)(ones) for key in (1, 2))
    assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - probability)], rel=1e-3)
    assert (mask == 0).float().mean(0).tolist() == pytest.approx([probability] * 32, abs=0.015)
    for a, b in [(mask, other), (mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1])]:
        assert abs(np.corrcoef(a.flatten(), b.flatten())[0, 1]) < 0.02


@pytest.mark.parametrize("device", DEVICES)
def test_dropout_follows_the_vertex_on_every_device_and_in_backward(device):
    ids = torch.tensor([7, 2**31 - 1, 0, 12345])
    x = torch.randn(4, 70, dtype=torch.float64)
    mask = Dropout(ids, 0.5, 2**32 - 1)(torch.ones_like(x))
    x, ids = x.flip(0).to(device).requires_grad_(), ids.flip(0).to(device)
    Dropout(ids, 0.5, 2**32 - 1)(x).sum().backward()
    assert torch.equal(x.grad.cpu(), mask.flip(0))
    dropout = Dropout(ids, 0.5, 2**32 - 1)
    assert torch.equal(mask_with_tensor_ops(torch.ones_like(x), dropout), x.grad)


def assert_same_with_gradients(ours, theirs, tensors, dtype):
    """Compare the results and gradients of `ours` with those of `theirs`, run in float64."""
    doubles = [tensor.detach().double().requires_grad_() for tensor in tensors]
    results = ours(*tensors), theirs(*doubles)
    upstream = torch.randn_like(results[0])
    actual = (results[0], *torch.autograd.grad(results[0], tensors, upstream))
    expected = (results[1], *torch.autograd.grad(results[1], doubles, upstream.double()))
    assert results[0].dtype == dtype
    for found, other in zip(actual, expected, strict=True):
        largest = other.abs().max().item() if other.numel() else 0
        torch.testing.assert_close(
            found.double(), other, rtol=0, atol=TOLERANCES[dtype] * (largest + 1)
        )


def random_matrix(num_rows, num_columns, density=0.1):
    matrix = sparse.random_array(
        (num_rows, num_columns), density=density, format="csr", random_state=0
    )
    matrix.data = torch.from_numpy(matrix.data).bfloat16().float().numpy()
    return matrix


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("width", [1, 7, 8, 47, 64, 139, 300])
def test_products_of_any_width_with_values_slices_and_sums(device, is_weighted, width, dtype):
    matrix = random_matrix(40, 30, 0.06)
    values, full = (matrix.data, matrix) if is_weighted else (None, matrix != 0)
    full = torch.tensor(full.toarray(), dtype=torch.float64, device=device)
    adjacency = Adjacency(matrix.indptr, matrix.indices, 30, torch.device(device), values)
    x = torch.randn(30, width, dtype=dtype, device=device, requires_grad=True)
    part = adjacency.rows(5, 33)
    assert_same_with_gradients(lambda x: part @ x, lambda x: full[5:33] @ x, [x], dtype)
    total = torch.randn(40, width, dtype=dtype, device=device)
    expected = total + full @ x.double()
    assert adjacency.add_product(x, total) is total
    torch.testing.assert_close(total.double(), expected, rtol=0, atol=10 * TOLERANCES[dtype])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "shape", [(0, 5, 3), (1, 1, 1), (13, 64, 64), (200, 37, 47), (70, 602, 16)]
)
def test_dense_products_match_torch(device, shape, dtype):
    num_rows, depth, width = shape
    shapes = [(num_rows, depth), (width, depth), (width,), (num_rows, width)]
    tensors = [torch.randn(size, dtype=dtype, device=device, requires_grad=True) for size in shapes]
    scale = torch.rand(num_rows, 1, dtype=dtype, device=device)
    assert_same_with_gradients(linear, functional.linear, tensors[:2], dtype)
    assert_same_with_gradients(
        lambda x, weight, bias, onto: linear(x, weight, bias, scale=scale, onto=onto.clone()),
        lambda x, weight, bias, onto: scale * (x @ weight.T) + bias + onto,
        tensors,
        dtype,
    )


def test_kernels_refuse_shapes_that_would_overrun_their_arrays():
    with pytest.raises(ValueError, match="do not fit"):
        linear(torch.ones(4, 3), torch.ones(2, 5))
    with pytest.raises(ValueError, match="1 x 9"):
        Adjacency(np.array([0, 1]), np.array([8]), 9, torch.device("cpu")).multiply(
            torch.ones(2, 2)
        )


@pytest.mark.parametrize("activate", [norm_relu_dropout, with_tensor_ops])
@pytest.mark.parametrize("shape", [(0, 8), (50, 5), (100, 64), (33, 75)])
def test_the_fused_activation_matches_its_three_parts(activate, shape, dtype):
    if activate is with_tensor_ops and dtype == torch.bfloat16:
        dtype = torch.float32  # Rounding between the steps could flip a sign at ReLU.
    ids = torch.arange(shape[0]) * 7
    mask = Dropout(ids, 0.3, 5)(torch.ones(shape, dtype=dtype))
    tensors = [
        torch.randn(size, dtype=dtype, requires_grad=True) for size in (shape, shape[1], shape[1])
    ]
    assert_same_with_gradients(
        lambda *given: activate(*given, Dropout(ids, 0.3, 5)),
        lambda x, weight, bias: functional.layer_norm(x, shape[1:], weight, bias).relu() * mask,
        tensors,
        dtype,
    )


def test_not_a_number_reaches_the_loss(dtype):
    x = torch.tensor([[1, float("nan")], [1, 2]], dtype=dtype)
    rows = norm_relu_dropout(x, torch.ones(2), torch.zeros(2), None)
    assert linear(rows, torch.ones(1, 2)).isnan().flatten().tolist() == [True, False]


def test_sparse_rows_act_as_their_dense_form(dtype):
    matrix, ids = random_matrix(60, 90), torch.arange(60) * 3
    dropout, scale = Dropout(ids, 0.5, 9), 2.0 ** torch.randint(3, (60, 1))
    rows = (dropout.of_sparse(SparseRows.of(matrix, dtype)) * scale)[:41]
    full = (dropout(torch.tensor(matrix.toarray()).double()) * scale)[:41]
    assert torch.equal(rows.to_dense().double(), full)
    tensors = [torch.randn(size, dtype=dtype, requires_grad=True) for size in ((19, 90), 19)]
    assert_same_with_gradients(
        partial(linear, rows), partial(functional.linear, full), tensors, dtype
    )


def test_every_kernel_gives_the_same_on_three_threads(monkeypatch):
    matrix, ids = random_matrix(101, 101), torch.arange(101)
    adjacency = Adjacency(matrix.indptr, matrix.indices, 101, torch.device("cpu"))
    dropout, inputs = Dropout(ids, 0.5, 1), SparseRows.of(matrix, torch.float64)
    shapes = ((24, 101), 24, 24, (9, 24))
    tensors = [torch.randn(size, dtype=torch.float64, requires_grad=True) for size in shapes]
    monkeypatch.setattr(host, "_MIN_WORK_PER_THREAD", 1)

    def run(num_threads, first, scale, shift, last):
        monkeypatch.setattr(torch, "get_num_threads", lambda: num_threads)
        h = adjacency @ dropout(linear(dropout.of_sparse(inputs), first))
        loss = linear(norm_relu_dropout(h, scale, shift, dropout), last).square().sum()
        return loss, *torch.autograd.grad(loss, tensors)

    torch.testing.assert_close(run(3, *tensors), run(1, *tensors), rtol=1e-10, atol=1e-10)
    assert any(thread.name.startswith("kernel") for thread in threading.enumerate())
