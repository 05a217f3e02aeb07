"""A prepared dataset, memory-mapped."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.base.files import digest
from runners.datasets.base.columns import are_same_ends, column_numbers, shown
from runners.datasets.base.raw import SPLIT_NAMES, TRAIN, target_names
from runners.datasets.base.texts import Texts
from runners.datasets.features import Features
from runners.datasets.links.stored import Links
from runners.datasets.named.catalog import CATALOG
from runners.datasets.typed.stored import LabelledEdges, cached_schema, edge_features_of
from runners.formats.encoding import Encoding
from runners.formats.job import PreparedData
from runners.formats.schema import Schema
from runners.graph.csr import CsrGraph, Ids
from runners.settings.spec import RunSpec
from runners.settings.tasks import CLASSIFICATION, LINK, REGRESSION

_MIN_EDGES_TO_KEEP = 1 << 21


@dataclass(frozen=True)
class View:
    """A graph, and the rank that owns each of its vertices."""

    graph: CsrGraph
    owners: Ids
    cache: Cache
    name: str
    """The graph's name in the cache."""
    schema: Schema | None = None
    edge_features: Sequence[NDArray[np.float32]] = ()
    """For each relation of `schema`, the features by `CsrGraph.edge_rows`."""

    def derived(self, kind: str, vertices: Ids, more: Any, compute: Callable[[], Ids]) -> Ids:
        """Return `compute()`, cached on disk under `vertices` and `more` if the graph is large."""
        if self.graph.num_edges < _MIN_EDGES_TO_KEEP:
            return compute()
        key = [self.name, hashlib.sha256(np.ascontiguousarray(vertices).data).hexdigest(), more]
        name = self.cache.entry(kind, key, lambda: {kind: compute()})
        return np.array(self.cache.open(name)[kind])


class Dataset:
    def __init__(self, data: PreparedData, cache: Cache) -> None:
        self.prepared = data
        self.cache = cache
        self.features = Features([cache.open(name) for name in data.features])
        labelling = cache.open(data.labels)
        self.labels: NDArray[Any] = labelling["labels"]
        """A class per vertex, or for multi-label data a 0/1 row; -1 throughout where unknown.
        For regression it is a row of floats, with NaN where unknown."""
        self.has_given_split = "split" in labelling
        self.id_texts = Texts.among(labelling, "ids")
        """The user's ids; None where vertices are known by their numbers."""
        self.end_names = Texts.strings_among(labelling, "ends")
        """What the header of a table of edges calls the sources and the targets."""
        self._has_sides = "sides" in labelling
        self._classes = Texts.among(labelling, "classes")
        benchmark = Texts.among(labelling, "benchmark")
        self._benchmark = CATALOG[benchmark.strings()[0]] if benchmark else None
        coded = cache.open(data.encoding) if data.encoding else {}
        self.encoding = Encoding.model_validate_json(bytes(coded["json"])) if coded else None
        """How a table's columns became the features."""
        self._feature_names = Texts.among(labelling | coded, "features")
        split = cache.open(data.split)
        self.split = split["split"]
        self.links = Links(split) if "train_pairs" in split else None
        """The pairs of link prediction, for which every vertex counts as a training vertex."""
        self.schema: Schema | None = None
        """The types and relations; None for a graph with one of each, and bare edges."""
        self.labelled_edges: LabelledEdges | None = None
        """If they are what is predicted, every vertex counts as a training vertex."""
        self._edge_features: Sequence[NDArray[np.float32]] = ()
        if typed := data.typed:
            self.schema = schema = cached_schema(cache.open(typed.outline))
            self._edge_features = edge_features_of(schema, cache.open(typed.edge_features))
            if schema.labelled_relation is not None and typed.edge_labels and typed.edge_split:
                of_edges = cache.open(typed.edge_labels), cache.open(typed.edge_split)
                self.labelled_edges = LabelledEdges.of(schema.labelled_relation, *of_edges)
        self.warnings = list(data.warnings)
        """Doubts about how the data was read, for the record."""
        self.placement = cache.open(data.train_owners)
        self.train = self._view(data.train_graph, data.train_owners)

    @cached_property
    def evaluation_views(self) -> tuple[View, View]:
        """The views for validation and for the test."""
        data, owners = self.prepared, self.prepared.eval_owners
        assert data.val_graph is not None and owners is not None
        return self._view(data.val_graph, owners), self._view(data.graph, owners)

    def edge_features(self, relation: int) -> NDArray[np.float32]:
        """Return a row for each row of the relation's table."""
        return self._edge_features[relation]

    @property
    def predicted(self) -> range:
        """The vertices that a run's outputs have rows for: the labelled type, or else all."""
        if self.schema is None or self.schema.labelled_type is None:
            return range(len(self.labels))
        vertex_type = self.schema.types[self.schema.labelled_type]
        return range(vertex_type.start, vertex_type.stop)

    def feature_names(self) -> list[str] | None:
        """Return the name of each input column; None unless the graph came from tables."""
        return self._feature_names.strings() if self._feature_names else None

    def summary(self) -> dict[str, Any]:
        """Return the sizes and names that a record keeps under `dataset`."""
        labels, split, class_names = self._examples
        has_targets = labels.dtype.kind == "f"
        is_multi_label = labels.ndim == 2 and not has_targets
        counts = np.bincount(split, minlength=len(SPLIT_NAMES)).tolist()
        graph = CsrGraph(**self.cache.open(self.prepared.graph))
        classes = None if has_targets else class_names
        names = {"class_names": classes, "feature_names": self._feature_names}
        if self.links:
            of_task = {"task": LINK} | self.links.summary()
        elif has_targets:
            of_task = {"task": REGRESSION} | self._targets
        else:
            count = labels.shape[1] if is_multi_label else int(labels.max()) + 1
            of_task = {"num_classes": count}
        known = self._benchmark
        if known and known.metric and known.task == of_task.get("task", CLASSIFICATION):
            of_task["metric"] = known.metric
        return {
            "key": (self.prepared.typed and self.prepared.typed.edge_split) or self.prepared.split,
            "num_vertices": len(self.labels),
            "num_edges": graph.num_edges,
            "num_features": self.features.width,
            "num_classes": 0,
            **{
                f"num_{name}": count
                for name, count in zip(SPLIT_NAMES[1:], counts[1:], strict=True)
            },
            "multi_label": is_multi_label,
            "filled_features": self.prepared.has_filled_features,
            "weighted": graph.weights is not None,
            # Unlike the key, it is the same for every seed.
            "content": self.prepared.labels,
            **{key: texts.strings() for key, texts in names.items() if texts},
            **({"encoding": self.encoding.stored()} if self.encoding else {}),
            **({"end_names": self.end_names} if self.end_names else {}),
            **({"schema": self.schema.model_dump(mode="json")} if self.schema else {}),
            **of_task,
        }

    def check_ends(self, trained: dict[str, Any], spec: RunSpec) -> None:
        """Refuse edges that were read by position, if the run had their columns the other way."""
        of_run = trained.get("end_names")
        has_direction = spec.directed or self._has_sides or "num_sources" in trained
        if self.schema:
            has_direction = any(each.reverse != each.table for each in self.schema.relations)
        if not (of_run and self.end_names and has_direction):
            return
        flags = filter(None, (spec.source_column, spec.target_column))
        is_by_name = any(not column_numbers(flag) for flag in flags)
        if is_by_name or are_same_ends(self.end_names, of_run):
            return
        if are_same_ends(self.end_names[::-1], of_run):
            first, second = map(shown, self.end_names)
            raise UserError(
                f"{spec.dataset} has the columns {first} and {second}, which the run had in the "
                f"other order. Give --source-column {second} --target-column {first}."
            )

    def vertex_key(self) -> str:
        """Return a hash of the vertices' ids and order, which learned embeddings depend on."""
        arrays = vars(self.id_texts).values() if self.id_texts else ()
        return digest(
            [len(self.labels), *(hashlib.sha256(array.data).hexdigest() for array in arrays)]
        )

    @property
    def _examples(self) -> tuple[NDArray[Any], NDArray[np.uint8], Texts | None]:
        """The labels, the split and the classes' names, of the edges or else of the vertices."""
        if edges := self.labelled_edges:
            return edges.labels, edges.split, edges.class_names
        return self.labels, self.split, self._classes

    @cached_property
    def _targets(self) -> dict[str, Any]:
        """The targets' names, and their statistics on the training vertices."""
        labels, split, names = self._examples
        training = np.ma.masked_invalid(labels[split == TRAIN])
        return {
            "target_names": target_names(labels, names),
            "target_means": np.ma.filled(training.mean(axis=0), 0).tolist(),
            "target_deviations": np.ma.filled(training.std(axis=0), 1).tolist(),
        }

    def _view(self, graph: str, owners: str) -> View:
        edges, ranks = CsrGraph(**self.cache.open(graph)), self.cache.open(owners)["owners"]
        return View(edges, ranks, self.cache, graph, self.schema, self._edge_features)
