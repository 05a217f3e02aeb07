"""A user's module with `forward(x, blocks)` as a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np
import torch
from torch import Tensor, nn

from runners.base.errors import UserError
from runners.base.keys import make_key
from runners.blocks.blank_block import BlankBlock
from runners.blocks.block import Block, Rows
from runners.blocks.layout import LayerRule, LayoutBuilder
from runners.blocks.whole_graph import WholeGraph
from runners.comm.topology import Topology
from runners.graph.csr import Ids
from runners.kernels.sparse_rows import ModelInput
from runners.models.layers import BatchNorm
from runners.models.randomness import seed_torch
from runners.models.trial_graph import TrialGraph
from runners.models.user.block import UserBlock
from runners.models.user.model import UserModel


class BlockModel(UserModel):
    def forward(self, x: ModelInput, blocks: Sequence[Block], dropout_key: int = 0) -> Tensor:
        h, rows = x.to_dense(), blocks[-1].outputs
        for module in self.net.modules():
            if isinstance(module, _ClusterNorm):
                module.rows = rows
        if self.training and self.draws:  # torch's own dropout then repeats after a resume.
            seed_torch(make_key(dropout_key, rows.topology.rank), h.device)
        keys = (make_key(dropout_key, site) for site in count()) if self.training else None
        with self._autocast(h), self._without_caches():
            given = [UserBlock(block, h.dtype, keys) for block in blocks]
            outputs: Tensor = self._as_rows(self.net(h, given))
        return outputs

    def on_whole_graph(self, trial: TrialGraph) -> Tensor:
        block = WholeGraph.of_view(trial.view, np.arange(len(trial.x), dtype=np.int32))
        return self.forward(trial.x, [block] * self.num_layers)

    def split(
        self, trial: TrialGraph, topology: Topology, local: Ids, wanted: Ids
    ) -> tuple[Tensor, Sequence[Block]]:
        others = np.setdiff1d(local, wanted) if self._spec.norm == "batch" else local[:0]
        rules = [LayerRule(trial.view.graph.neighbours, within_server=False)] * self.num_layers
        layout = LayoutBuilder(trial.view, topology).build(np.concatenate([wanted, others]), rules)
        return trial.x[layout.input_ids], layout.blocks

    @torch.no_grad()
    def _try_out(self, num_features: int, num_classes: int) -> None:
        sizes, host = range(self.num_layers + 2, 1, -1), torch.device("cpu")
        blanks = [BlankBlock.of(size, size - 1, host, degree=2) for size in sizes[:-1]]
        if self.schema:
            view = TrialGraph.made_up(1, self.schema).view
            ids = np.arange(sizes[0], dtype=np.int32) % len(view.owners)
            blanks = [blank.typed_as(view, ids[: len(blank.inputs)]) for blank in blanks]
        blocks = [UserBlock(blank, torch.float32, None) for blank in blanks]
        x = torch.ones(sizes[0], num_features)
        advice = (
            f"--n-layers {self._spec.n_layers} with --n-linear {self._spec.n_linear} gives it "
            f"{self.num_layers} blocks, one per convolution"
        )
        try:
            with self._without_caches():
                logits = self._as_rows(self.net.eval()(x, blocks))
        except (IndexError, ValueError) as error:
            raise UserError(f"{type(error).__name__}: {error}. {advice}.").with_traceback(
                error.__traceback__
            ) from None
        self.net.train()
        self.reads_rows = any(block._reads_rows for block in blocks)
        if (num_used := sum(bool(blank.exchanged) for blank in blanks)) < self.num_layers:
            wanted = num_used + self._spec.n_linear
            fix = (
                f"Give --n-layers {wanted}." if num_used else "Call their gather() or aggregate()."
            )
            raise UserError(f"{advice}, but it uses {num_used}. {fix}")
        self._check_output(x, logits, (sizes[-1], num_classes), "target of the last block")
        self._replace_batch_norms(self.net)

    @contextmanager
    def _without_caches(self) -> Iterator[None]:
        """Undo what PyG's layers cache in here, since the next call may have other blocks."""
        layers = [module for module in self.net.modules() if getattr(module, "cached", False)]
        yield
        for layer in layers:
            for name in vars(layer).keys() & {"_cached_edge_index", "_cached_x", "_cached_h"}:
                setattr(layer, name, None)

    def _replace_batch_norms(self, parent: nn.Module) -> None:
        for name, child in parent.named_children():
            if not isinstance(child, nn.BatchNorm1d):
                self._replace_batch_norms(child)
                continue
            if self._spec.norm != "batch":
                raise UserError("batch norm needs statistics over all rows: give --norm batch.")
            if not (child.affine and child.track_running_stats and child.momentum):
                raise UserError("BatchNorm1d needs its default affine, momentum and running stats.")
            norm = _ClusterNorm(child.num_features, child.eps, child.momentum)
            norm.load_state_dict(child.state_dict())
            setattr(parent, name, norm)


class _ClusterNorm(BatchNorm):
    rows: Rows

    def forward(self, h: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(h, self.rows)
