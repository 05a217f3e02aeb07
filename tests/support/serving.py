"""Small tables, and runs on them that are trained in the test's process."""

import numpy as np
import pandas as pd

from runners.formats.records import RunFiles
from runners.settings.named_files import named_dataset
from support.data import train_alone


def people(size=60, seed=0):
    """Every kind of feature column, and weighted edges with repeats, reverses and self-loops."""
    random = np.random.default_rng(seed)
    nodes = pd.DataFrame(
        {
            "id": [f"p{number}" for number in range(size)],
            "age": np.where(np.arange(size) % 7, random.integers(18, 80, size), np.nan),
            "town": random.choice(["Ulm", "Kiel", "", "Jena"], size),
            "joined": [f"2024-{m:02}-{2 * m:02}" for m in random.integers(1, 13, size)],
            "tags": ["|".join(random.choice(list("abcd"), 2, False)) for _ in range(size)],
            "place": [f"[{x:.2f}, {y:.2f}]" for x, y in random.normal(size=(size, 2))],
            "label": random.choice(["x", "y, z", "NB"], size),
        }
    )
    ends = random.integers(size, size=(2, 2 * size))
    ends = np.hstack([ends, ends[:, :4], ends[::-1, 4:8], [[3], [3]]])
    edges = pd.DataFrame({"source": nodes.id[ends[0]].array, "target": nodes.id[ends[1]].array})
    return nodes, edges.assign(weight=random.integers(5, size=len(edges)) / 2)


def ratings():
    """Users and items share their ids, and no pair repeats."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(1, [20, 15, 6], (150, 3)), None, ["user", "item", "stars"])
    return table.assign(stars=table.stars + table.user % 3).drop_duplicates(["user", "item"])


RATED = {"sides": 2, "edge_label_column": "stars", "task": "regression"}


def written(folder, **tables):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def alone(edges):
    """The dataset that `--edges` names."""
    return named_dataset({"edges": str(edges)})


def trained(dataset, out, **settings):
    """The folder of a finished run."""
    record = train_alone(dataset, out, **{"n_epochs": 2, "n_layers": 2, "lr": 0.05} | settings)
    record.checksums = RunFiles(out).checksums()
    record.write(RunFiles(out).result)
    return out


def predicted_anew(run, dataset, out):
    """Do what `halograph predict RUN --dataset` does, and return its folder."""
    from ae.running.execution import PredictionRequest, _send_inputs
    from runners.base.cache import Cache
    from runners.datasets.prepare import prepare
    from runners.formats.job import Job
    from runners.formats.trained_run import TrainedRun
    from runners.serving.reopening import spec_of
    from runners.worker import run_job

    out.mkdir()
    spec = spec_of(stored := TrainedRun.at(run), {"dataset": str(dataset), "threads": 1})
    _send_inputs(None, PredictionRequest(run=run, embeddings=False), RunFiles(out), None)
    data = prepare(spec, (1,), Cache(), False, stored.encoding)
    run_job(Job(spec=spec, data=data, out=str(out), for_training=False))
    return out
