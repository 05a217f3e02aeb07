"""What can be known of the GPU path without a GPU.

torch's `meta` device holds no values. A step that made a tensor on a fixed device, or read one
back on the host, raises there. A copy to it shows whether the host would wait.
"""

from dataclasses import replace
from datetime import timedelta

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from runners.cache import Cache
from runners.comm.rendezvous import join
from runners.comm.topology import Topology, Transfer
from runners.comm.wire import Wire
from runners.datasets.prepare import prepare
from runners.exits import reporting_errors
from runners.job import Job
from runners.kernels.device_sparse import DeviceMatrix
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

    def any(self, flag, ranks):
        return flag


class NoBlockingCopies(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator is torch.ops.aten._to_copy.default and args[0].device != result.device:
            assert kwargs.get("non_blocking")
        return result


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
    with NoBlockingCopies():
        for loss in method.steps(0):
            method.sum_gradients()
            assert loss.device == META
    assert topology.devices == {META}


def test_a_block_that_was_sampled_on_a_device_is_used_without_waiting_for_it():
    indptr, columns = (torch.empty(size, dtype=torch.int64, device=META) for size in (4, 9))
    matrix = DeviceMatrix(indptr, columns, torch.empty(9, device=META), 5)
    x = torch.empty(5, 2, device=META, requires_grad=True)
    (matrix @ x).sum().backward()
    assert (x.grad.shape, matrix.row_sums().shape, matrix.edge_index.shape) == (
        (5, 2),
        (3,),
        (2, 9),
    )


@pytest.mark.parametrize("allocate", [torch.empty, bytearray])
def test_running_out_of_memory_is_a_message(allocate, capsys):
    with pytest.raises(SystemExit), reporting_errors():
        allocate(2**58)
    assert "Out of memory. Use more servers" in "".join(capsys.readouterr())


def host_side(own):
    topology = FirstOfTwoServers(own)
    topology.device = torch.device("cpu")
    return topology
