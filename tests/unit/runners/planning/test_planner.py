"""The planner's choices, for described clusters and for one worker."""

import re
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest
from support.alone import make_trainer
from support.graphs import random_graph, write_arrays
from support.shell import ROOT

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.comm.rendezvous import join
from runners.datasets.prepare import prepare
from runners.formats.job import Job
from runners.planning.choice import compare, settle
from runners.planning.planner import Planner
from runners.settings.spec import make_spec
from runners.tasks.table import task_for
from runners.training.setup import model_on_device
from runners.worker import make_context

DATASET = "synthetic-arxiv:0.03"
ON_BLOCKS = {"model": f"{ROOT}/examples/gat.py:Net"}


def described(workers=(2, 2), link=10**8, budget=10**12, **settings):
    spec = make_spec(**{"dataset": DATASET, "no_eval": True, "threads": 1} | settings)
    job = Job(spec=spec, data=prepare(spec, workers, Cache()))
    context = replace(make_context(job, *join("plan")), memory_budget=budget)
    task = task_for(context)
    return Planner(task, model_on_device(task), (workers, link)), spec


def test_a_slow_link_gets_all_hops_preloaded_and_a_fast_one_few():
    slow, fast = (settle(*described(link=link, n_layers=9)).chosen for link in (10**6, 10**12))
    assert slow.settings["flexible_hop"] == 8
    assert fast.settings["flexible_hop"] < 4
    assert slow.inter_server_bytes < fast.inter_server_bytes
    assert max(slow.memory_bytes) > max(fast.memory_bytes)


def test_less_memory_means_less_preloading_then_recomputing_then_offloading_then_a_refusal():
    def run(budget, **settings):
        return settle(
            *described(link=10**6, n_layers=17, budget=budget, device_memory=budget, **settings)
        )

    budget, chosen = 10**12, []
    with pytest.raises(UserError, match="No exact method fits"):
        while True:
            plan = run(budget)
            chosen.append(plan.chosen)
            if "offload" in plan.chosen.settings:
                assert "no plan fits without offloading" in plan.reason and "on disk" in plan.reason
            else:
                assert (len(chosen) > 1) == ("It would be faster" in plan.reason)
            assert max(plan.chosen.memory_bytes) <= budget
            budget = int((0.3 if plan.chosen.offloading else 0.7) * max(plan.chosen.memory_bytes))
    savings = [" ".join({"recompute", "offload"} & plan.settings.keys()) for plan in chosen]
    assert [saving for saving, _ in groupby(savings)] == ["", "recompute", "offload"]


def test_the_advice_names_settings_that_fit():
    """A user's model cannot be offloaded."""
    least = min(
        max(forecast.memory_bytes)
        for forecast in settle(*described(link=10**12, **ON_BLOCKS)).forecasts
    )
    plan = compare(*described(budget=least * 3 // 5, **ON_BLOCKS))
    assert plan.chosen is None and "steps an epoch" in plan.reason
    fanout, size = map(
        int, re.search(r"cob --fanout (\d+) --batch-size (\d+)", plan.reason).groups()
    )
    settings = {"method": "cob", "fanout": fanout, "batch_size": size} | ON_BLOCKS
    assert settle(*described(budget=least * 3 // 5, **settings)).chosen.fits


def test_evaluation_is_offloaded_only_if_it_does_not_fit():
    settings = {"no_eval": False, "method": "cob", "fanout": 5, "batch_size": 16, "n_hidden": 256}
    roomy = settle(*described(**settings)).chosen
    assert roomy.offloading is None
    plan = settle(*described(budget=max(roomy.memory_bytes) * 9 // 10, **settings))
    assert plan.chosen.fits and plan.chosen.offloading.is_for_evaluation
    assert "Evaluation goes through the device in chunks" in plan.reason


def test_every_method_is_forecast_for_64_servers():
    plan = compare(*described(workers=(1,) * 64, n_layers=3))
    rows = {forecast.settings["method"]: forecast for forecast in plan.forecasts}
    assert len(rows) == 10
    assert {name for name, forecast in rows.items() if forecast.is_exact} == {
        "full-batch",
        "flx",
        "vertex-cut",
        "min-cover",
    }
    assert all(
        forecast.epoch_seconds > 0 and len(forecast.memory_bytes) == 64
        for forecast in rows.values()
    )


def test_attention_is_forecast_to_keep_its_halo_and_nothing_per_edge():
    settings = {"model": "gat", "method": "full-batch", "n_layers": 17, "n_hidden": 64}
    planner, _ = described((1,) * 16, partition="random", **settings)
    (forecast,) = planner.forecast([{}], timed=False)
    gathered_rows = forecast.replication * round(0.03 * 169_343)
    assert 1 < sum(forecast.memory_bytes) / (16 * gathered_rows * 64 * 4) < 2.5
    assert not planner._shapes.kept[:, 2].any()


def test_methods_that_refuse_the_settings_are_left_out():
    methods = {
        forecast.settings["method"] for forecast in compare(*described(norm="batch")).forecasts
    }
    assert methods == {"full-batch", "flx", "eas", "vertex-cut", "min-cover", "bns", "pipegcn"}


def test_flx_preloads_as_much_as_fits():
    needs = [
        max(settle(*described(method="flx", flexible_hop=k)).chosen.memory_bytes) for k in (1, 2, 3)
    ]
    assert needs == sorted(set(needs))
    plan = settle(*described(method="flx", budget=needs[1]))
    assert plan.chosen.settings["flexible_hop"] == 2
    assert "2 of 3 hops" in plan.reason


def test_a_run_that_cannot_fit_is_refused_and_one_that_may_not_is_warned(tmp_path, capsys):
    settings = {"dataset": DATASET, "method": "full-batch"}
    need = make_trainer(tmp_path, **settings).method.details["estimated_bytes"]
    assert "Warning" not in capsys.readouterr().out
    make_trainer(tmp_path, int(0.9 * need), **settings)
    assert "may run out" in capsys.readouterr().out
    with pytest.raises(UserError, match=r"needs about .* of memory on rank 0.*--device-memory"):
        make_trainer(tmp_path, need // 2, **settings)


def test_the_copies_of_wide_features_are_forecast(tmp_path):
    path = str(write_arrays(tmp_path / "g.npz", random_graph(300), x=np.eye(300, 3000)))

    def copies(**settings):
        settings |= {"dataset": path, "no_eval": False, "n_hidden": 2, "n_layers": 2}
        return max(settle(*described((1,), **settings)).chosen.memory_bytes) / (300 * 3000 * 4)

    # Held for training and for validation, dropped out, and in passing; or joined, with a gradient.
    assert copies(method="full-batch") == pytest.approx(4, abs=0.3)
    assert copies(method="full-batch", learned_embeddings=2) == pytest.approx(5, abs=0.3)
    assert copies(method="pipeline", stages=1, chunks=2) > 6.5
