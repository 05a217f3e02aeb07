import functools
import json
import os
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from filelock import FileLock
from parity.cases import COMMON, GRAPHS, RUNS, SHAPES, WEIGHTS
from parity.typed_cases import typed_graphs
from scipy import sparse
from support.graphs import write_reddit
from support.shell import ROOT
from support.simulated_gpu import ENVIRONMENT
from support.typed import saved

from ae.hosts.config import parse_config
from ae.hosts.site import open_site
from launcher.jobs.supervisor import supervise

_MORE_IMPORTS = ("parity.cases", "runners.datasets.prepare", "scipy.optimize")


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


class Runner:
    """Starts the driver. Runs share a site, so that all their ranks share one import."""

    def __init__(self, graphs, sites):
        self._graphs, self._sites = graphs, sites
        self._site = functools.cache(self._open_site)

    def _open_site(self, is_simulated):
        env = ENVIRONMENT if is_simulated else {"PYTHONPATH": str(ROOT / "tests")}
        hosts = ["sandbox"] * max(map(len, SHAPES.values()))
        config = parse_config({"hosts": hosts, "link": None, "env": env}, self._graphs)
        return self._sites.enter_context(open_site(config))

    def run_once(self, out):
        """Fill the folder `out` with the run of its name, unless another test process has."""
        out.mkdir(parents=True, exist_ok=True)
        failure = out / "failure.txt"
        with FileLock(out / "lock"):
            if not failure.exists():
                failure.write_text("The run was interrupted, or timed out.")
                failure.write_text(str(self._run(out) or ""))
        assert not failure.read_text(), failure.read_text()

    def _run(self, out):
        shape, device, backend, cases = RUNS[out.name]
        data, workers = {"dataset_path": str(self._graphs)}, SHAPES[shape]
        settings = {case: COMMON | cases[case] | data for case in cases}
        (out / "cases.json").write_text(json.dumps(settings))
        is_simulated = "simulated" in out.name
        site = self._site(is_simulated)
        plan = site.plan(["parity.driver", str(out), device, backend], [""] * len(workers), workers)
        if device == "cpu" or is_simulated:  # No fork can use CUDA if an import has started it.
            plan = replace(plan, preload=(*plan.preload, *_MORE_IMPORTS))
        return supervise(site.session, plan, out / "logs", lambda _, line: line)


@pytest.fixture(scope="session")
def traces(tmp_path_factory):
    """`traces(run, case)`. All cases of a run go together, the first time that one is asked for."""
    graphs = tmp_path_factory.mktemp("parity")
    for name, toy in GRAPHS.items():
        write_graph(graphs / name, toy)
    for name, data in typed_graphs().items():
        saved(data, graphs).rename(graphs / f"{name}.npz")
    base = tmp_path_factory.getbasetemp()
    runs = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "parity-runs"

    @functools.cache
    def trace(name, case):
        runner.run_once(runs / name)
        out = runs / name / case
        loaded = torch.load(out / "trace.pt", weights_only=False)
        outputs = out / ("embeddings.npy" if "links" in loaded else "logits.npy")
        return loaded | {"logits": torch.from_numpy(np.load(outputs))}

    with ExitStack() as sites:
        runner = Runner(graphs, sites)
        yield trace
