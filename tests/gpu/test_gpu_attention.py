"""The Triton kernels of attention, against the CPU's kernel and against PyG's formulas."""

import numpy as np
import pytest
import torch
from support.devices import GPU, ON_GPU
from torch.nn import functional
from torch_geometric.utils import softmax

from runners.base.keys import keyed_hash
from runners.kernels.adjacency import Adjacency
from runners.kernels.attention import attend
from runners.kernels.base.chosen import best, replacements
from runners.kernels.device_attention import gat_means, gatv2_means
from runners.kernels.device_sparse import PIECE
from runners.kernels.dropout import Dropout
from runners.kernels.gpu import attention, tiles

pytestmark = ON_GPU

TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-12, torch.bfloat16: 2e-2}
# Empty rows, and rows that end at the end of a piece, start at one, and span several.
LENGTHS = [0, 3, PIECE - 3, PIECE, 0, 1, 3 * PIECE + 7, 17, 0]
NUM_COLUMNS = 11


@pytest.fixture(autouse=True)
def _with_kernels(monkeypatch):
    """Long tiles keep the interpreter quick. One test takes the shipped ones."""
    torch.manual_seed(0)
    monkeypatch.setitem(tiles.GATHERING_TILES, "attention", {64: tiles.Tile(4, 64, 64, 4)})
    replacements.update({gat_means: attention.gat_means, gatv2_means: attention.gatv2_means})
    yield
    replacements.clear()


def edges(lengths=LENGTHS):
    indptr = np.cumsum([0, *lengths])
    indices = np.random.default_rng(0).integers(NUM_COLUMNS - 1, size=indptr[-1], dtype=np.int32)
    indices[::2] = 2  # A hub of the transpose. The last column stays empty.
    return indptr, indices


def with_gradients(function, tensors, upstream, device):
    leaves = [tensor.detach().to(device).requires_grad_() for tensor in tensors]
    result = function(*leaves)
    return result, *torch.autograd.grad(result, leaves, upstream.to(device, result.dtype))


def assert_close(actual, expected, dtype, looser=1):
    for found, wanted in zip(actual, expected, strict=True):
        atol = looser * TOLERANCES[dtype] * (wanted.abs().max().item() + 1)
        torch.testing.assert_close(found.cpu().double(), wanted.double(), rtol=0, atol=atol)


def on_both(lengths, z, vectors):
    """Return the built-in layer's result and gradients, from the GPU and from the CPU's kernel,
    which computes in float64."""
    tensors = z, vectors, torch.randn(z.shape[1], dtype=vectors.dtype)
    upstream = torch.randn(len(lengths), z.shape[1]).to(z.dtype)

    def on(device, tensors):
        matrix = Adjacency(*edges(lengths), NUM_COLUMNS, device)
        return with_gradients(lambda *leaves: attend(matrix, *leaves), tensors, upstream, device)

    actual = on(GPU, tensors)
    assert actual[0].dtype == z.dtype
    return actual, on(torch.device("cpu"), [tensor.double() for tensor in tensors])


def inputs(num_heads, size, dtype):
    vectors = torch.randn(2, num_heads, size, dtype=torch.promote_types(dtype, torch.float32))
    return torch.randn(NUM_COLUMNS, num_heads * size).to(dtype), vectors / size**0.5


@pytest.mark.parametrize(
    ("dtype", "num_heads", "size"),
    [
        (torch.float64, 1, 1),
        (torch.float64, 3, 21),
        (torch.float32, 1, 131),
        (torch.bfloat16, 2, 5),
    ],
    ids=str,
)
def test_values_and_gradients_are_the_cpu_kernels(dtype, num_heads, size):
    assert_close(*on_both(LENGTHS, *inputs(num_heads, size, dtype)), dtype)


def test_a_head_that_no_tile_holds_takes_torchs_version():
    assert_close(*on_both([2, 0, 3], *inputs(1, tiles.MAX_WIDTH + 1, torch.float64)), torch.float64)


def test_the_shipped_tiles_give_the_same(monkeypatch):
    monkeypatch.undo()
    assert_close(*on_both([0, 9, 2, 0], *inputs(4, 16, torch.float32)), torch.float32)


def test_a_row_of_more_pieces_than_a_tile_has_entries(monkeypatch):
    monkeypatch.setattr("runners.kernels.device_sparse.PIECE", 4)
    monkeypatch.setattr("runners.kernels.gpu.pieces._PIECE", attention.tl.constexpr(4))
    monkeypatch.setitem(tiles.GATHERING_TILES, "attention", {64: tiles.Tile(16, 2, 64, 1)})
    assert_close(*on_both([1, 23, 0], *inputs(2, 7, torch.float64)), torch.float64)


@pytest.mark.parametrize("lengths", [[], [0, 0]], ids=str)
def test_without_edges_the_result_is_the_bias(lengths):
    actual, expected = on_both(lengths, *inputs(2, 3, torch.float32))
    torch.testing.assert_close([found.cpu().double() for found in actual], list(expected))


@pytest.mark.parametrize("shift", [-4096, 4096])
def test_huge_scores_neither_overflow_nor_vanish(shift):
    z, vectors = inputs(2, 4, torch.float32)
    z, vectors = (2 * z).round(), (4 * vectors).round() * 64
    z[:, ::4], vectors[:, :, 0] = 1, shift
    assert_close(*on_both([0, 5, PIECE * 2, 1], z, vectors), torch.float32, looser=200)


def test_not_a_number_reaches_the_rows_that_read_it():
    z, vectors = inputs(1, 4, torch.float32)
    z[9, 0] = float("nan")
    indices = np.full(2 * PIECE + 2, 4, np.int32)
    indices[PIECE + 7] = 9
    matrix = Adjacency(np.array([0, 0, 2 * PIECE + 1, 2 * PIECE + 2]), indices, NUM_COLUMNS, GPU)
    result = attend(matrix, z.to(GPU), vectors.to(GPU), torch.zeros(4, device=GPU))
    assert result.isnan().all(1).tolist() == [False, True, False]


@pytest.mark.parametrize("version", ["triton", "torch"])
@pytest.mark.parametrize("means", [gat_means, gatv2_means], ids=lambda means: means.__name__)
def test_another_slope_and_dropout_give_what_pygs_layers_do(version, means):
    lengths, shape, slope = [0, 3, 2 * PIECE + 5, 17], (3, 5), 0.1
    indptr, indices = edges(lengths)
    sources, targets = torch.tensor(indices).long(), torch.tensor(np.repeat(range(4), lengths))
    ids = torch.tensor([2**31 - 1, *range(70, 70 + NUM_COLUMNS - 1)])
    dropout = Dropout(keyed_hash(ids[sources], 0) ^ ids[targets], 0.4, 2**32 - 9)
    shapes = [(4, *shape), shape] if means is gatv2_means else [(NUM_COLUMNS, 3), (4, 3)]
    tensors = [torch.randn(size, dtype=torch.float64) for size in [(NUM_COLUMNS, *shape), *shapes]]

    def as_in_pyg(z, first, second):
        if means is gatv2_means:
            scores = (functional.leaky_relu(z[sources] + first[targets], slope) * second).sum(2)
        else:
            scores = functional.leaky_relu(first[sources] + second[targets], slope)
        weights = dropout(softmax(scores, targets, num_nodes=4))
        return z.new_zeros(4, *shape).index_add(0, targets, weights[:, :, None] * z[sources])

    def fused(*leaves):
        matrix = Adjacency(indptr, indices, NUM_COLUMNS, GPU)
        function = best(means) if version == "triton" else means
        return function(matrix, *leaves, slope, Dropout(ids.to(GPU), 0.4, dropout.key))

    upstream = torch.randn(4, *shape)
    actual = with_gradients(fused, tensors, upstream, GPU)
    assert_close(actual, with_gradients(as_in_pyg, tensors, upstream, "cpu"), torch.float64)
