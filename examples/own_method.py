"""A method of your own: rows from other servers are refreshed only every few epochs.

    halograph train --dataset synthetic-arxiv:0.05 --servers 2 --workers 2 \
        --method examples/own_method.py:PeriodicRefresh --refresh-every 4

docs/methods.md describes the interface. The idea of reusing stale rows is that of DistGNN
(Md et al., SC 2021) and SANCUS (Peng et al., VLDB 2022).
"""

from typing import ClassVar

import torch

from halograph import HaloMethod


class PeriodicRefresh(HaloMethod):
    """Rows inside a server travel in every epoch, and those between servers in every k-th.

    In the epochs between, a worker uses its last copies, which get no gradient. With
    `--refresh-every 1` this is exact training, as `halograph verify` shows.
    """

    options: ClassVar = {"refresh_every": 2}

    def set_up(self):
        if self.refresh_every < 1:
            raise ValueError("--refresh-every must be 1 or more")
        halo = self.worker.halo
        self.near = halo.only(lambda ids, crosses_servers: ~crosses_servers)
        self.far = halo.only(lambda ids, crosses_servers: crosses_servers)

    def begin_epoch(self):
        self.refreshes = self.epoch % self.refresh_every == 0

    def exchange_rows(self, layer: int, rows: torch.Tensor) -> torch.Tensor:
        if self.refreshes:
            # `state` goes into checkpoints, so a resumed run has the same copies.
            self.state[layer] = self.far.send(rows)()
        return self.near.send(rows)() + self.state[layer]

    def exchange_gradients(self, layer: int, gradients: torch.Tensor) -> torch.Tensor:
        halo = self.worker.halo if self.refreshes else self.near
        return halo.send_back(gradients)()
