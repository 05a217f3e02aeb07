"""Runs many small trainings in one process group, and saves every step's loss and gradients."""

import json
import sys
from pathlib import Path

import torch

from runners.comm.rendezvous import join, leave
from runners.comm.topology import share
from runners.job import Job
from runners.records import RunFiles
from runners.spec import make_spec
from runners.trainer import Trainer
from runners.worker import make_context


def main(cases_file, out):
    topology, seats = join("parity")
    for name, settings in json.loads(Path(cases_file).read_text()).items():
        spec, files = make_spec(**settings), RunFiles(Path(out, name))
        files.folder.mkdir(parents=True, exist_ok=True)
        context = make_context(Job(spec=spec), topology, seats)
        trainer = Trainer(context, files)
        initial = {key: value.cpu().clone() for key, value in trainer.model.state_dict().items()}
        losses, gradients = [], []
        topology.meter.collect()
        for epoch in range(spec.n_epochs):
            for loss in trainer.steps(epoch):
                losses.append(sum(share(loss.item())))
                gradients.append(
                    {k: p.grad.cpu().clone() for k, p in trainer.model.named_parameters()}
                )
        sent = topology.meter.collect()[1]
        crossed = sum(
            share(sum(n for peer, n in sent.items() if peer not in topology.server_ranks))
        )
        trainer.validate()
        trainer.finish()
        if topology.rank == 0:
            trace = {
                "initial": initial,
                "losses": losses,
                "gradients": gradients,
                "crossed": crossed,
            }
            trace["owners"] = torch.tensor(context.dataset.train.owners)
            torch.save(trace | {"record": trainer.record.model_dump()}, files.folder / "trace.pt")
    leave()


if __name__ == "__main__":
    main(*sys.argv[1:])
