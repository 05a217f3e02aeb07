"""Translating one of the artifact's command lines into a spec and this server's rank."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from runners.base.errors import UserError
from runners.datasets.named.names import anchored
from runners.settings.rules.base import flag
from runners.settings.spec import RunSpec, make_spec

# Each table maps a flag to the artifact's default, which also gives its type.
_SAME_MEANING: dict[str, Any] = {
    "dataset": "reddit",
    "dataset_path": None,
    "model": "graphsage",
    "norm": "layer",
    "n_layers": 2,
    "n_linear": 0,
    "n_hidden": 16,
    "n_epochs": 200,
    "log_every": 10,
    "seed": 0,
    "lr": 0.01,
    "dropout": 0.5,
    "weight_decay": 0.0,
    "inductive": False,
    "no_eval": False,
}
_TRANSLATED: dict[str, Any] = {
    "n_partitions": 2,
    "parts_per_node": 10,
    "total_nodes": 2,
    "node_rank": 0,
    "master_addr": "127.0.0.1",
    "port": 18118,
    "backend": "nccl",
    "bandwidth_aware": False,
    "sampler": "sage",
    "fanout": 5,
    "subgraph_hop": 1,
    "epoch_iter": 1,
    "use_flexible": False,
    "flexible_hop": 0,
    "partition_method": "metis",
    "partition_obj": None,
    **dict.fromkeys(("enable_pipeline", "feat_corr", "grad_corr"), False),
    "corr_momentum": 0.95,
    "create_json": 0,
    "json_path": "./json_logs",
    "exp_id": 0,
}
_OURS: dict[str, Any] = {"out": None, "dtype": "float32", "threads": 0, "device": None}
# These steer the artifact's own bookkeeping, or ask for what every run here does anyway.
_WITHOUT_EFFECT: dict[str, Any] = {
    **dict.fromkeys(("use_mask", "time_calc", "debug", "fix_seed", "remove_tmp", "eval"), False),
    **dict.fromkeys(("check_intra_only", "sequential_eval", "skip_partition"), False),
    **dict.fromkeys(("project", "db_name", "ssh_user", "graph_name"), None),
    **dict.fromkeys(("n_feat", "n_class", "n_train", "key_value_port"), 0),
    "skip_minibatch_partition": False,
}
_NO_DATABASE = "Results go to files only."
_REFUSED: dict[str, tuple[Any, str]] = {
    "use_pp": (False, "It changes the model's first layer."),
    "send_db": (0, _NO_DATABASE),
    "ssh_pwd": (None, _NO_DATABASE),
    "dataset_scale": (1, "Give a larger graph as --dataset."),
    "full_neighbor": (False, "Use --fanout -1."),
}
_ALL = _SAME_MEANING | _TRANSLATED | _OURS | _WITHOUT_EFFECT
_ALL |= {name: default for name, (default, _) in _REFUSED.items()}


@dataclass(frozen=True)
class CommandLine:
    spec: RunSpec
    workers: tuple[int, ...]
    server: int
    master: tuple[str, int]
    out: str | None
    summary_prefix: Path | None
    """The folder of the summary file, and the start of its name."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. --help lists the flags.")


def is_artifact_line(words: Sequence[str]) -> bool:
    """Whether any flag is the artifact's and not ours."""
    theirs = _ALL.keys() - RunSpec.model_fields.keys() - _OURS.keys()
    names = [word[2:].partition("=")[0] for word in words if word.startswith("--")]
    return any(name.replace("-", "_") in theirs or (name in _ALL and "_" in name) for name in names)


def parse(words: Sequence[str]) -> CommandLine:
    parser = _Parser(
        "python -m runners", allow_abbrev=False, description="The flags of the GraNNDis artifact."
    )
    for name, default in _ALL.items():
        spellings = dict.fromkeys([flag(name), f"--{name}"])
        if default is False:
            parser.add_argument(*spellings, action="store_true")
        else:
            kind = str if default is None else type(default)
            parser.add_argument(*spellings, default=default, type=kind)
    given = parser.parse_args(words)
    for name, (default, reason) in _REFUSED.items():
        if getattr(given, name) != default:
            raise UserError(f"{flag(name)} is not supported. {reason} Leave it out.")
    if given.backend not in ("nccl", "gloo"):
        raise UserError(f"--backend {given.backend} is not supported. Use nccl or gloo.")
    settings = {name: getattr(given, name) for name in _SAME_MEANING}
    settings |= {"dataset": anchored(given.dataset, Path.cwd()), "partition": _partition(given)}
    settings |= {"dtype": given.dtype, "threads": given.threads or None}
    # The artifact's scripts say nccl on any machine, so it stands for NCCL wherever that can run.
    settings |= {"device": given.device, "backend": "gloo" if given.backend == "gloo" else None}
    summary_prefix = None
    if given.create_json:
        summary_prefix = Path(given.json_path, f"exp_id_{given.exp_id}").expanduser()
    return CommandLine(
        spec=make_spec(**settings | _method(given)),
        workers=_workers(given),
        server=given.node_rank,
        master=(given.master_addr, given.port),
        out=given.out,
        summary_prefix=summary_prefix,
    )


def _method(given: argparse.Namespace) -> dict[str, Any]:
    if given.enable_pipeline:
        return _pipegcn(given)
    if given.feat_corr or given.grad_corr:
        raise UserError("--feat-corr and --grad-corr smooth stale values: add --enable-pipeline.")
    if not given.bandwidth_aware:
        return {"method": "full-batch"}
    num_convs = given.n_layers - given.n_linear
    batches = {"epoch_iter": given.epoch_iter, "resample_every": 0}
    covers_model = given.subgraph_hop >= num_convs
    if given.sampler == "sage" and covers_model and (given.fanout, given.epoch_iter) == (-1, 1):
        depth = given.flexible_hop if given.use_flexible else num_convs
        return {"method": "flx", "flexible_hop": depth}
    if given.use_flexible:
        raise UserError(
            f"--use-flexible is exact preloading: give --subgraph-hop {num_convs} --fanout -1."
        )
    if given.sampler != "sage":
        walk = {"subgraph_hop": given.subgraph_hop} if given.sampler == "saint" else {}
        return {"method": "cob", "sampler": given.sampler, **walk, **batches}
    if covers_model:
        return {"method": "cob", "fanout": given.fanout, **batches}
    return {"method": "eas", "subgraph_hop": given.subgraph_hop, "fanout": given.fanout, **batches}


def _pipegcn(given: argparse.Namespace) -> dict[str, Any]:
    if given.bandwidth_aware:
        raise UserError("--enable-pipeline trains on the whole graph: leave out --bandwidth-aware.")
    smoothing = given.corr_momentum if given.feat_corr or given.grad_corr else 0
    only = None
    if smoothing and given.feat_corr != given.grad_corr:
        only = "rows" if given.feat_corr else "gradients"
    return {"method": "pipegcn", "smoothing": smoothing, "smooth_only": only}


def _partition(given: argparse.Namespace) -> str | None:
    if given.partition_method not in ("metis", "random"):
        raise UserError(f"--partition-method {given.partition_method} is not metis or random.")
    if given.partition_obj not in (None, "cut", "vol"):
        raise UserError(f"--partition-obj {given.partition_obj} is not vol or cut.")
    if given.partition_method == "random":
        return "random"
    return "min-volume" if given.partition_obj == "vol" else None


def _workers(given: argparse.Namespace) -> tuple[int, ...]:
    for name in ("n_partitions", "parts_per_node", "total_nodes"):
        if not 1 <= getattr(given, name) <= 4096:
            raise UserError(f"{flag(name)} {getattr(given, name)} is not from 1 to 4096.")
    workers: tuple[int, ...]
    if given.bandwidth_aware:
        workers = (given.n_partitions,) * given.total_nodes
    else:
        firsts = range(0, given.n_partitions, given.parts_per_node)
        workers = tuple(min(given.parts_per_node, given.n_partitions - first) for first in firsts)
    if not 0 <= given.node_rank < len(workers):
        raise UserError(
            f"--node-rank {given.node_rank} is not among the {len(workers)} servers that these "
            "flags describe. Count from 0, and check --total-nodes or --parts-per-node."
        )
    return workers
