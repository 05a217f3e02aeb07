"""`halograph verify`: comparing a few steps of a method with one process on the whole graph."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.blocks.piece import Piece
from runners.blocks.whole_graph import WholeGraph
from runners.comm.topology import Topology
from runners.context import Context
from runners.formats.records import RunFiles
from runners.formats.verify_result import StepErrors, VerifyResult
from runners.graph.csr import Ids, where
from runners.methods.base import Method
from runners.models.base import trained_parameters
from runners.models.input_widths import learned_width
from runners.models.plain.model import PlainModel
from runners.step.embeddings import has_learned_row, joined, table_view
from runners.tasks.base import OutputRanks
from runners.tasks.outputs import collected_rows, send_rows
from runners.tasks.table import task_for
from runners.training.setup import set_up_trainer
from runners.training.trainer import Trainer


class _OneProcess:
    """The reference: the model on the whole graph, on rank 0's CPU."""

    def __init__(self, method: Method, features: Tensor) -> None:
        self._method, self._features = method, features
        view, host = method.context.dataset.train, torch.device("cpu")
        ids = where(view.owners >= 0)
        self._model = copy.deepcopy(method.model).cpu()
        self._blocks: list[Any]
        if isinstance(self._model, PlainModel):
            piece = Piece.whole(view, self._model.form)
            self._blocks, self._model.fuses = [piece], False
        else:
            self._blocks = [WholeGraph.of_view(view, ids)] * self._model.num_layers
        task = task_for(replace(method.context, topology=Topology(0, [1], host)))
        alone = OutputRanks(np.zeros_like(view.owners), range(1))
        self._objective = task.objective(self._model, task.examples, len(task.examples), alone)
        self._rows = torch.from_numpy(np.searchsorted(ids, self._objective.vertices))

    def step(self, epoch: int, table: Tensor | None) -> tuple[float, list[Tensor]]:
        """Return the loss and the gradients, at the weights that the trainer has now.

        `table` has all learned embeddings, whose gradient then comes last.
        """
        model, method = self._model, self._method
        model.load_state_dict(method.model.state_dict())
        x, weights = self._features, list[Tensor](trained_parameters(model))
        if table is not None:
            weights.append(table.requires_grad_())
            spec, schema, rows = method.context.spec, method.context.dataset.schema, table
            if schema is not None:
                rows = table.new_zeros(schema.starts[-1], table.shape[1])
                rows[torch.from_numpy(has_learned_row(spec, schema))] = table
                rows = rows[torch.from_numpy(method.context.dataset.train.owners >= 0)]
            x = joined(spec, x, rows.to(x.dtype))
        x = self._blocks[0].padded(x) if isinstance(self._blocks[0], Piece) else x
        outputs = model(x, self._blocks, method.dropout_key(epoch))
        loss = self._objective.loss(outputs[self._rows], epoch)
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        return loss.item(), [gradient.flatten() for gradient in gradients]


def verify(context: Context) -> VerifyResult:
    """Return each epoch's errors, on rank 0. Several steps count as their mean. Collective."""
    spec, topology = context.spec, context.topology
    trainer = set_up_trainer(context, RunFiles(Path()))
    features = _all_features(trainer.method)
    one = _OneProcess(trainer.method, features) if topology.rank == 0 else None
    named = trainer.model.named_parameters()
    names = [name for name, weight in named if weight.requires_grad]
    names += ["the learned embeddings"] if trainer.table else []
    steps, table = [], None
    for epoch in range(spec.n_epochs):
        loss = sum(topology.all_gather(_mean_step(trainer, epoch)))
        gradients = trainer.optimizer.gradients.clone()
        for values in (gradients, trainer.optimizer.weights):
            trainer.method.complete(values)
        gradients = gradients.cpu()
        if trainer.table:
            table = _whole_table(context, trainer.table.optimizer.weights)
            of_table = _whole_table(context, trainer.table.optimizer.gradients)
            gradients = torch.cat([gradients, of_table.flatten()])
        if one is not None:
            steps.append(_compare(loss, gradients, *one.step(epoch, table), names))
        trainer.update()
    assert trainer.record.plan is not None
    return VerifyResult(
        forecast=trainer.record.plan["chosen"], dtype=spec.dtype, dropout=spec.dropout, steps=steps
    )


def _mean_step(trainer: Trainer, epoch: int) -> float:
    """Leave the mean gradients of an epoch's steps, and return this rank's share of their loss."""
    losses, gradients = [], [optimizer.gradients for optimizer in trainer.optimizers]
    totals = [torch.zeros_like(flat) for flat in gradients]
    for loss in trainer.steps(epoch, updates=False):
        losses.append(loss.item())
        for total, flat in zip(totals, gradients, strict=True):
            total += flat
    for total, flat in zip(totals, gradients, strict=True):
        flat.copy_(total / len(losses))
    return float(sum(losses) / len(losses))


def _compare(
    loss: float, flat: Tensor, true_loss: float, gradients: list[Tensor], names: list[str]
) -> StepErrors:
    true = torch.cat(gradients).double()
    errors = (flat.double() - true).nan_to_num(torch.inf)
    per_weight = torch.stack(
        [part.norm() for part in errors.split([len(gradient) for gradient in gradients])]
    )
    return StepErrors(
        loss=loss,
        true_loss=true_loss,
        gradient_error=float(errors.norm() / true.norm().clamp_min(1e-300)),
        worst_weight=names[int(per_weight.argmax())],
    )


def _whole_table(context: Context, flat: Tensor) -> Tensor:
    """Gather a row per vertex on rank 0, from each worker's `flat` share of the embeddings."""
    width = learned_width(context.spec, context.dataset.schema)
    view, rows = table_view(context), flat.cpu().view(-1, width)
    if context.topology.rank != 0:
        send_rows(context, view, rows)
        return rows
    return torch.from_numpy(
        np.concatenate([block for _, block in collected_rows(context, view, rows)])
    )


def _all_features(method: Method) -> Tensor:
    """Gather all features on rank 0, in vertex order, each from the first rank that has it."""
    context = method.task.context  # Hosts were sent the features that the given method needs.
    topology, owners = context.topology, context.dataset.train.owners
    members, offers, is_left = where(owners >= 0), dict[int, Ids](), owners >= 0
    for rank in topology.ranks:
        parts = context.spec.rules.input_parts(range(rank, rank + 1), len(topology.ranks))
        offers[rank] = where(np.isin(owners, parts) & is_left)
        is_left[offers[rank]] = False
    offered = method.store.on_host(offers[topology.rank]).to_dense()
    if topology.rank != 0:
        topology.transfer({0: offered}, {})
        return offered
    features = offered.new_empty(len(members), offered.shape[1])
    for rank, ids in offers.items():
        rows = offered if rank == 0 else offered.new_empty(len(ids), offered.shape[1])
        topology.transfer({}, {} if rank == 0 else {rank: rows})
        features[torch.from_numpy(np.searchsorted(members, ids))] = rows
    return features
