import functools
import json

import numpy as np
import pytest
import torch
from parity.cases import COMMON, GRAPHS, RUNS, SHAPES, WEIGHTS
from scipy import sparse
from support.graphs import write_reddit
from support.shell import ROOT
from support.simulated_gpu import ENVIRONMENT

from ae.hosts.config import parse_config
from ae.hosts.site import open_site
from launcher.jobs.supervisor import supervise


def write_graph(path, toy):
    """With edge weights or sparse features where the name asks for them."""
    if path.name not in ("weighted", "words"):
        return write_reddit(path, toy)
    roles = enumerate(("train", "val", "test"), 1)
    arrays = {f"{name}_mask": toy.split == role for role, name in roles}
    if path.name == "weighted":
        arrays |= {"x": toy.features, "edge_weight": WEIGHTS}
    else:
        matrix = sparse.csr_array(toy.features)
        assert matrix.nnz < 0.15 * toy.features.size
        arrays |= {f"attr_{p}": getattr(matrix, p) for p in ("data", "indices", "indptr", "shape")}
    return np.savez(path, edge_index=np.stack([toy.sources, toy.targets]), y=toy.labels, **arrays)


@pytest.fixture(scope="session")
def traces(tmp_path_factory):
    """`traces(run, case)`. All cases of a run go together, the first time that one is asked for."""
    folder = tmp_path_factory.mktemp("parity")
    for name, toy in GRAPHS.items():
        write_graph(folder / name, toy)

    @functools.cache
    def failure_of(name):
        shape, device, backend, cases = RUNS[name]
        out, workers = folder / "runs" / name, SHAPES[shape]
        settings = {
            case: COMMON | own | {"dataset_path": str(folder)} for case, own in cases.items()
        }
        out.mkdir(parents=True)
        (out / "cases.json").write_text(json.dumps(settings))
        env = ENVIRONMENT if "simulated" in name else {"PYTHONPATH": str(ROOT / "tests")}
        hosts = [{"host": "sandbox", "workers": count} for count in workers]
        with open_site(parse_config({"hosts": hosts, "link": None, "env": env}, out)) as site:
            argv = ["parity.driver", str(out), device, backend]
            plan = site.plan(argv, [""] * len(workers), workers)
            return supervise(site.session, plan, out / "logs", lambda _, line: line)

    @functools.cache
    def trace(name, case):
        assert failure_of(name) is None, str(failure_of(name))
        out = folder / "runs" / name / case
        loaded = torch.load(out / "trace.pt", weights_only=False)
        outputs = out / ("embeddings.npy" if "links" in loaded else "logits.npy")
        return loaded | {"logits": torch.from_numpy(np.load(outputs))}

    return trace
