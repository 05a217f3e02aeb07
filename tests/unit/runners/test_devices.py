"""What can be known of the GPU path without a GPU.

torch's `meta` device holds no values. A step that made a tensor on a fixed device, or read one
back on the host, raises there.
"""

from dataclasses import replace
from datetime import timedelta

import pytest
import torch

from runners.cache import Cache
from runners.comm.rendezvous import join
from runners.comm.topology import Topology, Transfer
from runners.comm.wire import Wire
from runners.datasets.prepare import prepare
from runners.job import Job
from runners.methods.table import METHODS
from runners.optimizer import FlatAdam
from runners.spec import make_spec
from runners.trainer import model_on_device
from runners.worker import make_context

META = torch.device("meta")


class FirstOfTwoServers(Topology):
    """Rank 0 of 2 x 1. Its peer asks for every row that it owns, and no tensor really travels."""

    def __init__(self, own):
        super().__init__(0, [1, 1], META, timedelta())
        self.own, self.devices = own, set()

    def begin(self, sends, receives, early=False):
        self.devices |= {
            t.device for t in (*sends.values(), *receives.values()) if t.is_floating_point()
        }
        return Transfer(lambda: None)

    def swap_ids(self, outgoing, ranks):
        return {peer: self.own for peer in ranks if peer != self.rank}


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "min-cover", "wire": "int8", "model": "deepgcn", "n_hidden": 128},
        {"method": "min-cover", "flexible_hop": 0, "recompute": True, "model": "gcnii"},
        {"method": "min-cover", "norm": "batch", "dtype": "bfloat16", "model": "gcn"},
        {"method": "full-batch", "wire": "bfloat16"},
        {"method": "flx", "flexible_hop": 1, "model": "gat"},
        {"method": "vertex-cut"},
        {"method": "cob", "fanout": 2},
        {"method": "eas"},
        {"method": "pipeline", "stages": 2},
        {"method": "bulk-sampling", "batch_size": 40},
    ],
    ids=lambda settings: " ".join(map(str, settings.values())),
)
def test_a_step_stays_on_its_device_and_never_waits_for_it(small_graph, settings, monkeypatch):
    spec = make_spec(dataset=str(small_graph), threads=1, no_eval=True, **settings).fitted([1, 1])
    context = make_context(
        Job(
            spec=make_spec(dataset="-", no_eval=True, threads=1),
            data=prepare(spec, [1, 1], Cache()),
        ),
        *join(""),
    )
    topology = FirstOfTwoServers(context.owned(context.dataset.train))
    monkeypatch.setattr(topology, "background", lambda: host_side(topology.own))
    context = replace(context, spec=spec, topology=topology)
    model = model_on_device(context)
    method = METHODS[spec.method](context, model, FlatAdam(model, 0.1, 0).gradients)
    topology.wire = spec.wire and Wire(spec.wire, 0)
    for loss in method.steps(0):
        method.sum_gradients()
        assert loss.device == META
    assert topology.devices == {META}


def host_side(own):
    topology = FirstOfTwoServers(own)
    topology.device = torch.device("cpu")
    return topology
