"""Which options each method takes, with their defaults. Checked before any process starts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runners.errors import UserError, suggest

Settings = dict[str, Any]

METHOD_OPTIONS = (
    "flexible_hop",
    "subgraph_hop",
    "fanout",
    "sampler",
    "epoch_iter",
    "batch_size",
    "resample_every",
)


@dataclass(frozen=True)
class MethodRules:
    defaults: Callable[[Settings], Settings]
    """Checks the settings, and returns the options that the method takes with their defaults."""
    reach: Callable[[Settings], int]
    """How many hops beyond its own vertices a server may read input features."""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _num_convs(settings: Settings) -> int:
    return int(settings["n_layers"] - settings["n_linear"])


def _every_hop(settings: Settings, advice: str) -> Settings:
    """GraNNDis spells FLX and CoB with a hop that covers the model, so that much is accepted."""
    hop, num_convs = settings["subgraph_hop"], _num_convs(settings)
    if hop is not None and hop < num_convs:
        raise UserError(
            f"--subgraph-hop {hop} is less than the model's {num_convs} convolutions, "
            f"all of which {settings['method']} follows. {advice}"
        )
    return {"subgraph_hop": None}


def _flx(settings: Settings) -> Settings:
    hop, num_convs = settings["flexible_hop"], _num_convs(settings)
    if hop is not None and hop > num_convs:
        raise UserError(
            f"--flexible-hop {hop} is more than the model's {num_convs} convolutions. "
            f"Choose from 0 to {num_convs}."
        )
    if settings["fanout"] not in (None, -1):
        raise UserError("flx is exact and keeps every neighbour: drop --fanout, or use cob.")
    advice = "Use --flexible-hop to preload less."
    return {"flexible_hop": None, "fanout": None, **_every_hop(settings, advice)}


def _batching(settings: Settings) -> Settings:
    if settings["batch_size"] is None:
        return {"epoch_iter": 1}
    if settings["epoch_iter"] is not None:
        raise UserError("--batch-size and --epoch-iter both set the batches: give only one.")
    return {"batch_size": None}


def _eas(settings: Settings) -> Settings:
    options = {"sampler": "eas", "subgraph_hop": 1, "fanout": 15, "resample_every": 0}
    if settings["sampler"] not in (None, "eas"):
        raise UserError(f"--sampler {settings['sampler']} needs --method cob.")
    return options | _batching(settings)


def _cob(settings: Settings) -> Settings:
    sampler = settings["sampler"] or "sage"
    options: Settings = {}
    if sampler == "sage":
        options = {"fanout": 25, **_every_hop(settings, "Use --method eas to stop earlier.")}
    elif sampler == "saint":
        options = {"subgraph_hop": _num_convs(settings)}
    elif sampler == "eas":
        options = {"subgraph_hop": 1, "fanout": 15}
    if settings["norm"] == "batch":
        raise UserError(
            "cob computes only the rows that a batch needs, so it has no statistics over all "
            "rows for --norm batch. Use --norm layer, or --method flx."
        )
    return options | {"sampler": sampler, "resample_every": 1} | _batching(settings)


def _sampled_reach(settings: Settings) -> int:
    if settings["sampler"] == "sage":
        return _num_convs(settings)
    return min(settings["subgraph_hop"] or 0, _num_convs(settings))


def _preloaded_reach(settings: Settings) -> int:
    hop = settings["flexible_hop"]
    return _num_convs(settings) if hop is None else int(hop)


METHOD_RULES = {
    "full-batch": MethodRules(lambda _: {}, lambda _: 0),
    "flx": MethodRules(_flx, _preloaded_reach),
    "cob": MethodRules(_cob, _sampled_reach),
    "eas": MethodRules(_eas, _sampled_reach),
}


def settle_method_options(settings: Settings) -> Settings:
    """The method's options after defaults. An option that would have no effect is refused."""
    method = settings["method"]
    if method not in METHOD_RULES:
        raise UserError(f"There is no method {method!r}. {suggest(method, METHOD_RULES)}")
    defaults = METHOD_RULES[method].defaults(settings)
    for name in METHOD_OPTIONS:
        if settings[name] is not None and name not in defaults:
            sampler = f" with the {defaults['sampler']} sampler" if "sampler" in defaults else ""
            raise UserError(f"{flag(name)} has no effect on {method}{sampler}: leave it out.")
    return {name: value for name, value in defaults.items() if settings[name] is None}
