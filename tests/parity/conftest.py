import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from parity.cases import CASES, COMMON, GRAPHS, SHAPES, WEIGHTS
from scipy import sparse
from support.graphs import write_reddit
from support.shell import Shell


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
    """`traces(shape, case)`. All cases of a shape run together, the first time one is asked for."""
    folder = tmp_path_factory.mktemp("parity")
    for name, toy in GRAPHS.items():
        write_graph(folder / name, toy)

    @functools.cache
    def run(shape):
        cases = CASES[shape]
        settings = {
            name: COMMON | case | {"dataset_path": str(folder)} for name, case in cases.items()
        }
        (folder / "cases.json").write_text(json.dumps(settings))
        with Shell(folder) as shell:
            shell.config(
                hosts=[{"host": "sandbox", "workers": n} for n in SHAPES[shape]], link=None
            )
            driver = Path(__file__).with_name("driver.py")
            return shell.halograph("launch -- python", driver, "cases.json", shape).finish(540)

    def trace(shape, case):
        assert run(shape).code == 0, run(shape).output
        loaded = torch.load(folder / shape / case / "trace.pt")
        return loaded | {"logits": torch.from_numpy(np.load(folder / shape / case / "logits.npy"))}

    return trace
