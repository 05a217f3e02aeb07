"""Times the epochs of a peer's model."""

import runpy
import time
import warnings
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import torch
from torch import Tensor

from benchmarks.common import ROOT
from benchmarks.peers.models import HIDDEN, PeerData, load, peer_training, training_step
from benchmarks.peers.typed import typed_training

_PLAIN_FILE = ROOT / "examples/plain.py"
PLAIN_MODEL = f"{_PLAIN_FILE}:Gcn"


def epoch_seconds(trainer: str, settings: Mapping[str, Any], num_epochs: int) -> float:
    """Return the median epoch after the first. `trainer` is plain, to-hetero or one of `PEERS`."""
    warnings.simplefilter("ignore")
    torch.manual_seed(settings["seed"])
    dataset, seconds = load(**settings), []
    if trainer == "to-hetero":
        train = typed_training(dataset)
    elif trainer == "plain":
        train = _plain_training(PeerData.of(dataset))
    else:
        train = peer_training(trainer, PeerData.of(dataset), "cpu")
    for _ in range(num_epochs):
        started = time.perf_counter()
        train()
        seconds.append(time.perf_counter() - started)
    return median(seconds[1:])


def _plain_training(data: PeerData) -> Callable[[], Tensor]:
    """The class that Halograph trains unchanged, with the `edge_index` that it was written for."""
    net = runpy.run_path(str(_PLAIN_FILE))["Gcn"](data.features.shape[1], data.num_classes, HIDDEN)
    edges = data.edge_index("cpu")
    return training_step(
        net.parameters(), lambda: net(data.features, edges)[data.training], data.labels
    )
