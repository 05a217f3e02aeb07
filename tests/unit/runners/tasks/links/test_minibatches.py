"""A minibatch of links against PyG on the graph that lacks its edges."""

import numpy as np
import pytest
import torch
from support.alone import make_trainer
from support.cluster import assert_same_step, first_step, on_trainers, whole_step
from support.devices import ON_GPU
from support.reference import Reference, whole_edges
from torch.func import functional_call
from torch.nn.functional import softplus

from runners.tasks.links.pools import Pools

MODEL = {"task": "link", "model": "graphsage", "n_layers": 2, "dropout": 0, "fanout": -1}


def recorded(trainer):
    """The first step, and each step's examples with their draw and the edges of its blocks."""
    examples, method, steps, edges = trainer.method.task.minibatch_examples, trainer.method, {}, []
    objective, batches = examples.objective, method.batches

    def noting(model, ids, draw, *more):
        found = objective(model, ids, draw, *more)
        steps[id(found)] = ids, draw, found
        return found

    def noting_blocks(epoch):
        for batch in batches(epoch):
            edges.append(
                (*steps[id(batch.objective)][:2], set().union(*map(pairs_in, batch.blocks)))
            )
            yield batch

    examples.objective, method.batches = noting, noting_blocks
    if hasattr(method, "_deal"):  # cob has dealt its first batch already.
        method._deal.cache_clear()
    return first_step(trainer) | {"steps": edges, "task": method.task}


def pairs_in(block):
    """Each input row's id is a one-hot row, so a sum names the neighbours."""
    sums = block.sum_neighbours(torch.eye(40).double()[block.inputs.ids])
    rows, columns = sums.nonzero().T
    return set(map(frozenset, zip(block.outputs.ids[rows].tolist(), columns.tolist(), strict=True)))


@pytest.mark.parametrize(
    ("workers", "method", "loss"),
    [
        ([2, 1], "cob", "bce"),
        ([2], "cob", "softmax"),
        ([2, 1], "bulk-sampling", "softmax"),
        ([1], "bulk-sampling", "bce"),
    ],
)
def test_a_step_is_pyg_s_without_the_scored_edges(tmp_path, workers, method, loss):
    random = np.random.default_rng(0)
    x = random.normal(size=(40, 3)).astype(np.float32)
    np.savez(tmp_path / "g.npz", edge_index=random.integers(40, size=(2, 150)), x=x)
    settings = {"method": method, "link_loss": loss, "batch_size": 20, "learned_embeddings": 2}
    of_ranks = on_trainers(
        tmp_path, workers, recorded, dataset=str(tmp_path / "g.npz"), **MODEL, **settings
    )
    task = of_ranks[0]["task"]
    spec, links = task.context.spec, task.context.dataset.links
    used = np.concatenate([ids for rank in of_ranks for ids, *_ in rank["steps"]])
    assert sorted(used) == list(range(links.train.shape[1]))
    for ids, _, in_blocks in (step for rank in of_ranks for step in rank["steps"]):
        assert not in_blocks & set(map(frozenset, links.train[:, ids].T.tolist()))
        assert in_blocks or not len(ids)

    value, weights, gradients = whole_step(of_ranks)
    inputs = torch.cat([torch.tensor(x).double(), weights["table"]], 1)
    of_model = {name: weight for name, weight in weights.items() if name != "table"}
    known, total, count = set(map(frozenset, links.train.T.tolist())), 0, 0
    sharing = np.split(of_ranks, np.cumsum(workers)[:-1]) if method == "cob" else np.c_[of_ranks]
    for ranks in sharing:
        ids = np.concatenate([rank["steps"][0][0] for rank in ranks])
        draw, count = ranks[0]["steps"][0][1], count + len(ids)
        edges = whole_edges(*np.delete(links.train, ids, axis=1), 40)
        z = functional_call(Reference(spec, 5, 6).double(), of_model, (inputs, edges))
        negatives = task.minibatch_examples._negatives(ids, draw).T.tolist()
        for (a, b), negative in zip(links.train[:, ids].T.tolist(), negatives, strict=True):
            if loss == "softmax":
                pool = Pools(links, spec).of_softmax(draw)[0].tolist()
                others = [other for other in pool if other != a and {a, other} not in known]
                total -= (z[[b, *others]] @ z[a]).log_softmax(0)[0]
            else:
                counts = len(set(negative)) == 2 and set(negative) not in known
                total += (softplus(-z[a] @ z[b]) + counts * softplus(z[negative].prod(0).sum())) / 2
    assert_same_step(value, gradients, total / count, weights)


def test_only_the_rows_in_use_are_updated_as_by_sparse_adam(tmp_path):
    np.savez(tmp_path / "g.npz", edge_index=np.random.default_rng(0).integers(200, size=(2, 150)))
    settings = {"method": "bulk-sampling", "batch_size": 9, "learned_embeddings": 2, "n_layers": 1}

    def program(trainer):
        table = trainer.method.store.embeddings.table
        ours = table.detach().clone().requires_grad_()
        optimizer = torch.optim.SparseAdam([ours], 0.1)
        for step, _ in enumerate(trainer.steps(0), 1):
            used = trainer.method.store.embeddings.in_use
            assert table.grad[used].count_nonzero() == table.grad.count_nonzero() > 0
            assert len(used) < len(table) / 2
            ours.grad = torch.sparse_coo_tensor(
                used[None], table.grad[used], table.shape, check_invariants=True
            )
            optimizer.param_groups[0]["eps"] = 1e-8 * (1 - 0.999**step) ** 0.5  # As in Adam.
            optimizer.step()
        torch.testing.assert_close(table, ours)

    graph = {"dataset": str(tmp_path / "g.npz"), "lr": 0.1}
    on_trainers(tmp_path, [1], program, **graph, **MODEL | settings)


@pytest.mark.parametrize(
    "method", [pytest.param(m, marks=ON_GPU) for m in ("cob", "bulk-sampling")]
)
def test_a_gpu_recommends_as_a_cpu_does(tmp_path, method):
    edges = np.random.default_rng(0).integers(15, size=(2, 90)) + np.array([[0], [15]])
    np.savez(tmp_path / "g.npz", edge_index=edges)
    settings = {"task": "link", "method": method, "batch_size": 30, "n_layers": 2, "n_epochs": 2}

    def trained(device):
        trainer = make_trainer(tmp_path, dataset=str(tmp_path / "g.npz"), device=device, **settings)
        trainer.train()
        return trainer.record

    cpu, gpu = (trained(device) for device in ("cpu", "cuda"))
    assert gpu.loss == pytest.approx(cpu.loss) and gpu.val_scores == pytest.approx(cpu.val_scores)
