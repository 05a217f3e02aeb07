"""Time `halograph.load(RUN).predict` for three vertices beside a whole pass in the same process."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import torch

import halograph
from benchmarks.common import show
from runners.graph.csr import as_ids
from runners.step.inputs import InputStore
from runners.training.inference import Inference

_MAX_DEGREE = 3


@click.command(help=__doc__)
@click.option("--dataset", default="../shared/data/ogbn-arxiv-graph", help="A graph without types.")
@click.option("--model", "models", default=["graphsage", "gcn"], multiple=True)
@click.option("--n-layers", default=4, help="The last is linear.")
@click.option("--n-hidden", default=64)
@click.option("--calls", default=100, help="Each takes three other vertices.")
@click.option("--cpu-time", is_flag=True, help="Use one thread, and count its time.")
def main(dataset: str, models: list[str], calls: int, cpu_time: bool, **sizes: Any) -> None:
    if cpu_time:
        torch.set_num_threads(1)
    clock, rows = time.process_time if cpu_time else time.perf_counter, []
    for model in models:
        with tempfile.TemporaryDirectory() as out:
            settings = {"model": model, "n_epochs": 1, "no_eval": True, "method": "full-batch"}
            run = halograph.train(dataset, out=Path(out), **settings, **sizes)
            rows += [[model, *row] for row in measure(halograph.load(run), calls, clock)]
    headers = ["Model", "Call", "Median ms", "90th percentile", "Whole pass / median", "/ mean"]
    show(headers, rows)


def measure(predictor: Any, calls: int, clock: Callable[[], float]) -> list[list[str]]:
    """The whole pass is that of validation. Its blocks and inputs are laid out beforehand."""

    def milliseconds(call: Callable[[], Any]) -> float:
        start = clock()
        call()
        return 1000 * (clock() - start)

    loaded = predictor._answers._loaded
    context = loaded.task.context
    view, texts = context.dataset.evaluation_views[1], context.dataset.id_texts
    vertices = as_ids(np.arange(view.graph.num_vertices))
    whole = Inference(context, loaded.model, InputStore(context), view, vertices)
    expected = whole.outputs().numpy()
    times = {"whole pass": [milliseconds(whole.outputs) for _ in range(5)]}
    loaded.model.eval()

    degrees = np.diff(view.graph.indptr)
    low = vertices[(degrees > 0) & (degrees <= _MAX_DEGREE)]
    times |= {"3 stored vertices": [], "3 new vertices, an edge each": []}
    for chosen in np.random.default_rng(0).choice(low, (calls, 3)):
        ids = texts.take(chosen) if texts else chosen.tolist()
        times["3 stored vertices"].append(milliseconds(partial(predictor.predict, ids)))
        np.testing.assert_allclose(predictor.logits(ids), expected[chosen], atol=1e-5)
        new = [str(len(vertices) + 10**9 + number) for number in range(3)]
        nodes = pd.DataFrame({"id": new, "features": list(context.dataset.features.rows(chosen))})
        edges = pd.DataFrame({"source": new, "target": ids})
        call = partial(predictor.predict, new, nodes=nodes, edges=edges)
        times["3 new vertices, an edge each"].append(milliseconds(call))
    baseline = np.median(times["whole pass"])
    return [
        [
            name,
            *(f"{value:.1f}" for value in np.percentile(each, [50, 90])),
            *(f"{baseline / value:.0f}" for value in (np.median(each), np.mean(each))),
        ]
        for name, each in times.items()
    ]


if __name__ == "__main__":
    main()
