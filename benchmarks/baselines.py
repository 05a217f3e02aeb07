"""Set the summary's baseline without edges beside scikit-learn's models, on the same split."""

import time
import warnings

import click
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from benchmarks.common import data_option, show
from runners.comm.rendezvous import join, leave
from runners.datasets.base.raw import TEST, TRAIN
from runners.formats.job import Job
from runners.graph.csr import where
from runners.machine.memory import keep_freed_memory
from runners.settings.spec import make_spec
from runners.tasks.table import task_for
from runners.worker import make_context


@click.command(help=__doc__)
@data_option
@click.argument("datasets", nargs=-1)
def main(dataset_path: str, datasets: tuple[str, ...]) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    keep_freed_memory()
    seating, rows = join("baselines", "cpu"), []
    for name in datasets or ("cora", "citeseer", "pubmed", "amazon-computers"):
        spec = make_spec(dataset=name, dataset_path=dataset_path, threads=1)
        context = make_context(Job(spec=spec), *seating)
        started = time.process_time()
        ours = task_for(context).baselines("accuracy")
        seconds, data = time.process_time() - started, context.dataset
        training, test = (
            (data.features.rows(ids), data.labels[ids])
            for ids in (where(data.split == TRAIN), where(data.split == TEST))
        )
        holds_out = len(training[1]) > 1000  # A tenth of fewer vertices is too few to stop by.
        mlp = MLPClassifier((64,), early_stopping=holds_out, random_state=0)
        scores = [ours[kind]["test_accuracy"] for kind in ("majority", "features_only")]
        scores += [
            model.fit(*training).score(*test) for model in (LogisticRegression(max_iter=300), mlp)
        ]
        rows.append([name, *np.char.mod("%.3f", scores), f"{seconds:.2f}"])
    leave()
    show(["Graph", "Majority", "Features only", "LogisticRegression", "MLP", "CPU (s)"], rows)


if __name__ == "__main__":
    main()
