"""Every size at which training takes another path, each with a value that small graphs exceed.

The parity tests run below all of them as they are, and above all of them with these values.
"""

from pkgutil import resolve_name

LOWERED = {
    "runners.blocks.layout:_MIN_CLUSTERED": 1,  # Rows are ordered by cluster.
    "runners.blocks.block:_FEW_OUTPUTS": 2,  # Features are summed before they are narrowed.
    "runners.datasets.loaded:_MIN_EDGES_TO_KEEP": 0,  # Orders and distances go through the cache.
    "runners.graph.partition:_MAX_METIS_EDGES": 200,  # The graph is coarsened before METIS.
    "runners.base.spilling:_MIN_SPILLED_BYTES": 1000,  # Preparing maps its arrays from files,
    "runners.base.spilling:_CELLS_PER_BLOCK": 500,  # fills them in blocks,
    "runners.graph.building:_MIN_BUCKET_SIZE": 100,  # and sorts the edges in several buckets.
    "runners.base.cache:_MAX_BYTES_ALWAYS_CHECKED": 0,  # Checksums are compared only once.
    "runners.graph.cover:_EDGES_PER_BLOCK": 50,  # These five work in blocks.
    "runners.methods.vertex_cut.edge_policies:_EDGES_PER_BLOCK": 50,
    "runners.step.inputs:_PIECE_BYTES": 1000,
    "runners.tasks.outputs:_ROWS_PER_BLOCK": 16,
    "runners.tasks.class_scores:_CELLS_PER_BLOCK": 16,
    "runners.kernels.device_attention:_NUMBERS_AT_ONCE": 256,  # torch's attention goes in pieces.
    "runners.kernels.adjacency:_ENTRIES_PER_WINDOW": 50,  # A transpose is written in parts.
    "runners.blocks.counts:_ROWS_AT_ONCE": 16,  # The planner counts edges in parts.
    "runners.kernels.dense:_MIN_WORK": 0,  # Our dense kernel replaces torch's,
    "runners.kernels.dense:_MAX_WEIGHT": 400,  # but not for the widest weights.
    "runners.kernels.base.host:_MIN_WORK_PER_THREAD": 1,  # Kernels split their rows among threads.
    "runners.kernels.base.host:_MIN_LARGE_BYTES": 1,  # Matrices are allocated by numpy.
    "runners.kernels.base.host:_PINNED_BYTES": 256,  # An upload goes in pieces.
    "runners.kernels.relations:_GROUPS_PER_THREAD": 4,  # A relation is summed in pieces,
    "runners.kernels.cpu.relations:_ROWS_AT_ONCE": 3,  # and those in blocks.
    "runners.kernels.activation:_ROWS_PER_SUM": 8,  # Weights' gradients are summed in runs.
    "runners.tasks.links.pools:SMALLEST_POOL": 40,  # Negatives come from only some vertices.
    "runners.tasks.links.pools:SOFTMAX_POOL": 40,
    "runners.tasks.pairs:_NUMBERS_ON_CPU": 400,  # These four work in pieces.
    "runners.tasks.links.evaluation:_VERTICES_AT_ONCE": 64,
    "runners.tasks.links.evaluation:PAIRS_AT_ONCE": 500,
    "runners.step.embeddings:_NUMBERS_AT_ONCE": 100,
    "runners.step.buckets:_MIN_BUCKET_BYTES": 1,  # Gradients travel in several buckets,
    "runners.comm.reduce:_MIN_SHARE_BYTES": 1,  # and every worker carries a share.
    "runners.comm.topology:_SLOT_BYTES": 0,  # Bookkeeping takes a second all-gather.
}
OF_OFFLOADING = {
    "runners.planning.offloading:_MOST_CHUNK_BYTES_ON_CPU": 0,  # A layer takes several chunks.
    "runners.planning.offloading:_MOST_CHUNK_BYTES_ON_GPU": 0,
    "runners.kernels.streaming:_MIN_MAPPED_BYTES": 1,  # Arrays are mapped from files.
}
"""These bear on offloaded runs alone, and are lowered in all of them."""


def lower_thresholds(lowered=LOWERED):
    for target, value in lowered.items():
        owner, name = target.split(":")
        assert hasattr(resolve_name(owner), name), target
        setattr(resolve_name(owner), name, value)
