"""What each rank runs for the planner's section. All see the same times, and so decide alike."""

import gc
import json
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from runners.comm.rendezvous import join, leave
from runners.formats.forecasts import Forecast
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.machine.memory import keep_freed_memory
from runners.planning.planner import Planner
from runners.settings.rules.base import Settings
from runners.settings.spec import make_spec
from runners.training.setup import set_up_trainer
from runners.worker import make_context

_LEFT_BEHIND = (1.25, 1.15, 1.1)
"""A plan leaves after each heat if its best epoch takes over this many times the leader's."""
_NUM_FINALISTS, _LEAST_TURNS, _MOST_TURNS = 2, 3, 30


class Entrant:
    """A run with `settings`, warmed up by an epoch. `link` is its rate, if that is known."""

    def __init__(self, run: Settings, seating: Any, link: float | None, settings: Settings) -> None:
        context = make_context(Job(spec=make_spec(**run | settings)), *seating)
        self.trainer = set_up_trainer(replace(context, link_bits_per_second=link), RunFiles(Path()))
        assert self.trainer.record.plan is not None
        self.forecast = Forecast(**self.trainer.record.plan["chosen"])
        self.name = _name(settings or self.forecast.settings)
        self.time_an_epoch()

    def time_an_epoch(self) -> float:
        trainer = self.trainer
        trainer.run_epoch(len(trainer.record.loss))
        trainer.record_epochs()
        return trainer.record.epoch_seconds[-1]

    def best_seconds(self) -> float:
        return min(self.trainer.record.epoch_seconds)

    def median_seconds(self) -> float:
        return median(self.trainer.record.epoch_seconds[1:])


def fixed_plans(num_convs: int) -> list[Settings]:
    """With every hop preloaded, `min-cover` is `flx`."""
    return [
        {"method": "full-batch"},
        *({"method": "vertex-cut", "policy": cut, "masters": "min-cut"} for cut in ("oec", "cvc")),
        *({"method": "flx", "flexible_hop": hops} for hops in range(num_convs + 1)),
        *({"method": "min-cover", "flexible_hop": hops} for hops in range(num_convs)),
    ]


def race(
    run: Settings, seating: Any, bytes_per_second: float, final_seconds: float
) -> dict[str, Any]:
    """Return a row of the table. `bytes_per_second` is what all links carry together."""
    auto = Entrant(run, seating, None, {})
    method = auto.trainer.method
    # Knowing the link's rate speeds up gradient sync, so the fixed plans are told what auto found.
    enter = partial(Entrant, run, seating, method.context.link_bits_per_second)
    plans = Planner(method.task, method.model).forecast(fixed_plans(method.model.num_layers), False)
    finalists = _heats(enter, plans, bytes_per_second)
    # The fastest of many plans is favoured by noise, so the final has new epochs.
    of_auto, *of_finalists = _final([auto, *finalists], final_seconds)
    of_best = min(of_finalists)
    return {
        "auto": auto.name,
        "Best": finalists[of_finalists.index(of_best)].name,
        "auto ÷ best": of_auto / of_best,
        "Forecast ÷ measured": (auto.forecast.epoch_seconds or math.nan) / of_auto,
    }


def _heats(
    enter: Callable[[Settings], Entrant], plans: list[Forecast], bytes_per_second: float
) -> list[Entrant]:
    """Return the fastest of `plans`. One whose bytes alone take longer than another's epoch is
    not run. No predicted time has a say."""
    field = list[Entrant]()
    for plan in sorted(plans, key=lambda plan: plan.inter_server_bytes):
        least_seconds = plan.inter_server_bytes / bytes_per_second
        if all(least_seconds < entrant.best_seconds() for entrant in field):
            field.append(enter(plan.settings))
            field[-1].time_an_epoch()  # The first heat.
    for heat, behind in enumerate(_LEFT_BEHIND):
        for entrant in field if heat else ():
            entrant.time_an_epoch()
        limit = behind * min(map(Entrant.best_seconds, field))
        field = [entrant for entrant in field if entrant.best_seconds() <= limit]
        if len(field) <= _NUM_FINALISTS:
            break
    return sorted(field, key=Entrant.median_seconds)[:_NUM_FINALISTS]


def _final(entrants: Sequence[Entrant], seconds: float) -> list[float]:
    """Return each one's median epoch, from turns that take about `seconds` together."""
    per_turn = sum(map(Entrant.best_seconds, entrants))
    epochs: dict[Entrant, list[float]] = {entrant: [] for entrant in entrants}
    for turn in range(min(max(round(seconds / per_turn), _LEAST_TURNS), _MOST_TURNS)):
        first = turn % len(entrants)
        for entrant in (*entrants[first:], *entrants[:first]):
            epochs[entrant].append(entrant.time_an_epoch())
    return [median(times) for times in epochs.values()]


def _name(settings: Settings) -> str:
    if "fetch_cost" in settings:
        return f"fetch-cost={settings['fetch_cost']}"
    options = (settings[name] for name in ("flexible_hop", "policy") if name in settings)
    return ":".join([settings["method"], *map(str, options)])


def main(runs: dict[str, Any], bytes_per_second: float, final_seconds: float, out: str) -> None:
    keep_freed_memory()
    topology, seats = join("planner")
    rows = {}
    for graph, run in runs.items():
        rows[graph] = race(run, (topology, seats), bytes_per_second, final_seconds)
        gc.collect()
    if topology.rank == 0:
        Path(out).write_text(json.dumps(rows))
    leave()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
