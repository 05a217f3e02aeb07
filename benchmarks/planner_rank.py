"""The program that each rank runs for `benchmarks.planner grid`."""

import json
import sys
from pathlib import Path
from statistics import median
from typing import Any

from runners.comm.rendezvous import join, leave
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.machine.memory import keep_freed_memory
from runners.planning.planner import Planner
from runners.settings.spec import make_spec
from runners.training.setup import set_up_trainer
from runners.training.trainer import Trainer
from runners.worker import make_context

NUM_ROUNDS, NUM_FINAL_ROUNDS = 5, 20
PUBLISHED = ("full-batch", "flx", "vertex-cut")


def by_hand(num_convs: int) -> list[dict[str, Any]]:
    depths = sorted({0, 1, num_convs})
    return [
        {"method": "full-batch"},
        *(
            {"method": "vertex-cut", "policy": policy, "masters": "min-cut"}
            for policy in ("oec", "cvc")
        ),
        *({"method": method, "flexible_hop": k} for method in ("flx", "min-cover") for k in depths),
    ]


def time_cell(cell: dict[str, Any], *seating: Any) -> dict[str, Any]:
    def context(settings: dict[str, Any]) -> Any:
        return make_context(Job(spec=make_spec(**cell | settings)), *seating)

    def seconds(trainer: Trainer) -> float:
        return float(median(trainer.record.epoch_seconds[1:]))

    auto = set_up_trainer(context({}), RunFiles(Path()))
    planner = Planner(auto.method.task, auto.model)
    choices = by_hand(auto.model.num_layers)
    forecasts = [
        forecast.model_dump() | {"name": str(forecast)}
        for forecast in planner.forecast(choices, True)
    ]
    chosen = auto.record.plan["chosen"]
    forecasts.insert(0, chosen | {"name": " ".join(map(str, chosen["settings"].values()))})
    for _ in range(2):
        _train_an_epoch(auto)
    # Skip a plan whose bytes alone, spread evenly over the links, take four of auto's epochs.
    most = 4 * seconds(auto) * planner.speeds.links.across_rate * len(planner.grid.workers)
    trainers = [auto] + [
        set_up_trainer(context(settings), RunFiles(Path()))
        if forecast["inter_server_bytes"] < most
        else None
        for settings, forecast in zip(choices, forecasts[1:], strict=True)
    ]
    for epoch in range(NUM_ROUNDS):
        for trainer in filter(None, trainers):
            if epoch < 2 or seconds(trainer) < 1.3 * seconds(auto):
                _train_an_epoch(trainer)
    plans = [
        {
            "name": forecast["name"],
            "predicted_bytes": forecast["inter_server_bytes"],
            "predicted_seconds": forecast["epoch_seconds"],
            "bytes": trainer and trainer.record.inter_server_bytes[-1],
            "seconds": trainer and seconds(trainer),
        }
        for forecast, trainer in zip(forecasts, trainers, strict=True)
    ]
    # The fastest of many plans is favoured by noise, so the finalists are timed on new epochs.
    ranked = sorted((plan["seconds"], n) for n, plan in enumerate(plans) if n and plan["seconds"])
    published = next(n for _, n in ranked if plans[n]["name"].startswith(PUBLISHED))
    finalists = {"auto": 0, "best": ranked[0][1], "published": published}
    turns = list(dict.fromkeys(finalists.values()))
    for _ in range(NUM_FINAL_ROUNDS):
        turns.reverse()
        for trainer in (trainers[n] for n in turns):
            _train_an_epoch(trainer)
    finals = {
        role: plans[n] | {"epochs": trainers[n].record.epoch_seconds[-NUM_FINAL_ROUNDS:]}
        for role, n in finalists.items()
    }
    return {"plans": plans, **finals}


def _train_an_epoch(trainer: Trainer) -> None:
    trainer.run_epoch(len(trainer.record.loss))
    trainer.record_epochs()


def main(cells: str, out: str) -> None:
    keep_freed_memory()
    topology, seats = join("planner")
    results = [
        {"graph": cell["dataset"], "layers": cell["n_layers"], **time_cell(cell, topology, seats)}
        for cell in json.loads(cells)
    ]
    if topology.rank == 0:
        Path(out).write_text(json.dumps(results))
    leave()


if __name__ == "__main__":
    main(*sys.argv[1:])
