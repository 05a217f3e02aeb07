"""The graphs, cluster shapes and settings of the parity tests."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
from parity.plain_models import MODELS
from parity.typed_cases import TYPED, TYPED_ABOVE_THRESHOLDS, TYPED_ON_GPUS, TYPED_PLAIN, TYPED_RUNS
from support.graphs import random_graph

from runners.settings.spec import make_spec

TOLERANCE = {"atol": 1e-8, "rtol": 0}
SHAPES = {"1x1": [1], "2x2": [2, 2], "3x2": [2, 2, 2], "2+1": [2, 1], "2x1": [1, 1], "3+2": [3, 2]}
GRAPHS = {
    "sparse": random_graph(150, train_share=0.5),
    "few-targets": random_graph(150, seed=1, train_share=0.03),
    "tiny": random_graph(5, train_share=0),  # Fewer vertices than workers, and two for training.
    "dense": random_graph(150, seed=2, degree=6, train_share=0.6),
    "weighted": random_graph(150, seed=3, degree=3, train_share=0.3),
}
# The two are joined, or --inductive would have no edge to train on.
GRAPHS["tiny"].sources[-2], GRAPHS["tiny"].targets[-2] = 0, 4
# Each of four workers has over 4,096 training vertices.
GRAPHS["large"] = random_graph(22_000, seed=5, degree=1, train_share=0.8)
_words = random_graph(150, seed=4)
GRAPHS["words"] = replace(_words, features=_words.features * (_words.features > 1.4))
_numbers = np.random.default_rng(6).normal([1000, -2], [30, 0.01], (150, 2))
_numbers[::7, 1] = _numbers[5::31] = np.nan
GRAPHS["targets"] = replace(random_graph(150, seed=6), labels=_numbers)
WEIGHTS = np.random.default_rng(0).integers(1, 40, len(GRAPHS["weighted"].sources)) / 8
EXACT_METHODS = {
    "full-batch": {"method": "full-batch"},
    **{f"flx{depth}": {"method": "flx", "flexible_hop": depth} for depth in range(4)},
    **{f"cover{depth}": {"method": "min-cover", "flexible_hop": depth} for depth in range(2)},
    "cob": {"method": "cob", "fanout": -1},
    "eas": {"method": "eas", "subgraph_hop": 3, "fanout": -1},
}
VARIANTS = {
    "graphsage": {"dataset": "sparse"},
    "graphsage-inductive-no-dropout": {"dataset": "dense", "inductive": True, "dropout": 0},
    "gcn-widening": {"dataset": "few-targets", "model": "gcn", "n_hidden": 24, "norm": "none"},
    "gcn-no-linear": {
        "dataset": "sparse",
        "model": "gcn",
        "n_layers": 3,
        "n_linear": 0,
        "inductive": True,
    },
    "deepgcn": {"dataset": "few-targets", "model": "deepgcn", "weight_decay": 0.01},
    "gcnii-directed": {"dataset": "few-targets", "model": "gcnii", "directed": True},
    "batch-norm": {"dataset": "sparse", "norm": "batch", "n_layers": 5, "n_linear": 2},
    "deepgcn-batch-norm-empty-parts": {"dataset": "tiny", "model": "deepgcn", "norm": "batch"},
    "empty-parts": {"dataset": "tiny", "inductive": True},
}
GRANNDIS = {
    f"{method}/{variant}": EXACT_METHODS[method] | VARIANTS[variant]
    for method, variant in itertools.product(EXACT_METHODS, VARIANTS)
    if not (method == "cob" and "batch-norm" in variant)
}
SAMPLED = {
    name: {"dataset": "dense", "method": "cob", "epoch_iter": 3, "n_epochs": 3} | settings
    for name, settings in {
        "sage": {"fanout": 2},
        "sage-kept": {"fanout": 2, "resample_every": 2, "lr": 0, "dropout": 0},
        "saint": {"sampler": "saint"},
        "cluster": {"sampler": "cluster"},
        "cob-eas": {"sampler": "eas", "fanout": 1},
        "all-neighbours": {"fanout": -1, "lr": 0, "dropout": 0},
        "eas": {"method": "eas", "fanout": 1, "epoch_iter": 1, "dropout": 0},
    }.items()
}

# Six convolutions, so that six workers can be six stages.
DEEP_VARIANTS = {
    "graphsage": {"dataset": "sparse", "n_layers": 7, "weight_decay": 0.01},
    "gcn-directed": {"dataset": "dense", "model": "gcn", "directed": True, "inductive": True},
    "gcnii": {"dataset": "sparse", "model": "gcnii", "n_layers": 7},
    "deepgcn-empty-parts": {"dataset": "tiny", "model": "deepgcn", "n_layers": 8, "n_linear": 2},
}
WHOLE_MINIBATCH = {"method": "bulk-sampling", "fanout": -1}
LATER_METHODS = {
    **{policy: {"method": "vertex-cut", "policy": policy} for policy in ("oec", "iec", "cvc")},
    "hvc": {"method": "vertex-cut", "policy": "hvc", "hub_threshold": 3, "masters": "min-cut"},
    "own-policy": {
        "method": "vertex-cut",
        "policy": f"{Path(__file__).with_name('policy.py')}:by_sum",
    },
    "cover-recomputed": {"method": "min-cover", "flexible_hop": 2, "recompute": True},
    "pipeline": {"method": "pipeline", "chunks": 1},
    "one-stage": {"method": "pipeline", "chunks": 1, "stages": 1},
    "bulk-sage": WHOLE_MINIBATCH | {"replication": 1},
    "bulk-ladies": WHOLE_MINIBATCH | {"sampler": "ladies"},
}
LATER = {
    f"{method}/{variant}": LATER_METHODS[method] | DEEP_VARIANTS[variant]
    for method, variant in itertools.product(LATER_METHODS, DEEP_VARIANTS)
} | {
    f"{method}/batch-norm": LATER_METHODS[method] | VARIANTS["batch-norm"]
    for method in ("cvc", "cover-recomputed")
}
# Wide enough for their gradients to travel in several buckets.
LATER |= {
    f"{name}/{variant}": DEEP_VARIANTS[variant] | {"method": "min-cover", "n_hidden": 64} | options
    for name, variant, options in [
        ("cover-overlapped", "graphsage", {}),
        ("cover-overlapped", "deepgcn-empty-parts", {"recompute": True, "norm": "batch"}),
    ]
}
LATER |= {
    f"copies{cost}/{variant}": DEEP_VARIANTS[variant] | {"method": "min-cover", "fetch_cost": cost}
    for cost, variant in [(2, "graphsage"), (8, "graphsage"), (3, "gcn-directed"), (3, "gcnii")]
} | {
    "copies3/batch-norm": VARIANTS["batch-norm"]
    | {"method": "min-cover", "fetch_cost": 3, "flexible_hop": 2, "recompute": True},
    "copies3/empty-parts": VARIANTS["empty-parts"] | {"method": "min-cover", "fetch_cost": 3},
}
LATER["auto/graphsage"] = VARIANTS["graphsage"] | {"method": "auto"}
_WEIGHTED = {"dataset": "weighted", "directed": True, "model": "gcn"}
MORE_EXACT = {
    **{
        f"{name}/weighted": (EXACT_METHODS | LATER_METHODS)[name] | _WEIGHTED
        for name in ("flx1", "cover0", "cvc", "one-stage", "bulk-ladies")
    },
    **{
        f"{name}/weighted-mean": EXACT_METHODS[name] | {"dataset": "weighted", "inductive": True}
        for name in ("cover1", "eas")
    },
    **{
        f"{name}/gat": (EXACT_METHODS | LATER_METHODS)[name] | {"dataset": "sparse", "model": "gat"}
        for name in ("flx1", "cob", "bulk-sage")
    },
    "full-batch/gat-empty-parts": {
        "method": "full-batch",
        "dataset": "tiny",
        "model": "gat",
        "inductive": True,
    },
    "copies2/weighted": _WEIGHTED | {"method": "min-cover", "fetch_cost": 2},
    "flx3/summed-features": EXACT_METHODS["flx3"] | {"dataset": "few-targets", "n_hidden": 12},
    "full-batch/words": {"method": "full-batch", "dataset": "words"},
    "cob/words": EXACT_METHODS["cob"] | {"dataset": "words"},
    "eas/words": EXACT_METHODS["eas"] | {"dataset": "words"},
    "bulk/words": WHOLE_MINIBATCH | {"dataset": "words"},
    **{
        f"pipeline/words-{model}": LATER_METHODS["one-stage"] | {"dataset": "words", "model": model}
        for model in ("gcn", "gcnii")
    },
    "cover0/words": EXACT_METHODS["cover0"] | {"dataset": "words", "model": "gcn"},
    "cover1/random": EXACT_METHODS["cover1"] | {"dataset": "dense", "partition": "random"},
    "cover1/min-cover": EXACT_METHODS["cover1"] | {"dataset": "dense", "partition": "min-cover"},
    "flx1/min-volume": EXACT_METHODS["flx1"] | {"dataset": "dense", "partition": "min-volume"},
}
MORE_EXACT |= {
    f"{name}/class-weights": (EXACT_METHODS | LATER_METHODS)[name]
    | {"dataset": "sparse", "class_weights": weights}
    for weights, names in [
        ("balanced", ("flx1", "cvc", "bulk-sage")),
        ("0=7,2=0.5", ("cob", "cover0", "one-stage")),
    ]
    for name in names
}
BASELINES = ("flx1/class-weights", "full-batch/empty-parts")
"""The cases whose baselines are scored too."""
OWN = {
    f"{method}/{name}": {
        "method": method,
        "model": f"{Path(__file__).with_name('own_models.py')}:{name}",
    }
    | settings
    for method, name, settings in [
        ("full-batch", "Attention", {"dataset": "sparse"}),
        ("flx", "Attention", {"dataset": "few-targets"}),
        ("auto", "Mixed", {"dataset": "weighted", "norm": "batch", "weight_decay": 0.1}),
        ("min-cover", "Sums", {"dataset": "weighted"}),
        ("vertex-cut", "Sums", {"dataset": "sparse"}),
    ]
}
WIRES = {
    f"{kind}:{case}": (GRANNDIS | LATER)[case] | {"wire": kind}
    for kind, case in [
        ("int8", "cover1/graphsage"),
        ("int8", "pipeline/gcn-directed"),
        ("bfloat16", "full-batch/graphsage"),
        ("float32", "cvc/gcn-directed"),
    ]
}
GRADIENT_WIRES = {
    f"{kind}-gradients:{case}": (GRANNDIS | LATER | OWN)[case] | {"gradient_wire": kind}
    for kind, case in [
        ("int8", "cover-overlapped/graphsage"),
        ("bfloat16", "flx/Attention"),
        ("float32", "one-stage/gcn-directed"),
    ]
}
HYBRID = {
    f"hybrid/{variant}": {"method": "pipeline", "chunks": 1, "stages": 2} | settings
    for variant, settings in DEEP_VARIANTS.items()
}

_STALE = {"method": "pipeline", "chunks": 5, "history_every": 2, "n_epochs": 4}
STALE = {
    "stale/graphsage": _STALE | DEEP_VARIANTS["graphsage"],
    "stale/gcnii": _STALE | DEEP_VARIANTS["gcnii"] | {"historical_gradients": True},
}
STALE_HYBRID = {f"{name}/hybrid": settings | {"stages": 2} for name, settings in STALE.items()}

_BULK = {"dataset": "dense", "method": "bulk-sampling", "batch_size": 7, "n_epochs": 1}
SAMPLERS = {
    "sage": _BULK | {"fanout": (3, 2, 2)},
    "ladies": _BULK | {"sampler": "ladies", "fanout": 9},
}
BULK = {f"{name}/k{k}": options | {"bulk": k} for name, options in SAMPLERS.items() for k in (1, 3)}
BULK["every-batch"] = _BULK | {"fanout": -1, "lr": 0, "dropout": 0}
MODES = {
    "c1": {"replication": 1},
    "c2": {"replication": 2},
    "features": {"replication": 2, "replicate_graph": True},
}
BULK_MODES = {f"{name}/{mode}": SAMPLERS[name] | MODES[mode] for name in SAMPLERS for mode in MODES}
_CACHING = SAMPLERS["sage"] | {"replication": 1, "bulk": 1, "n_epochs": 2, "dataset": "words"}
CACHES = {
    "cache/whole-copies": _CACHING | {"replication": None},
    "cache/none": _CACHING | {"row_cache": 0},
    "cache/default": _CACHING,
    "cache/ample": _CACHING | {"row_cache": "1MB", "partition": "random"},
    "local-targets": BULK["every-batch"] | {"replication": 1, "local_targets": True},
}

_EXACT_SETTINGS = EXACT_METHODS | LATER_METHODS | {"auto": {"method": "auto"}}
REFUSES_BATCH_NORM = ("cob", "pipeline", "one-stage", "bulk-sage", "bulk-ladies")
LARGE = {
    f"{name}/large-{norm}": settings
    | {"dataset": "large", "norm": norm, "n_hidden": 4, "n_layers": 4}
    | ({"batch_size": 22_000} if name.startswith("bulk") else {})
    for name, settings in _EXACT_SETTINGS.items()
    for norm in ("layer", "batch")
}
ON_LARGE = {
    name: options
    for name, options in LARGE.items()
    if options["norm"] == "layer" or name.partition("/")[0] not in REFUSES_BATCH_NORM
}

_EXAMPLE = f"{Path(__file__).parents[2]}/examples/own_method.py:PeriodicRefresh"
MORE_EXACT |= {
    **{
        f"bns1/{name}": VARIANTS[name] | {"method": "bns", "boundary_rate": 1}
        for name in ("graphsage", "gcnii-directed", "deepgcn-batch-norm-empty-parts")
    },
    "bns1/words": {"method": "bns", "boundary_rate": 1, "dataset": "words"},
    "example1/gat": {"method": _EXAMPLE, "refresh_every": 1, "dataset": "sparse", "model": "gat"},
}
_GCN = {"dataset": "dense", "model": "gcn", "directed": True, "n_hidden": 24}
HALO = {
    name: {"dataset": "sparse", "n_epochs": 4} | options
    for name, options in {
        "bns/graphsage": {"method": "bns", "boundary_rate": 0.4},
        "bns/none-kept": {"method": "bns", "boundary_rate": 0} | _GCN,
        "pipegcn/graphsage": {"method": "pipegcn"},
        "pipegcn/smoothed": {"method": "pipegcn", "smoothing": 0.7} | _GCN,
        "pipegcn/rows-smoothed": {"method": "pipegcn", "smoothing": 0.5, "smooth_only": "rows"},
        "pipegcn/empty-parts": {"method": "pipegcn", "dataset": "tiny"},
    }.items()
}


def _plain(name, method, **settings):
    source = {"own": f"from parity.plain_models import MODELS\n{name} = MODELS[{name!r}]"}
    model = {"model": f"own.py:{name}", "model_source": source}
    return model | {"dataset": "sparse"} | _EXACT_SETTINGS[method] | settings


_WEIGHING = "APPNP ARMAConv GCNConv GraphConv LEConv LGConv MixHopConv SGConv TAGConv GCN"
EVERY_PLAIN = {
    f"{method}/{name}": _plain(name, method)
    | ({"dataset": "weighted"} if name in _WEIGHING.split() else {})
    for name, method in zip(MODELS, itertools.cycle(["full-batch", "flx3", "flx2"]))
    if name != "Dropping"
}
_PLAIN_VARIANTS = {
    **{f"flx{depth}/GraphSAGE": _plain("GraphSAGE", f"flx{depth}") for depth in range(1, 4)},
    "auto/Cached": _plain("Cached", "auto"),
    "flx2/GCN-directed": _plain("GCN", "flx2", dataset="weighted", directed=True),
    "flx3/ByHand-directed": _plain("ByHand", "flx3", directed=True),
    "flx2/GAT-inductive": _plain("GAT", "flx2", dataset="dense", inductive=True),
    "flx3/GIN-empty-parts": _plain("GIN", "flx3", dataset="tiny"),
    "full-batch/GAT-empty-parts": _plain("GAT", "full-batch", dataset="tiny", inductive=True),
    "full-batch/GraphNorm-words": _plain("GraphNorm", "full-batch", dataset="words"),
}
PLAIN = dict.fromkeys(("1x1", "2x2", "3x2"), EVERY_PLAIN | _PLAIN_VARIANTS)

_SMALL_MODEL = {"n_layers": 4, "n_linear": 1, "dropout": 0.3, "norm": "layer", "lr": 0.01}
_LINK = {"task": "link", "dataset": "sparse"} | _SMALL_MODEL
_REGRESSION = {"task": "regression", "dataset": "targets"} | _SMALL_MODEL
_TINY = {"dataset": "tiny", "learned_embeddings": 3}
TASK_VARIANTS = {
    "regression": _REGRESSION
    | {"model": "graphsage", "learned_embeddings": 3, "weight_decay": 0.1},
    "link": _LINK | {"model": "gcn"},
    "link-embedded": _LINK
    | {"model": "graphsage", "decoder": "mlp", "learned_embeddings": 12, "ignore_features": True},
    "link-empty": _LINK | _TINY | {"model": "graphsage", "edge_shares": "50,25,25"},
    "regression-empty": _REGRESSION | _TINY | {"model": "gcn", "metric": "rmse"},
}
_TASK_METHODS = {
    **{name: _EXACT_SETTINGS[name] for name in ("full-batch", "flx2", "cover1", "cob", "eas")},
    **{name: _EXACT_SETTINGS[name] for name in ("cvc", "pipeline")},
    "bulk-sage": WHOLE_MINIBATCH,
    "copies": {"method": "min-cover", "fetch_cost": 3},
    "bns1": {"method": "bns", "boundary_rate": 1},
}
TASKS = {
    f"{method}/{variant}": _TASK_METHODS[method] | TASK_VARIANTS[variant]
    for method, variant in itertools.product(_TASK_METHODS, TASK_VARIANTS)
    if not (method == "bulk-sage" and "link" in variant)
} | {"auto/link-embedded": TASK_VARIANTS["link-embedded"] | {"method": "auto"}}
# One step, in which each of four workers has targets.
TASKS["bulk-even/regression"] = TASKS["bulk-sage/regression"] | {"batch_size": 17}
PLAIN_TASKS = {
    f"{method}/{name}-{variant}": TASK_VARIANTS[variant] | _plain(name, method) | more
    for method, name, variant, more in [
        ("flx2", "GraphSAGE", "link-embedded", {}),
        ("full-batch", "GCN", "regression", {"dataset": "targets"}),
    ]
}
PLAIN_DROPOUT = {f"{hops}/Dropping": _plain("Dropping", hops, lr=0) for hops in ("flx1", "flx3")}
_ALL = (
    HALO
    | EVERY_PLAIN
    | _PLAIN_VARIANTS
    | LARGE
    | GRANNDIS
    | SAMPLED
    | LATER
    | MORE_EXACT
    | OWN
    | WIRES
    | GRADIENT_WIRES
    | HYBRID
    | STALE
    | STALE_HYBRID
    | BULK
    | BULK_MODES
    | CACHES
    | TASKS
    | PLAIN_TASKS
    | TYPED
    | TYPED_PLAIN
)
_ON_EVEN_SHAPES = SAMPLED | HYBRID | STALE | STALE_HYBRID | BULK | BULK_MODES


def only(cases, *variants):
    return {name: hops for name, hops in cases.items() if name.split("/")[1] in variants}


# To keep the suite short, the model variants are dealt out among the shapes.
CASES = {
    "1x1": GRANNDIS
    | LATER
    | STALE
    | BULK
    | only(MORE_EXACT, "summed-features")
    | {BASELINES[0]: MORE_EXACT[BASELINES[0]]},
    "2x1": SAMPLED | STALE | only(HALO, "graphsage") | only(LATER, "graphsage"),
    "2+1": HALO
    | CACHES
    | only(GRANNDIS, "graphsage", "gcn-no-linear", "gcnii-directed", "deepgcn")
    | only(LATER, "gcn-directed"),
    "2x2": _ON_EVEN_SHAPES
    | MORE_EXACT
    | OWN
    | WIRES
    | GRADIENT_WIRES
    | {name: LATER[name] for name in ("auto/graphsage", "cover-overlapped/graphsage")}
    | only(GRANNDIS, "graphsage", "graphsage-inductive-no-dropout", "gcn-widening")
    | only(GRANNDIS | LATER, "batch-norm", "gcn-directed"),
    "3+2": only(LATER, "gcnii"),
    "3x2": _ON_EVEN_SHAPES
    | only(GRANNDIS, "deepgcn-batch-norm-empty-parts")
    | only(GRANNDIS | LATER, "graphsage", "empty-parts", "gcn-directed", "deepgcn-empty-parts"),
}
_ON_ONE_OR_FOUR = only(TASKS, "regression", "link-embedded")
CASES["1x1"] |= _ON_ONE_OR_FOUR | {"flx2/link": TASKS["flx2/link"]}
del CASES["1x1"]["bulk-even/regression"], _ON_ONE_OR_FOUR["bulk-sage/regression"]
CASES["2x2"] |= _ON_ONE_OR_FOUR | {name: TASKS[name] for name in ("flx2/link", "pipeline/link")}
CASES["3x2"] |= only(TASKS, "regression-empty", "link-empty") | {
    name: TASKS[name] for name in ("cover1/link", "pipeline/link-embedded", "flx2/regression")
}
EXACT_CASES = GRANNDIS | LATER | MORE_EXACT | HYBRID
EXACT = [(shape, case) for shape in SHAPES for case in EXACT_CASES if case in CASES[shape]]

# Every method and model, and every way in which rows or gradients travel.
ON_GPUS = {
    name: _ALL[name]
    for name in [
        *(
            "full-batch/batch-norm",
            "flx1/gat",
            "cob/graphsage",
            "eas/weighted-mean",
            "auto/graphsage",
        ),
        *(
            "cover1/graphsage",
            "cover-overlapped/graphsage",
            "cvc/gcn-directed",
            "full-batch/empty-parts",
        ),
        *(
            "pipeline/gcn-directed",
            "hybrid/deepgcn-empty-parts",
            "stale/gcnii",
            "bulk-ladies/weighted",
        ),
        *("bns/graphsage", "pipegcn/graphsage", "int8-gradients:cover-overlapped/graphsage"),
        *(
            "sage",
            "cob-eas",
            "sage-kept",
            "sage/k3",
            "ladies/c2",
            "int8:cover1/graphsage",
            "auto/Mixed",
        ),
        *("flx2/GCN-directed", "flx2/GAT-inductive"),
        *("flx2/link-embedded", "cover1/regression"),
    ]
}
HOST_WAITS = {
    **{name: {} for name in ("cover-overlapped/graphsage", "flx1/gat", "pipeline/gcn-directed")},
    **{name: {} for name in ("pipegcn/graphsage", "flx2/link-embedded")},
    "bns/graphsage": {"download": 2},  # Which rows it sends, and which it receives.
    "sage": {"event": 3},  # The sizes of each batch, which were queued a step earlier.
}
"""What holds up the host in an epoch between two progress lines."""
# Triton's interpreter is slow, so most cases take torch's versions of the kernels there.
_SIMULATED = {
    name: options
    | {"kernels": "triton" if name in ("cover1/graphsage", "flx2/GAT-inductive") else "torch"}
    for name, options in ON_GPUS.items()
}
_APPROXIMATE_ON_GPUS = {
    name: options for name, options in ON_GPUS.items() if name not in EXACT_CASES
}
_THROUGH_HOST = {name: _SIMULATED[name] for name in ("cvc/gcn-directed", "stale/gcnii")}
# On CPUs, threads carry a gradient's buckets. On GPUs, they must be begun in one order.
IN_BUCKETS = {
    name: settings | {"kernels": "torch"}
    for name, settings in LATER.items()
    if name.startswith("cover-overlapped")
}
ABOVE_THRESHOLDS = {
    name: options | {"threads": 2}
    for name, options in (
        only(GRANNDIS | LATER, "batch-norm")
        | only(LATER, "gcn-directed")
        | only(GRANNDIS, "gcn-widening")
        | only(MORE_EXACT, "gat", "words", "weighted-mean", "summed-features")
        | {name: TASKS[name] for name in ("flx2/link", "cvc/link-embedded")}
    ).items()
}


def _offloaded(*cases):
    """Each case is `place:name`."""
    return {case: _ALL[case[5:]] | {"offload": case[:4], "kernels": "torch"} for case in cases}


_OFFLOADED_ANYWHERE = _offloaded(
    *("disk:full-batch/batch-norm", "host:flx1/gat", "disk:flx2/link-embedded"),
    *("disk:cover1/batch-norm", "disk:cvc/batch-norm", "host:flx2/regression"),
)
_OFFLOADED_ON_FOUR = _OFFLOADED_ANYWHERE | _offloaded(
    *("disk:flx2/deepgcn-batch-norm-empty-parts", "disk:full-batch/gat-empty-parts"),
    *("host:flx1/gcnii-directed", "disk:cover0/words", "disk:cover0/weighted", "disk:flx3/deepgcn"),
    "disk:cover-overlapped/graphsage",
)
OFFLOADED = _OFFLOADED_ON_FOUR
CASES["1x1"] |= _OFFLOADED_ANYWHERE
CASES["2x2"] |= _OFFLOADED_ON_FOUR
_SIMULATED |= _offloaded(
    *("host:flx1/gat", "disk:flx2/link-embedded", "disk:cover0/weighted"),
    "disk:flx2/deepgcn-batch-norm-empty-parts",
)
RUNS = {
    **{shape: (shape, "cpu", "gloo", cases) for shape, cases in CASES.items()},
    **{
        f"plain-{cluster_shape}": (
            cluster_shape,
            "cpu",
            "gloo",
            PLAIN[cluster_shape] | PLAIN_DROPOUT | PLAIN_TASKS,
        )
        for cluster_shape in PLAIN
    },
    **{f"typed-{shape}": (shape, "cpu", "gloo", cases) for shape, cases in TYPED_RUNS.items()},
    "typed-simulated": (
        "2x2",
        "cuda",
        "nccl",
        {name: options | {"kernels": "torch"} for name, options in TYPED_ON_GPUS.items()},
    ),
    "large": ("2x2", "cpu", "gloo", ON_LARGE),
    "above-thresholds": ("2+1", "cpu", "gloo", ABOVE_THRESHOLDS | TYPED_ABOVE_THRESHOLDS),
    "reference": ("2x2", "cpu", "gloo", _APPROXIMATE_ON_GPUS),
    "simulated-nccl": ("2x2", "cuda", "nccl", _SIMULATED),
    "simulated-buckets": ("3x2", "cuda", "nccl", IN_BUCKETS),
    "simulated-gloo": ("2x2", "cuda", "gloo", _THROUGH_HOST),
    "nccl": ("2x2", "cuda", "nccl", ON_GPUS | CASES["2x2"] | TYPED_RUNS["2x2"]),
    "gloo": ("2x2", "cuda", "gloo", _THROUGH_HOST),
}
"""By name: the shape, the device, the backend and the cases."""
COMMON = {"dtype": "float64", "n_hidden": 8, "n_epochs": 2, "seed": 5, "threads": 1}


def spec_of(case):
    return make_spec(**COMMON | _ALL[case])
