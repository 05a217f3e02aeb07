"""Both versions of each GPU kernel, against the CPU's kernels and against dense products."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy import sparse
from support.devices import GPU, ON_GPU

from runners.base.errors import UserError
from runners.base.keys import keyed_hash
from runners.graph.csr import CsrGraph, as_ids
from runners.kernels.activation import norm_relu_dropout
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.chosen import best, replacements
from runners.kernels.device_sparse import PIECE, DeviceMatrix
from runners.kernels.dropout import Dropout
from runners.kernels.gpu import trial
from runners.kernels.gpu.cases import CASES
from runners.kernels.loss import cross_entropy
from runners.kernels.subsets import draw_subsets
from runners.sampling.neighbours import sample_neighbours

pytestmark = ON_GPU

TOLERANCES = {torch.float32: 1e-5, torch.float64: 1e-12, torch.bfloat16: 2e-2}
# Rows that end before, at and after the end of a piece, start at one, and span several.
LENGTHS = [0, 3, PIECE - 3, PIECE, 0, 1, PIECE + 1, 3 * PIECE + 7, PIECE - 1, 0, 17]


@pytest.fixture(autouse=True)
def _fresh_choices():
    torch.manual_seed(0)
    yield
    replacements.clear()
    trial._try.cache_clear()


@pytest.fixture(params=["triton", "torch"])
def version(request):
    if request.param == "triton":
        replacements.update({case.torch_version: trial._load(case) for case in CASES.values()})


def assert_close(actual, expected, dtype):
    for found, other in zip(actual, expected, strict=True):
        largest = other.abs().max().item() if other.numel() else 0
        atol = TOLERANCES[dtype] * (largest + 1)
        torch.testing.assert_close(found.cpu().double(), other.double(), rtol=0, atol=atol)


def with_gradients(function, tensors, device, upstream=None):
    leaves = [tensor.detach().to(device).requires_grad_() for tensor in tensors]
    result = function(*leaves)
    upstream = None if upstream is None else upstream.to(device, result.dtype)
    return result, *torch.autograd.grad(result, leaves, upstream)


def hubs(is_weighted, num_columns=9):
    random, indptr = np.random.default_rng(0), np.cumsum([0, *LENGTHS])
    indices = random.integers(num_columns - 1, size=indptr[-1], dtype=np.int32)
    indices[::2] = 0  # A hub of the transpose. The last column stays empty.
    values = random.integers(1, 9, len(indices)) / 4 if is_weighted else None
    parts = np.ones(len(indices)) if values is None else values, indices, indptr
    full = sparse.csr_array(parts, (len(LENGTHS), num_columns)).toarray()
    return (indptr, indices, values), torch.tensor(full)


@pytest.mark.parametrize(
    ("dtype", "width", "is_weighted", "is_sampled"),
    [
        (torch.float64, 1, True, False),
        (torch.float64, 70, False, True),
        (torch.float32, 64, True, True),
        (torch.bfloat16, 47, False, False),
        (torch.float32, 7, False, False),
    ],
    ids=str,
)
def test_aggregation_with_hubs_and_empty_rows(version, dtype, width, is_weighted, is_sampled):
    (indptr, indices, values), full = hubs(is_weighted)
    matrix = Adjacency(indptr, indices, 9, GPU, values)
    if is_sampled:  # Then the host knows neither the rows' lengths nor the transpose.
        whole = matrix.on_device
        matrix = DeviceMatrix(whole.indptr, whole.indices, whole.values, 9)
        assert_close([matrix.row_sums()], [full.sum(1)], torch.float64)
    x, onto, upstream = (torch.randn(n, width).to(dtype) for n in (9, len(full), len(full)))
    scale = torch.rand(len(full), 1).to(dtype)
    actual = with_gradients(
        lambda x, onto: matrix.scaled_product(x, scale.to(GPU), onto.clone()),
        [x, onto],
        GPU,
        upstream,
    )
    expected = with_gradients(
        lambda x, onto: scale * (full @ x) + onto, [x.double(), onto.double()], "cpu", upstream
    )
    assert actual[0].dtype == dtype
    assert_close(actual, expected, dtype)


def test_a_hub_is_summed_in_float32_and_alike_every_time(version):
    count = 8 * PIECE + 1
    matrix = Adjacency(np.array([0, count]), np.arange(count), count, GPU)
    ones = torch.ones(count, 2, dtype=torch.bfloat16, device=GPU)
    assert matrix.multiply(ones).tolist() == [[2048, 2048]]  # A bfloat16 sum would stop at 256.
    x = torch.randn(count, 2).to(GPU)
    assert torch.equal(matrix.multiply(x), matrix.multiply(x))


@pytest.mark.parametrize("key", [0, 1, 2**31, 2**32 - 1])
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_masks_are_the_cpus(version, key, dtype):
    ids = torch.tensor([0, 1, 65535, 65536, 12345678, 2**31 - 1, *range(70, 99)])
    here, there = Dropout(ids, 0.3, key), Dropout(ids.to(GPU), 0.3, key)
    ones = torch.ones(len(ids), 131, dtype=dtype)
    assert torch.equal(there(ones.to(GPU)).cpu(), here(ones))
    weight, bias = torch.zeros(131, device=GPU), torch.ones(131, device=GPU)
    assert torch.equal(norm_relu_dropout(ones.to(GPU), weight, bias, there).cpu(), here(ones))


@pytest.mark.parametrize("probability", [0, 0.5])
@pytest.mark.parametrize("shape", [(0, 8), (3, 3), (150, 47), (5, 600)], ids=str)
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_the_activation_and_its_gradients_are_the_cpus(
    version, probability, shape, dtype, monkeypatch
):
    monkeypatch.setattr("runners.kernels.gpu.activation.MOST_PROGRAMS", 2)
    kind, ids = torch.promote_types(dtype, torch.float32), torch.arange(shape[0]) * 7
    x, upstream = torch.randn(2, *shape).to(dtype)
    tensors = [x, *torch.randn(2, shape[1]).to(dtype).to(kind)]

    def activated(x, weight, bias):
        return norm_relu_dropout(x, weight, bias, Dropout(ids.to(x.device), probability, 9))

    results = (with_gradients(activated, tensors, device, upstream) for device in (GPU, "cpu"))
    assert_close(*results, dtype)


def test_not_a_number_reaches_the_loss(version):
    x, ones = torch.tensor([[1, float("nan")], [1, 2]], device=GPU), torch.ones(2, device=GPU)
    rows = norm_relu_dropout(x, ones, ones, None)
    assert rows.isnan().any(1).tolist() == [True, False]
    assert best(cross_entropy)(rows, torch.tensor([0, 1], device=GPU), 2).isnan()


@pytest.mark.parametrize(("num_rows", "num_labels"), [(0, 0), (4, 0), (70, 70), (70, 33)])
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_the_loss_and_its_gradient_are_the_cpus(version, num_rows, num_labels, dtype):
    logits, labels = (40 * torch.randn(num_rows, 41)).to(dtype), torch.randint(41, (num_labels,))
    actual = with_gradients(lambda x: 3 * best(cross_entropy)(x, labels.to(GPU), 7), [logits], GPU)
    assert_close(
        actual, with_gradients(lambda x: 3 * cross_entropy(x, labels, 7), [logits], "cpu"), dtype
    )


@pytest.mark.parametrize("count", [0, 1, 5, 33])
def test_subsets_are_the_hosts(version, count):
    degrees = np.array([0, 1, 5, 6, 7, 34, 40, 1000, 0])
    indptr, vertices = np.cumsum([0, *degrees]), as_ids(np.arange(len(degrees)))
    graph = CsrGraph(indptr, as_ids(np.concatenate([np.arange(degree) for degree in degrees])))
    edges = sample_neighbours(graph, vertices, count, 2**32 - 3)
    streams = keyed_hash(torch.arange(len(degrees)), 2**32 - 3)
    drawn = best(draw_subsets)(torch.tensor(degrees).to(GPU), streams.to(GPU), count).tolist()
    for row, (start, stop) in enumerate(pairwise(edges.indptr)):
        assert drawn[row][: degrees[row]] == edges.sources[start + 1 : stop].tolist()


def choose(monkeypatch, wanted, width=8, **replaced):
    """With kernels `replaced` by functions of the real kernel and its arguments."""
    monkeypatch.setenv(trial.KERNELS_VARIABLE, wanted)
    cases = {name: CASES[name] for name in ("dropout", "activation", "subsets")}
    for name, change in replaced.items():
        real = trial._load(cases[name])
        target = f"runners.kernels.gpu.{cases[name].kernel}"
        monkeypatch.setattr(target, lambda *given, real=real, change=change: change(real, *given))
    return trial.choose_kernels(cases, GPU, torch.float32, width, 3)


def is_in_use(name):
    return best(CASES[name].torch_version) is not CASES[name].torch_version


def test_a_kernel_with_other_masks_is_replaced(monkeypatch):
    def wrong(real, x, mask):
        return real(x, replace(mask, key=5))

    outcomes = choose(monkeypatch, "triton", dropout=wrong)
    assert (outcomes["dropout"]["ran"], outcomes["dropout"]["failed"]) == ("torch", True)
    assert "differs from torch's" in outcomes["dropout"]["reason"]
    assert (is_in_use("dropout"), is_in_use("activation")) == (False, True)


def test_a_kernel_with_a_wrong_gradient_is_replaced(monkeypatch):
    def wrong(real, x, weight, bias, mask):
        return real(x, weight, 2 * bias - bias.detach(), mask)

    assert choose(monkeypatch, "triton", activation=wrong)["activation"]["failed"]


def test_a_kernel_that_cannot_run_is_replaced(monkeypatch):
    outcome = choose(monkeypatch, "triton", width=4097)["activation"]
    assert (outcome["ran"], is_in_use("activation")) == ("torch", False)
    assert "up to 4096" in outcome["reason"]


def test_a_kernel_with_one_other_draw_is_replaced(monkeypatch):
    def wrong(real, sizes, streams, count):
        return real(sizes, streams, count).index_fill(0, sizes.argmax(), 0)

    assert choose(monkeypatch, "auto", subsets=wrong)["subsets"]["failed"]


def test_correct_kernels_run_however_slow_they_are_unless_turned_off(monkeypatch):
    """In the interpreter, they would lose any race."""
    assert {outcome["ran"] for outcome in choose(monkeypatch, "auto").values()} == {"triton"}
    assert {choice["ran"] for choice in choose(monkeypatch, "torch").values()} == {"torch"}
    assert not replacements
    with pytest.raises(UserError, match="triton or torch"):
        choose(monkeypatch, "fast")
