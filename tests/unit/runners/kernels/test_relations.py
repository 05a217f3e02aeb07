"""Sums with a weight per relation, against a dense matrix per relation."""

import numpy as np
import pytest
import torch

from runners.kernels import dense, relations
from runners.kernels.base import host
from runners.kernels.cpu import relations as on_cpu
from runners.kernels.relations import RelationMatrix

CPU = torch.device("cpu")


def random_matrix(random, shape, num_relations, has_values):
    """It has empty rows, repeated entries, and a last relation without any."""
    lengths = random.integers(0, 9, shape[0]) * (random.random(shape[0]) < 0.8)
    rows, count = np.repeat(np.arange(shape[0]), lengths), lengths.sum()
    columns, kinds = (
        random.integers(shape[1], size=count),
        random.integers(num_relations, size=count),
    )
    values = random.random(count) if has_values else None
    matrices = np.zeros((num_relations + 1, *shape))
    np.add.at(matrices, (kinds, rows, columns), 1 if values is None else values)
    indptr = np.append(0, lengths.cumsum())
    return RelationMatrix(indptr, columns, kinds, shape[1], CPU, values), torch.from_numpy(matrices)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_the_product_and_its_gradients(monkeypatch, dtype, is_compiled):
    monkeypatch.setattr(relations, "_GROUPS_PER_THREAD", 7)
    if is_compiled:
        monkeypatch.setattr(dense, "_MIN_WORK", 0)
        monkeypatch.setattr(dense, "_HAS_NATIVE_BFLOAT16", False)
        monkeypatch.setattr(on_cpu, "_ROWS_AT_ONCE", 4)
        monkeypatch.setattr(host, "_MIN_WORK_PER_THREAD", 1)
        monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    for seed in range(8):
        random = np.random.default_rng(seed)
        num_rows, num_columns, in_width, out_width = random.integers(1, 45, 4).tolist()
        shape = num_rows * (seed > 0), num_columns
        matrix, matrices = random_matrix(random, shape, 1 + seed, seed % 2)
        sizes = (num_columns, in_width), (len(matrices), out_width, in_width), (shape[0], out_width)
        x, weights, onto = (torch.from_numpy(random.normal(size=size)).to(dtype) for size in sizes)
        leaves = [leaf.double().requires_grad_() for leaf in (x, weights, onto)]
        true = leaves[2] + torch.einsum("rvu,ui,roi->vo", matrices, *leaves[:2])
        found = matrix.product(leaves[0].to(dtype), leaves[1], leaves[2].to(dtype, copy=True))
        pairs = zip(
            [found.double(), *torch.autograd.grad(found, leaves, onto)],
            [true, *torch.autograd.grad(true, leaves, onto.double())],
            strict=True,
        )
        for ours, expected in pairs:
            assert (ours - expected).norm() <= 4 * torch.finfo(dtype).eps * expected.norm()


def test_backward_keeps_only_the_rows_and_the_weights():
    matrix, matrices = random_matrix(np.random.default_rng(0), (30, 40), 20, has_values=False)
    x, weights, kept = torch.ones(40, 3), torch.ones(len(matrices), 2, 3, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: kept.append(saved.shape), id):
        matrix.product(x, weights)
    assert kept == [x.shape, weights.shape]
