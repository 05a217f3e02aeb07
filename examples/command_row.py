"""A plain torch.distributed program as a row of a sweep: a linear classifier without the graph.

In configs.py: "methods": {"FLX": "flx", "linear": {"command": ["python", "command_row.py"]}}.
docs/experiments.md describes what it is given and what it must write.
"""

import json
import os
import time
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from scipy.sparse import csr_array

TRAIN, TEST = 1, 3

spec = json.loads(Path(os.environ["HALOGRAPH_SPEC"]).read_text())
data, sizes, device = spec["data"], spec["sizes"], torch.device(spec["device"])
if device.type == "cuda":
    torch.cuda.set_device(device)
dist.init_process_group(spec["backend"])
stored = {name: np.load(path, mmap_mode="r") for name, path in data["features"].items()}
features = stored.get("dense")
if features is None:
    features = csr_array((stored["data"], stored["indices"], stored["indptr"]), stored["shape"])


def own_share(role):
    """Return the features and labels of this rank's share of the vertices with `role`."""
    ids = np.flatnonzero(np.load(data["split"]) == role)[dist.get_rank() :: dist.get_world_size()]
    rows = features[ids] if "dense" in stored else features[ids].toarray()
    labels = np.load(data["labels"])[ids]
    return torch.tensor(rows, device=device), torch.tensor(labels, device=device).long()


def summed(tensor):
    dist.all_reduce(tensor)
    return tensor


torch.manual_seed(spec["seed"])
weights = torch.randn(sizes["num_features"], sizes["num_classes"]).mul(0.01).to(device)
rows, labels = own_share(TRAIN)
epoch_seconds = []
for _ in range(spec["n_epochs"]):
    started = time.perf_counter()
    errors = (rows @ weights).softmax(1) - torch.nn.functional.one_hot(labels, weights.shape[1])
    weights -= spec["lr"] * summed(rows.T @ errors) / sizes["num_train"]
    if device.type == "cuda":
        torch.cuda.synchronize()
    epoch_seconds.append(time.perf_counter() - started)

rows, labels = own_share(TEST)
num_correct = summed(((rows @ weights).argmax(1) == labels).sum()).item()
if dist.get_rank() == 0:
    metrics = {"epoch_seconds": epoch_seconds, "test_accuracy": num_correct / sizes["num_test"]}
    Path(os.environ["HALOGRAPH_OUT"], "metrics.json").write_text(json.dumps(metrics))
dist.destroy_process_group()
