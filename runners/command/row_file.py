"""The content of the file that `HALOGRAPH_SPEC` names. docs/experiments.md defines each key."""

from typing import Any

from runners.datasets.loaded import Dataset
from runners.settings.spec import COMMON_SETTINGS, RunSpec

ROW_VERSION = 1


def describe_row(spec: RunSpec, dataset: Dataset, workers: list[int]) -> dict[str, Any]:
    """Return the row's settings, the sizes of its graph, and where this host has the arrays."""
    prepared = dataset.prepared

    def arrays(entry: str | None) -> dict[str, str]:
        files = sorted((dataset.cache.root / entry).glob("*.npy")) if entry else []
        return {file.stem: str(file) for file in files}

    data = {
        "graph": arrays(prepared.graph),
        "train_graph": arrays(prepared.train_graph),
        "val_graph": arrays(prepared.val_graph) or None,
        "features": arrays(prepared.features[0]),
        "labels": arrays(prepared.labels)["labels"],
        "split": arrays(prepared.split)["split"],
        "owners": arrays(prepared.train_owners)["owners"],
    }
    return {
        "format_version": ROW_VERSION,
        **spec.model_dump(mode="json", include={*COMMON_SETTINGS, "command"}),
        "workers": workers,
        "sizes": dataset.summary(),
        "data": data,
    }
