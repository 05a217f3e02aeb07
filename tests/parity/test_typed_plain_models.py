"""Plain models on typed graphs, against the same module in one process of PyG."""

import inspect

import pytest
import torch
from parity import typed_plain_models
from parity.cases import RUNS, TOLERANCE, spec_of
from parity.typed_cases import TYPED_PLAIN, TYPED_PLAIN_DROPOUT, typed_graphs
from support.devices import ON_GPU
from torch.nn import functional
from torch_geometric.transforms import ToUndirected


def cases_among(wanted):
    return [
        pytest.param(run, case, marks=ON_GPU if run == "nccl" else ())
        for run, (*_, cases) in RUNS.items()
        for case in cases
        if case in wanted
    ]


def module_and_call(spec, trace, table):
    """Return the user's module, and a function that calls it as its author would."""
    data = typed_graphs()[spec.dataset].clone()
    if any("edge_weight" in store for store in data.edge_stores):
        for store in data.edge_stores:
            store.edge_weight = store.get("edge_weight", torch.ones(store.num_edges))
    data = data if spec.directed else ToUndirected(merge=False)(data)
    data.apply(lambda values: values.to_dense().double() if values.is_floating_point() else values)
    data["venue"].x = table
    known = {
        "metadata": data.metadata(),
        "in_channels": data.num_node_features,
        "out_channels": trace["logits"].shape[1],
        "num_relations": len(data.edge_types),
        "num_node_types": len(data.node_types),
        "edge_dim": 2,
    }
    make = getattr(typed_plain_models, spec.model.rpartition(":")[2])
    names = inspect.signature(make).parameters
    width = max(data[name].num_features for name in ("author", "paper"))
    if "metadata" not in names:
        known["in_channels"] = width + table.shape[1]
    net = make(**{name: known[name] for name in names}).double()
    net.load_state_dict(trace["initial"])
    parameters = list(inspect.signature(net.forward).parameters)

    def call():
        if "metadata" not in names:
            flat = data.to_homogeneous(node_attrs=[], edge_attrs=[])
            rows = [functional.pad(x, (0, width - x.shape[1])) for x in data.x_dict.values()]
            flat.x = torch.block_diag(torch.cat(rows[:2]), table)
            stores = data.edge_stores
            attributes = [s.get("edge_attr", torch.zeros(s.num_edges, 2)) for s in stores]
            flat.edge_attr = torch.cat(attributes)
            return net(*(flat[name] for name in parameters))[flat.node_type == 1]
        keys = [name.removesuffix("_dict") for name in parameters]
        outputs = net(*(data if key == "data" else data.collect(key, True) for key in keys))
        return outputs["paper"] if isinstance(outputs, dict) else outputs

    return net, call


@pytest.mark.parametrize(("run", "case"), cases_among(TYPED_PLAIN.keys() - TYPED_PLAIN_DROPOUT))
def test_a_plain_model_matches_the_same_module_in_one_process(traces, run, case):
    trace, spec = traces(run, case), spec_of(case)
    table, papers = trace["initial_table"].clone(), typed_graphs()[spec.dataset]["paper"]
    net, call = module_and_call(spec, trace, table.requires_grad_())
    trained = dict(net.named_parameters()) | {"table": table}
    optimizer = torch.optim.Adam(trained.values(), spec.lr)
    for epoch, gradients in enumerate(trace["gradients"]):
        loss = functional.cross_entropy(call()[papers.train_mask], papers.y[papers.train_mask])
        true = torch.autograd.grad(loss, list(trained.values()), materialize_grads=True)
        assert trace["losses"][epoch] == pytest.approx(loss.item(), abs=1e-8)
        torch.testing.assert_close(gradients, dict(zip(trained, true, strict=True)), **TOLERANCE)
        for name, weight in trained.items():  # Adam would blow up the rounding of a zero gradient.
            weight.grad = gradients[name]
        optimizer.step()
    net.eval()
    first = trace["record"]["dataset"]["schema"]["types"][1]["start"]
    first = first if len(trace["logits"]) > papers.num_nodes else 0
    torch.testing.assert_close(trace["logits"][first:][: papers.num_nodes], call(), **TOLERANCE)
    assert trace["record"]["approximate"] is False


@pytest.mark.parametrize("case", TYPED_PLAIN_DROPOUT)
def test_dropout_of_vertices_and_edges_is_the_same_on_every_cluster(traces, case):
    alone, split = traces("typed-1x1", case), traces("typed-2x2", case)
    torch.testing.assert_close(split["gradients"], alone["gradients"], **TOLERANCE)
    assert split["record"]["approximate"] is False
    assert abs(split["losses"][0] - split["losses"][1]) > 1e-4  # With no learning, but new masks.


def test_a_layer_of_many_relations_is_one_hop_so_preloading_keeps_rows_off_the_slow_link(traces):
    trace = traces("typed-2x2", "flx2/plain-to_hetero")
    sent = sum(gradient.nbytes for gradient in trace["gradients"][0].values())
    assert trace["crossed"] <= 1.25 * 2 * 2 * sent  # Two epochs, two ways, and batch statistics.
