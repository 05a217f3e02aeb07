"""Writing a trained model as files that need no Halograph."""

import ast
import json
import shutil
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners import __version__
from runners.base.errors import UserError
from runners.datasets.base.raw import NEITHER_SIDE, SOURCE_SIDE, TARGET_SIDE
from runners.formats.encoding import ENCODING_VERSION
from runners.formats.schema import Schema, schema_of
from runners.formats.trained_run import TrainedRun
from runners.formats.weights_file import read_weights
from runners.graph.csr import as_ids
from runners.models.input_widths import type_widths
from runners.serving.reopening import dataset_of, spec_of
from runners.settings.spec import RunSpec
from runners.settings.tasks import CLASSES, EDGES

EXPORT_VERSION = 1
_PARTS = "runners.serving.standalone"


def export(run: TrainedRun, out: Path, place: dict[str, Any]) -> None:
    """`place` has the settings that say where the run's graph is now, if it has moved."""
    spec, trained = spec_of(run, place), run.record.dataset
    if spec.model_source:
        raise UserError(
            f"Only built-in models are exported. {run.files.model} is the state dict of your own "
            f"{spec.model}, so load it into that class, or use halograph.load."
        )
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists, and is no empty folder. Choose another --out.")
    schema, encoding = schema_of(trained, run.files.result), run.encoding
    stored = encoding.stored() if encoding else {"format_version": ENCODING_VERSION, "columns": []}
    files: dict[str, Any] = {"model.pt": read_weights(run.files.model), "encoding.json": stored}
    if run.has_learned_rows:
        files["learned-embeddings.npy"] = run.undamaged(run.files.learned_embeddings)
    if run.files.learned_ids.name in run.record.checksums:
        files["ids.json"] = run.undamaged(run.files.learned_ids)
    if schema is None:
        files |= _rows_of_vertices(run, spec)
    rows = {"has_filled": "features.npy" in files, "has_learned": run.has_learned_rows}
    files["model.json"] = _config(spec, trained, schema) | rows
    files["model.py"] = _source("typed" if schema else "one_type").encode()

    out.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with (out / name).open("xb") as file:
            if isinstance(content, Path):
                with content.open("rb") as original:
                    shutil.copyfileobj(original, file)
            elif isinstance(content, np.ndarray):
                np.save(file, content)
            elif isinstance(content, dict):
                file.write(json.dumps(content, indent=1).encode())
            else:
                file.write(content)


def _rows_of_vertices(run: TrainedRun, spec: RunSpec) -> dict[str, Any]:
    """Return the features that were filled in, and the ids that those and learned rows are for."""
    trained = run.record.dataset
    # An older record does not say whether they were, but only a table's have names.
    may_be_filled = trained.get("filled_features", "feature_names" not in trained)
    if not (may_be_filled or run.has_learned_rows):
        return {}
    dataset, files = dataset_of(run, spec), dict[str, Any]()
    if dataset.prepared.has_filled_features and not spec.ignore_features:
        files["features.npy"] = dataset.features.rows(as_ids(np.arange(len(dataset.split))))
    if dataset.id_texts and (files or run.has_learned_rows):
        ids = _by_side(dataset.id_texts.strings(), dataset.links.sides if dataset.links else None)
        files["ids.json"] = {"format_version": EXPORT_VERSION, "ids": ids}
    return files


def _by_side(ids: list[str], sides: NDArray[np.uint8] | None) -> object:
    """Two sides may share ids, so each gets a dict from its ids to their vertices."""
    if sides is None:
        return ids
    names = {"source": SOURCE_SIDE, "target": TARGET_SIDE, "neither": NEITHER_SIDE}
    return {
        name: {ids[vertex]: vertex for vertex in np.flatnonzero(sides == side).tolist()}
        for name, side in names.items()
    }


def _config(spec: RunSpec, trained: dict[str, Any], schema: Schema | None) -> dict[str, Any]:
    labels, names = spec.task_rules.labels, trained.get("target_names", [])
    if labels == CLASSES:
        count = trained["num_classes"]
        names = (trained.get("class_names") or list(map(str, range(count))))[:count]
    config: dict[str, Any] = {
        "format_version": EXPORT_VERSION,
        "exported_by": f"halograph {__version__}",
        **spec.model_dump(include={"model", "task", "n_layers", "n_hidden", "norm", "directed"}),
        "n_convs": spec.num_convs,
        "dtype": "float64" if spec.dtype == "float64" else "float32",
        "num_features": 0 if spec.ignore_features else trained["num_features"],
        "weighted": trained.get("weighted", False),
        "decoder": spec.decoder if labels == EDGES else None,
        "multi_label": trained.get("multi_label", False),
        **{key: trained[key] for key in ("target_means", "target_deviations") if key in trained},
        **(_types_and_relations(spec, schema) if schema else {}),
        "output_names": names,
    }
    return config | {"num_outputs": spec.n_hidden if config["decoder"] else len(names)}


def _types_and_relations(spec: RunSpec, schema: Schema) -> dict[str, Any]:
    types = [
        {
            "name": kind.name,
            "num_vertices": kind.num_vertices,
            "num_features": widths.features,
            "num_learned": widths.learned,
        }
        for kind, widths in zip(schema.types, type_widths(spec, schema), strict=True)
    ]
    labelled, is_timed = schema.labelled_relation, schema.is_split_by_time
    relations = [
        {
            "key": schema.edge_type(number),
            **relation.model_dump(include={"num_features", "reverse", "table", "keeps_repeats"}),
        }
        for number, relation in enumerate(schema.relations)
    ]
    config = {"types": types, "relations": relations, "is_split_by_time": is_timed}
    if labelled is None:
        return config
    return config | {"decoder": "edges", "num_edge_features": relations[labelled]["num_features"]}


def _source(model: str) -> str:
    """Join the parts of `model.py`, under the docstring of the last and the imports of all."""
    imports: dict[str, dict[str, None]] = {}
    bodies = []
    for part in ("columns", "network", model):
        text = resources.files(_PARTS).joinpath(f"{part}.py").read_text(encoding="utf-8")
        tree, lines = ast.parse(text), text.splitlines(keepends=True)
        docstring, end = "".join(lines[: tree.body[0].end_lineno]), None
        for node in tree.body:
            if isinstance(node, ast.Import):
                imports[ast.unparse(node)], end = {}, node.end_lineno
            elif isinstance(node, ast.ImportFrom):
                names = imports.setdefault(f"from {node.module} import ", {})
                names |= dict.fromkeys(alias.name for alias in node.names)
                end = node.end_lineno
        bodies.append("".join(lines[end:]).strip())
    starts = sorted(start for start in imports if _PARTS not in start)
    kept = [start + ", ".join(sorted(imports[start])) for start in starts]
    return "\n\n\n".join([docstring + "\n" + "\n".join(kept), *bodies]) + "\n"
