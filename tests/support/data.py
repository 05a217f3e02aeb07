"""Preparing a dataset, and training on it, inside the test's own process."""

import numpy as np

from runners.base.cache import Cache
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.formats.job import Job
from runners.graph.csr import as_ids
from runners.settings.spec import make_spec


def loader(folder):
    cache = Cache(folder / "cache")

    def load(dataset, workers=(1,), for_training=True, **chosen):
        spec = make_spec(dataset=str(dataset), **{"method": "full-batch"} | chosen)
        return Dataset(prepare(spec, workers, cache, for_training), cache)

    return load


def all_features(dataset):
    return dataset.features.rows(as_ids(np.arange(len(dataset.labels))))


def train_alone(dataset, out, resume=False, **chosen):
    """The record of a run on one worker."""
    from runners.comm.rendezvous import join, leave
    from runners.formats.records import RunFiles
    from runners.training.finishing import finish
    from runners.training.setup import set_up_trainer
    from runners.worker import make_context

    settings = {"method": "full-batch", "n_epochs": 3, "n_hidden": 8, "threads": 1} | chosen
    out.mkdir(exist_ok=True)
    topology, seats = join("alone")
    try:
        job = Job(spec=make_spec(dataset=str(dataset), **settings))
        trainer = set_up_trainer(make_context(job, topology, seats), RunFiles(out))
        if resume:
            trainer.resume()
        trainer.train()
        finish(trainer)
    finally:
        leave()
    return trainer.record


def read_curves(run):
    """The steps and values of each curve, by TensorBoard's own reader."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(run / "tensorboard")).Reload()
    curves = {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}
    return {
        tag: ([p.step for p in points], [p.value for p in points]) for tag, points in curves.items()
    }


def plain_scores(logits, labels):
    """Each figure from its definition, pair by pair."""
    if labels.ndim == 2:
        true, chosen, values = labels == 1, logits > 0, logits
    else:
        one_hot = np.eye(logits.shape[1], dtype=bool)
        true, chosen = one_hot[labels], one_hot[logits.argmax(1)]
        values = np.exp(logits.astype(float))
        values /= values.sum(1, keepdims=True)

    def f1(a, b):
        return 2 * (a & b).sum() / max(2 * (a & b).sum() + (a != b).sum(), 1)

    each = [f1(a, b) for a, b in zip(true.T, chosen.T, strict=True) if (a | b).any()]
    areas = [
        (np.sign(column[inside, None] - column[~inside]).mean() + 1) / 2
        for column, inside in zip(values.T, true.T, strict=True)
        if inside.any() and not inside.all()
    ]
    return {
        "accuracy": f1(true, chosen) if labels.ndim == 2 else (logits.argmax(1) == labels).mean(),
        "micro_f1": f1(true, chosen),
        "macro_f1": np.mean(each) if each else 0,
        "roc_auc": np.mean(areas) if areas else None,
    }
