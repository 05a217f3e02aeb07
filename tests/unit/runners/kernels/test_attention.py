"""Attention's two versions against a dense softmax in float64."""

import numpy as np
import pytest
import torch
from support.devices import GPU_TYPE, ON_GPU

from runners.kernels import device_attention
from runners.kernels.adjacency import Adjacency
from runners.kernels.attention import attend
from runners.kernels.base import host
from runners.kernels.base.backward import backward_from

TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-12, torch.bfloat16: 2e-2}


def with_tensor_ops(matrix, *tensors):
    return attend(matrix.on_device, *tensors)


VERSIONS = pytest.mark.parametrize("version", [attend, with_tensor_ops])


@pytest.fixture(params=TOLERANCES, ids=str)
def dtype(request):
    return request.param


def edge_counts(num_rows=23, num_columns=31):
    """With empty rows at both ends, a hub, repeated edges, and a column that no row reads."""
    counts = np.random.default_rng(0).poisson(0.2, (num_rows, num_columns))
    counts[[0, 7, -1]], counts[3], counts[:, 5] = 0, 2, 0
    return counts


def as_adjacency(counts, device="cpu"):
    columns = np.repeat(np.indices(counts.shape)[1].ravel(), counts.ravel())
    indptr, ignored = np.r_[0, counts.sum(1).cumsum()], np.arange(len(columns), dtype=np.float32)
    return Adjacency(indptr, columns, counts.shape[1], torch.device(device), ignored)


def dense_attention(counts, z, vectors, bias):
    counts, heads = torch.tensor(counts).double(), z.unflatten(1, vectors.shape[1:])
    of_sources, of_targets = torch.einsum("uhc,khc->khu", heads, vectors)
    raw = of_sources[:, None, :] + of_targets[:, : len(counts), None]
    has_edges = counts.sum(1, keepdim=True) > 0
    scores = torch.where(raw > 0, raw, 0.2 * raw) + torch.where(has_edges, counts, 1).log()
    return torch.einsum("hvu,uhc->vhc", scores.softmax(2) * has_edges, heads).flatten(1) + bias


def inputs(counts, heads, size, dtype):
    """Return the rows, the vectors, the bias, and the result's gradient."""
    torch.manual_seed(0)
    z, upstream = (torch.randn(count, heads * size).to(dtype) for count in counts.shape[::-1])
    kind = host.computed_type(z)
    vectors = torch.randn(2, heads, size, dtype=kind) / size**0.5
    return z, vectors, torch.randn(heads * size, dtype=kind), upstream


def with_gradients(version, matrix, tensors):
    *leaves, upstream = (tensor.detach() for tensor in tensors)
    result = version(matrix, *(leaf.requires_grad_() for leaf in leaves))
    backward_from(result, upstream)
    return [result.detach(), *(leaf.grad for leaf in leaves)]


def assert_matches_dense(version, counts, tensors, device="cpu", looser=1):
    on_device = [tensor.to(device) for tensor in tensors]
    actual = with_gradients(version, as_adjacency(counts, device), on_device)
    expected = with_gradients(dense_attention, counts, [tensor.double() for tensor in tensors])
    assert actual[0].dtype == tensors[0].dtype
    for found, other in zip(actual, expected, strict=True):
        largest = other.abs().max().item() if other.numel() else 0
        tolerance = looser * TOLERANCES[tensors[0].dtype] * (largest + 1)
        torch.testing.assert_close(found.cpu().double(), other, rtol=0, atol=tolerance)


@pytest.mark.parametrize("heads", [1, 2, 3, 4, 7])
def test_heads_of_any_size_match_a_dense_softmax(heads, dtype):
    """The sizes lie on both sides of one and of four registers, of 2, 4, 8 and 16 numbers."""
    for size in (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 150):
        assert_matches_dense(attend, edge_counts(), inputs(edge_counts(), heads, size, dtype))


@pytest.mark.parametrize("device", ["cpu", pytest.param(GPU_TYPE, marks=ON_GPU)])
@pytest.mark.parametrize("piece", [320, 1 << 22])
def test_the_version_for_gpus_matches_whole_and_in_pieces(device, piece, dtype, monkeypatch):
    monkeypatch.setattr(device_attention, "_NUMBERS_AT_ONCE", piece)
    version = with_tensor_ops if device == "cpu" else attend
    assert_matches_dense(version, edge_counts(), inputs(edge_counts(), 4, 5, dtype), device)


@VERSIONS
@pytest.mark.parametrize("shape", [(0, 0), (0, 4), (3, 4)])
def test_without_edges_the_result_is_the_bias(version, shape):
    counts = np.zeros(shape, int)
    assert_matches_dense(version, counts, inputs(counts, 2, 3, torch.float32))


@VERSIONS
@pytest.mark.parametrize("shift", [-4096, 0, 4096])
@pytest.mark.parametrize("spread", [1, 64, 4096])
def test_huge_scores_neither_overflow_nor_vanish(version, shift, spread, dtype):
    """Whole numbers, so that the scores are exact in float32 until LeakyReLU scales them."""
    z, vectors, *others = inputs(edge_counts(), 2, 4, dtype)
    z, vectors = (2 * z).round(), (4 * vectors).round() * spread
    z[:, ::4], vectors[:, :, 0] = 1, shift
    looser = 1 if dtype == torch.bfloat16 else 200
    assert_matches_dense(version, edge_counts(), [z, vectors, *others], looser=looser)


def test_not_a_number_reaches_the_rows_that_read_it(dtype):
    counts = edge_counts()
    z, vectors, bias, _ = inputs(counts, 1, 4, dtype)
    z[30, 0] = float("nan")
    is_spoilt = attend(as_adjacency(counts), z, vectors, bias).isnan().all(1)
    assert is_spoilt.tolist() == (counts[:, 30] > 0).tolist()


def test_threads_strides_and_large_buffers_change_nothing(dtype, monkeypatch):
    matrix, tensors = as_adjacency(edge_counts()), inputs(edge_counts(), 4, 19, dtype)
    expected = with_gradients(attend, matrix, tensors)
    monkeypatch.setattr(host, "_MIN_WORK_PER_THREAD", 1)
    monkeypatch.setattr(host, "_MIN_LARGE_BYTES", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    strided = [torch.stack([tensor, tensor], -1)[..., 0] for tensor in tensors]
    torch.testing.assert_close(with_gradients(attend, matrix, strided), expected)


def test_what_backward_keeps_does_not_grow_with_the_edges():
    def kept_bytes(counts):
        z, vectors, bias, _ = inputs(counts, 4, 16, torch.float32)
        result = attend(as_adjacency(counts), z.requires_grad_(), vectors, bias)
        return sum(tensor.nbytes for tensor in result.grad_fn.saved_tensors)

    assert kept_bytes(edge_counts()) == kept_bytes(edge_counts() + 3) < 2 * 31 * 64 * 4


@pytest.mark.parametrize(("rows", "bias"), [((30, 8), 8), ((31, 6), 8), ((31, 8), 7)])
def test_shapes_that_would_overrun_an_array_are_refused(rows, bias):
    with pytest.raises(ValueError, match="do not fit 23 x 31"):
        attend(as_adjacency(edge_counts()), torch.ones(rows), torch.ones(2, 2, 4), torch.ones(bias))
