"""The graphs and settings of the parity tests of the built-in models on typed graphs."""

import functools
import itertools

WEIGHTED = ("paper", "cites", "paper")


@functools.cache
def typed_graphs():
    """Each has a relation without edges, and fewer venues than there are workers."""
    import torch
    from support.typed import typed_graph

    words = typed_graph(seed=1)
    generator = torch.Generator().manual_seed(0)
    for name, width in (("paper", 30), ("author", 20)):
        x = torch.randn(words[name].num_nodes, width, generator=generator)
        words[name].x = (x * (x > 1.4)).to_sparse()
    num_edges = words[WEIGHTED].num_edges
    words[WEIGHTED].edge_weight = torch.randint(1, 40, (num_edges,), generator=generator) / 8
    tiny = typed_graph(seed=2, num_papers=5, num_authors=1, num_venues=1, num_classes=2)
    tiny["paper"].y = torch.arange(5) % 2
    return {"typed": typed_graph(), "typed-words": words, "typed-tiny": tiny}


_METHODS = {
    "full-batch": {"method": "full-batch"},
    "flx1": {"method": "flx", "flexible_hop": 1},
    "cover0": {"method": "min-cover", "flexible_hop": 0},
    "cover1": {"method": "min-cover", "recompute": True},
    "copies": {"method": "min-cover", "fetch_cost": 3},
    "cob": {"method": "cob", "fanout": -1},
    "eas": {"method": "eas", "subgraph_hop": 3, "fanout": -1},
    "bulk-sage": {"method": "bulk-sampling", "fanout": -1, "replication": 1},
    "bulk-ladies": {"method": "bulk-sampling", "fanout": -1, "sampler": "ladies"},
    "auto": {"method": "auto"},
    "disk": {"method": "flx", "flexible_hop": 1, "offload": "disk"},
    "host": {"method": "full-batch", "offload": "host"},
}
_VARIANTS = {
    "graphsage": {"dataset": "typed"},
    "words": {"dataset": "typed-words", "n_layers": 3, "n_linear": 0},
    "empty-parts": {"dataset": "typed-tiny", "model": "deepgcn"},
    "gcn": {"dataset": "typed-words", "model": "gcn", "learned_embeddings": 3},
    "widening": {"dataset": "typed", "n_hidden": 2, "n_layers": 3, "n_linear": 0, "norm": "none"},
    "gcnii": {"dataset": "typed", "model": "gcnii", "directed": True},
    "gat": {"dataset": "typed", "model": "gat"},
    "batch-norm": {"dataset": "typed", "norm": "batch"},
}
TYPED = {
    f"{method}/typed-{variant}": _METHODS[method] | _VARIANTS[variant]
    for method, variant in itertools.product(_METHODS, _VARIANTS)
}


def _cases(names, **more):
    keys = (name.replace("/", "/typed-") for name in names.split())
    return {key: TYPED[key] | more for key in keys}


TYPED_RUNS = {
    "1x1": _cases("auto/graphsage full-batch/words flx1/gat"),
    "2x2": _cases(
        "full-batch/graphsage cover0/words cover1/gcn cover0/widening "
        "copies/graphsage cob/words eas/gcnii bulk-ladies/gcn auto/graphsage "
        "disk/batch-norm host/gat"
    ),
    "3x2": _cases(
        "cover0/graphsage full-batch/empty-parts cover0/empty-parts "
        "bulk-sage/empty-parts disk/empty-parts"
    ),
}


def _plain(method, name, dataset="typed", **more):
    source = {"own": f"from parity.typed_plain_models import {name}"}
    settings = {"model": f"own.py:{name}", "model_source": source, "dataset": dataset}
    hops = {"flx2": {"method": "flx", "flexible_hop": 2}, "flx3": {"method": "flx"}}
    label = f"{method}/plain-{name}{dataset.removeprefix('typed')}"
    return {label: (_METHODS | hops)[method] | settings | more}


_EVERY_PLAIN = (
    _plain("flx2", "to_hetero")
    | _plain("flx2", "HeteroConv", "typed-words")
    | _plain("flx3", "Hgt")
    | _plain("flx2", "Rgcn")
    | _plain("auto", "Gine")
)
_MORE_PLAIN = _plain("full-batch", "HanAndByHand") | _plain("flx3", "Hgt", "typed-tiny")
TYPED_PLAIN_DROPOUT = _plain("flx2", "to_hetero_dropping", lr=0)
TYPED_PLAIN_DROPOUT |= _plain("flx2", "GineDropping", lr=0)
TYPED_PLAIN = _EVERY_PLAIN | _MORE_PLAIN | TYPED_PLAIN_DROPOUT
TYPED_RUNS["1x1"] |= _EVERY_PLAIN | TYPED_PLAIN_DROPOUT
TYPED_RUNS["2x2"] |= TYPED_PLAIN
TYPED_RUNS["3x2"] |= _EVERY_PLAIN

TYPED_ABOVE_THRESHOLDS = _cases("cover0/graphsage flx1/words", threads=2)
TYPED_ON_GPUS = _cases("cover0/graphsage cob/gat bulk-sage/graphsage host/gcn")
TYPED_ON_GPUS |= _plain("flx2", "Rgcn")
