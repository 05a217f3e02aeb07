"""The blocks that compute a few vertices, from their neighbourhoods alone."""

import numpy as np
import pandas as pd

from runners.blocks.block import Block, Rows, WholeRowBlock
from runners.blocks.typed_edges import TypedEdges, featured_relations
from runners.comm.topology import Topology
from runners.graph.csr import Ids, as_ids
from runners.kernels.adjacency import Adjacency
from runners.serving.grown_graph import Entries, GrownGraph


def blocks_for(
    graph: GrownGraph, targets: Ids, num_layers: int, topology: Topology
) -> tuple[list[Block], Ids]:
    """Return the blocks, the input layer first, and the vertices of its input rows.

    Degrees are the whole graph's, also those of the farthest vertices, whose edges no block has.
    """
    vertices, outputs = targets, _rows(graph, targets, topology)
    blocks: list[Block] = []
    for _ in range(num_layers):
        entries = graph.entries_into(vertices)
        indptr = np.searchsorted(entries.targets, np.arange(len(vertices) + 1))
        columns, reached = pd.factorize(np.concatenate([vertices, entries.sources]))
        weights = None if graph.stored.weights is None else np.array(entries.weights)
        columns, reached = as_ids(columns[len(vertices) :]), as_ids(reached)
        adjacency = Adjacency(indptr, columns, len(reached), topology.device, weights)
        block = WholeRowBlock(
            inputs=_rows(graph, reached, topology),
            outputs=outputs,
            degrees=graph.weighted_degrees(reached),
            num_kept=adjacency.row_sums(),
            adjacency=adjacency,
            typed_edges=_typed_edges(graph, vertices, entries, adjacency),
        )
        vertices, outputs = reached, block.inputs
        blocks.insert(0, block)
    return blocks, vertices


def _rows(graph: GrownGraph, vertices: Ids, topology: Topology) -> Rows:
    """A model reads a row's type from its id, so a new vertex borrows one of its type."""
    if schema := graph.dataset.schema:
        borrowed = schema.starts[graph.types(vertices)]
        vertices = as_ids(np.where(graph.is_stored(vertices), vertices, borrowed))
    return Rows.of(vertices, len(vertices), topology)


def _typed_edges(
    graph: GrownGraph, vertices: Ids, entries: Entries, adjacency: Adjacency
) -> TypedEdges | None:
    if (schema := graph.dataset.schema) is None:
        return None
    indptr, columns, weights = adjacency.arrays
    relations = np.array(entries.relations, np.int32)
    relations[indptr[:-1]] = len(schema.relations) + graph.types(vertices)
    edge_rows = np.zeros(len(relations), np.int32)
    tables = [np.empty((0, 0), np.float32)] * len(schema.relations)
    for relation in featured_relations(schema):
        chosen = np.flatnonzero(relations == relation)
        tables[relation] = graph.edge_features(relation, entries.edge_rows[chosen])
        edge_rows[chosen] = np.arange(len(chosen))
    size, device = adjacency.num_columns, adjacency.device
    return TypedEdges(schema, indptr, columns, size, relations, weights, edge_rows, tables, device)
