"""A user's loss, optimizer, metric and callback, against the same loop in plain PyG."""

import json
import os
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from support import user_functions
from support.graphs import random_graph, write_npz_with_split
from support.reference import Reference, whole_edges
from support.user_functions import by_position, focal, two_groups
from torch_geometric.nn import SAGEConv

import halograph
from ae.hosts import site
from runners.settings.spec import make_spec
from runners.step.embeddings import initial_rows

TOY = random_graph(80, train_share=0.4)
X, Y = torch.tensor(TOY.features).double(), torch.tensor(TOY.labels).long()
EDGES = whole_edges(TOY.sources, TOY.targets, len(Y))
FILE, LIMIT = user_functions.__file__, 0.05
COMMON = {"dtype": "float64", "threads": 1, "no_baselines": True, "method": "full-batch"}
BUILT_IN = {"model": "gcn", "n_hidden": 8, "n_layers": 3, "dropout": 0}
ADAMW = {"optimizer": "adamw", "weight_decay": 0.1}


class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first, self.second = SAGEConv(in_channels, 8), SAGEConv(8, out_channels)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


@pytest.fixture
def train(tmp_path, warm_sandboxes):
    graph = write_npz_with_split(tmp_path / "graph.npz", TOY)

    def train(servers, workers, **settings):
        cluster = halograph.Cluster(servers, workers)
        return halograph.train(graph, cluster, out=tmp_path / "run", **COMMON | settings)

    with mock.patch.object(site, "Session", warm_sandboxes.session_for):
        yield train


def plain_loop(forward, parameters, optimizer, num_epochs):
    losses = []
    for _ in range(num_epochs):
        optimizer.zero_grad()
        loss = focal(forward()[TOY.split == 1], Y[TOY.split == 1]).mean()
        loss.backward()
        assert torch.nn.utils.clip_grad_norm_(parameters, LIMIT) > LIMIT
        optimizer.step()
        losses.append(loss.item())
    return losses, forward().detach()


def built_in(num_features=20):
    torch.manual_seed(0)
    return Reference(make_spec(dataset="cora", **BUILT_IN), num_features, 3).double()


def assert_same(run, losses, logits):
    np.testing.assert_allclose(run.result["loss"], losses, atol=1e-8, rtol=0)
    np.testing.assert_allclose(run.logits(), logits, atol=1e-8, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2)])
@pytest.mark.parametrize("is_plain", [False, True])
def test_focal_loss_adamw_and_clipping_match_plain_pyg_across_a_resume(train, shape, is_plain):
    net, edges, model = built_in(), EDGES, BUILT_IN
    if is_plain:
        net, edges = (
            Net(20, 3).double(),
            EDGES[:, EDGES[0] != EDGES[1]],
        )
        model = {"model": Net}
    settings = model | ADAMW | {"loss": focal, "clip_grad_norm": LIMIT, "checkpoint_every": 3}
    train(*shape, n_epochs=3, init_from=net.state_dict(), **settings)
    run = train(*shape, n_epochs=6, init_from=net.state_dict(), resume=True, **settings)
    optimizer = torch.optim.AdamW(net.parameters(), 0.01, weight_decay=0.1)
    assert_same(run, *plain_loop(lambda: net(X, edges), list(net.parameters()), optimizer, 6))
    assert "Resuming from" in (run.folder / "logs/rank-0.log").read_text()


@pytest.mark.parametrize(
    "how", [{"offload": "host"}, {"method": "pipeline", "stages": 2, "chunks": 1}]
)
def test_the_norm_spans_stages_and_learned_embeddings(train, how):
    net, settings = built_in(24), BUILT_IN | {"optimizer": "sgd", "lr": 1, "weight_decay": 0.01}
    settings |= {"loss": f"{FILE}:focal", "metric": f"{FILE}:by_position", "clip_grad_norm": LIMIT}
    run = train(
        2, 1, n_epochs=3, learned_embeddings=4, init_from=net.state_dict(), **settings | how
    )
    rows = initial_rows(make_spec(dataset="cora"), np.arange(len(Y)), 4).double().requires_grad_()
    parameters = [*net.parameters(), rows]
    optimizer = torch.optim.SGD(parameters, 1, weight_decay=0.01)
    losses, logits = plain_loop(
        lambda: net(torch.cat([X, rows], 1), EDGES), parameters, optimizer, 3
    )
    assert_same(run, losses, logits)
    for split, role in (("val", 2), ("test", 3)):
        true = by_position(logits[TOY.split == role], Y[TOY.split == role])
        assert run.result[f"{split}_custom"] == pytest.approx(true.item(), abs=1e-7)


def test_a_callback_raises_and_then_stops_a_run_with_a_users_optimizer(train, tmp_path):
    net, seen = built_in(), []

    def on_epoch(figures):
        seen.append(figures)
        if len(seen) == 3:
            raise OSError("the tracker is down")
        return figures["epoch"] == 5 or "a handle"

    settings = BUILT_IN | {"loss": lambda o, y: focal(o, y), "optimizer": partial(two_groups)}
    settings |= {"clip_grad_norm": LIMIT, "checkpoint_every": 2, "init_from": net.state_dict()}
    with pytest.raises(OSError, match="the tracker is down"):
        train(2, 1, on_epoch=on_epoch, **settings)
    record = json.loads((tmp_path / "run/result.json").read_text())
    assert record["status"] == "failed" and "test_own_training.py, line" in record["error"]
    assert_no_process_is_left(tmp_path / "run")

    run = train(2, 1, on_epoch=on_epoch, resume=True, **settings)
    optimizer = two_groups(list(net.named_parameters()), 0.01)
    losses, logits = plain_loop(lambda: net(X, EDGES), list(net.parameters()), optimizer, 5)
    assert_same(run, losses, logits)
    assert [figures["epoch"] for figures in seen] == [1, 2, 3, 3, 4, 5]
    assert seen[-1]["loss"] == run.result["loss"][-1]
    assert run.result["stopped_early"] and run.result["status"] == "ok"


@pytest.mark.parametrize("kind", ["loss", "metric"])
def test_an_exception_names_its_line_and_keeps_the_checkpoint(train, tmp_path, kind):
    result = {"loss": "outputs.square()", "metric": "1.0"}[kind]
    checkpoints = str(tmp_path / "run/checkpoints")
    (tmp_path / "mine.py").write_text(
        f"import os\ndef f(outputs, labels):\n    assert not os.path.exists({checkpoints!r})\n"
        f"    return {result}\n"
    )
    with pytest.raises(halograph.HalographError, match=r"mine\.py, line 3: AssertionError"):
        train(2, 1, checkpoint_every=2, log_every=1, **{kind: f"{tmp_path}/mine.py:f"})
    assert os.listdir(checkpoints) == ["epoch-00000002.pt"]
    assert_no_process_is_left(tmp_path / "run")


def assert_no_process_is_left(folder):
    for rank in range(2):
        started = (folder / f"logs/rank-{rank}.log").read_text().partition("as pid ")[2]
        with pytest.raises(ProcessLookupError):
            os.kill(int(started.split()[0]), 0)
