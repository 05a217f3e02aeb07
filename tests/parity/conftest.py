import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from parity.cases import CASES, COMMON, GRAPHS, SHAPES, WEIGHTS
from support.graphs import write_reddit
from support.shell import Shell


@pytest.fixture(scope="session")
def traces(tmp_path_factory):
    """`traces(shape, case)`. All cases of a shape run together, the first time one is asked for."""
    folder = tmp_path_factory.mktemp("parity")
    for name, toy in GRAPHS.items():
        if name != "weighted":
            write_reddit(folder / name, toy)
            continue
        masks = {
            f"{own}_mask": toy.split == role for role, own in enumerate(("train", "val", "test"), 1)
        }
        edges = {"edge_index": np.stack([toy.sources, toy.targets]), "edge_weight": WEIGHTS}
        np.savez(folder / name, x=toy.features, y=toy.labels, **edges, **masks)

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
            return shell.halograph("launch -- python", driver, "cases.json", shape).finish()

    def trace(shape, case):
        assert run(shape).code == 0, run(shape).output
        loaded = torch.load(folder / shape / case / "trace.pt")
        return loaded | {"logits": torch.from_numpy(np.load(folder / shape / case / "logits.npy"))}

    return trace
