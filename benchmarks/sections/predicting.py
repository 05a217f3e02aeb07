"""`halograph.load(RUN).predict` for three vertices, beside a whole pass in the same process."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import halograph
from benchmarks.common import HALOGRAPH, in_new_process, run
from benchmarks.section import Section, Tables, Trial, add_ratio
from runners.graph.csr import as_ids
from runners.step.inputs import InputStore
from runners.training.inference import Inference

_GRAPH = "ogbn-arxiv-graph"
_WHOLE, _STORED, _NEW = "Whole pass", "Three stored vertices", "Three new vertices"
_MAX_DEGREE = 3


def measure(trial: Trial) -> Tables:
    graph = trial.size(str(trial.dataset_path / _GRAPH), "synthetic-arxiv:0.01")
    with tempfile.TemporaryDirectory() as out:
        flags = f"--dataset {graph} --n-epochs 1 --no-eval --method full-batch".split()
        run([*HALOGRAPH, "train", *flags, "--seed", trial.number, "--out", out])
        times = in_new_process(_time_calls, Path(out), trial.number, trial.size(40, 3))
    rows = {
        call: {
            "90th percentile": float(np.percentile(each, 90)),
            "Median (ms)": float(np.median(each)),
        }
        for call, each in times.items()
    }
    return {"predicting": add_ratio(rows, "Speedup", "Median (ms)", _WHOLE)}


def _time_calls(folder: Path, seed: int, num_calls: int) -> dict[str, list[float]]:
    """The whole pass is that of validation. Its blocks and inputs are laid out beforehand."""
    predictor: Any = halograph.load(folder)
    loaded = predictor._answers._loaded
    context = loaded.task.context
    view, texts = context.dataset.evaluation_views[1], context.dataset.id_texts
    vertices = as_ids(np.arange(view.graph.num_vertices))
    whole = Inference(context, loaded.model, InputStore(context), view, vertices)
    expected = whole.outputs().numpy()
    times = {_WHOLE: [_milliseconds(whole.outputs) for _ in range(5)], _STORED: [], _NEW: []}
    loaded.model.eval()

    degrees = np.diff(view.graph.indptr)
    low = vertices[(degrees > 0) & (degrees <= _MAX_DEGREE)]
    new = [str(len(vertices) + 10**9 + number) for number in range(3)]
    for chosen in np.random.default_rng(seed).choice(low, (num_calls, 3)):
        ids = texts.take(chosen) if texts else chosen.tolist()
        times[_STORED].append(_milliseconds(partial(predictor.predict, ids)))
        np.testing.assert_allclose(predictor.logits(ids), expected[chosen], atol=1e-4)
        nodes = pd.DataFrame({"id": new, "features": list(context.dataset.features.rows(chosen))})
        edges = pd.DataFrame({"source": new, "target": ids})
        times[_NEW].append(_milliseconds(partial(predictor.predict, new, nodes=nodes, edges=edges)))
    return times


def _milliseconds(call: Callable[[], Any]) -> float:
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


SECTION = Section(measure, {"predicting": "Call"}, (_GRAPH,))
