"""Logs folders with made-up figures, for tests of reports."""

import json

from ae.results.manifest import Manifest, SweepCell
from runners.formats.records import RunRecord
from runners.settings.spec import make_spec

CONDITIONS = {
    "cluster": "ssh",
    "hosts": ["a", "b"],
    "workers": [2, 2],
    "link_bits_per_second": None,
}


def made_up(seconds=0.1, accuracy=None, megabytes=3, environment=None, **settings):
    """A record whose epochs take `seconds` after a slow warm-up."""
    times = [9.0] * 5 + [seconds] * 5
    spec = make_spec(**{"dataset": "g", "method": "full-batch", "n_epochs": 10} | settings)
    evaluation = {
        "val_epochs": [5, 10],
        "val_accuracies": [accuracy and accuracy / 2, accuracy],
        "val_accuracy": accuracy,
        "test_accuracy": accuracy,
    }
    return RunRecord(
        status="ok",
        spec=spec.model_dump(),
        environment=CONDITIONS | {"devices": ["cpu"] * 4} | (environment or {}),
        dataset={"key": "split", "num_vertices": 1000, "num_edges": 5000, "num_classes": 10},
        method_details={"rows_per_layer": [[9, 5], [8, 4], [7, 3], [9, 9]]},
        loss=times,
        epoch_seconds=times,
        comm_seconds=[0.02] * 10,
        intra_server_comm_seconds=[0.005] * 10,
        inter_server_comm_seconds=[0.015] * 10,
        gradient_sync_seconds=[0.01] * 10,
        inter_server_bytes=[int(megabytes * 1e6)] * 10,
        pair_bytes=[[1000 * abs(a - b) for a in range(4)] for b in range(4)],
        peak_memory_bytes=[300_000_000] * 4,
        **(evaluation if accuracy else {}),
    )


def failure():
    return RunRecord(status="failed", error="Rank 1 was killed.\nMore.", spec={})


def write_sweep(logs, rows, experiment="AE1", dataset="g", created=1, places=None, title=None):
    """`rows` maps each label to a record, or to one per trial. Run N of row M is in `M-N`."""
    folder, cells = logs / f"sweep{created}", []
    for index, (row, records) in enumerate(rows.items()):
        for trial, record in enumerate(records if isinstance(records, list) else [records]):
            run_folder = folder / f"{index}-{trial}"
            run_folder.mkdir(parents=True)
            (run_folder / "result.json").write_text(json.dumps(record.model_dump()))
            place = {"experiment": experiment, "dataset": dataset, **(places or {}).get(row, {})}
            cells.append(SweepCell(**place, row=row, trial=trial, folder=run_folder.name, key=None))
    titles = {experiment: title} if title else {}
    Manifest(
        id=folder.name, created=created, conditions=CONDITIONS, cells=cells, titles=titles
    ).write(folder)
    return folder


def write_summary(logs, folder, seconds, dataset="reddit", time="2024-08-01-10-00-00", **more):
    """One of the GraNNDis artifact's files."""
    summary = {
        "dataset": dataset,
        "train_dur_aggregated": seconds,
        "comm_dur_aggregated": seconds / 2,
        "reduce_dur_aggregated": 0.001,
        "loss_aggregated": 0.16,
        "best_accuracy": 0.0,
        "test_accuracy": 0,
        "val_accs": [],
        "avg_memory_reserved": 1.5,
    }
    (logs / folder / "json_raws").mkdir(parents=True, exist_ok=True)
    path = logs / folder / f"exp_id_1_{time}_summary"
    path.write_text(json.dumps(summary | more))
    return path
