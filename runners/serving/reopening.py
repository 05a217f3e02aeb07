"""Finding the graph that a run was trained on again."""

from typing import Any

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.formats.records import refuse_other_reading
from runners.formats.trained_run import WITHOUT_TRAINING, TrainedRun
from runners.settings.named_files import named_dataset, with_dataset
from runners.settings.spec import RunSpec, make_spec


def spec_of(run: TrainedRun, place: dict[str, Any]) -> RunSpec:
    """`place` has the settings that say where the run's graph is now, if it has moved."""
    if (graph := named_dataset(place)) is not None:
        place = with_dataset(place, graph)
    return make_spec(**run.settings() | place | WITHOUT_TRAINING | {"device": "cpu"})


def dataset_of(run: TrainedRun, spec: RunSpec) -> Dataset:
    """Return the run's whole graph, without any held-out links. Refuse one that has changed."""
    cache, trained = Cache(), run.record.dataset
    dataset = Dataset(prepare(spec, (1,), cache, False, run.encoding, trained.get("source")), cache)
    summary = dataset.summary()
    if not dataset.prepared.is_stored_run and trained["key"] != summary["key"]:
        raise UserError(
            f"{spec.dataset} is not the graph that {run.files.folder} was trained on, or has "
            "changed since. Give the graph as it was. `halograph predict` applies the model to "
            "another."
        )
    refuse_other_reading(trained, summary)
    return dataset
