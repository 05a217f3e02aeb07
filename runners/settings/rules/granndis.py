"""Rules of flexible preloading, cooperative batching and expansion-aware sampling."""

from collections.abc import Sequence

from runners.base.errors import UserError
from runners.settings.declaring import SettingsGroup, option
from runners.settings.rules.base import MethodRules, PreloadingRules, Settings
from runners.settings.rules.sampling import DEFAULT_FANOUTS, DEFAULT_SAMPLER, check_fanouts
from runners.settings.tags import Affects

_EAS_HOPS = 1
_RESAMPLE_EVERY = {"cob": 1, "eas": 0}


class CobOptions(SettingsGroup):
    heading = "With --method cob or eas"

    epoch_iter: int | None = option(
        Affects.WORK, "Batches per epoch, in place of --batch-size.", default=1, ge=1
    )
    resample_every: int | None = option(
        Affects.RESULT,
        "Sample again every N epochs; 0 samples once.",
        default=_RESAMPLE_EVERY,
        ge=0,
    )
    subgraph_hop: int | None = option(
        Affects.WORK,
        "For eas, the hops to sample beyond a server; for saint, the length of a random walk.",
        default={"eas": _EAS_HOPS, "saint": "the number of convolutions"},
        ge=0,
    )


def _every_hop(rules: MethodRules, advice: str) -> Settings:
    """Accept `--subgraph-hop` only if it covers the model, as GraNNDis's FLX and CoB give it."""
    hop = rules.settings["subgraph_hop"]
    if hop is not None and hop < rules.num_convs:
        raise UserError(
            f"--subgraph-hop {hop} is less than the model's {rules.num_convs} convolutions, "
            f"all of which {rules.settings['method']} follows. {advice}"
        )
    return {"subgraph_hop": None}


class FlxRules(PreloadingRules):
    def defaults(self) -> Settings:
        options = super().defaults() | {"fanout": None}
        if self.settings["fanout"] not in (None, -1):
            raise UserError("flx is exact and keeps every neighbour: drop --fanout, or use cob.")
        return options | _every_hop(self, "Use --flexible-hop to preload less.")

    def usual(self) -> Settings:
        return {"flexible_hop": self.num_convs}

    def preferences(self) -> list[tuple[Settings, str]]:
        if self.settings["flexible_hop"] is not None:
            return super().preferences()
        choices = [(self.usual(), "")]
        for hops in reversed(range(self.num_convs)):
            note = f"flx preloads {hops} of {self.num_convs} hops: more would not fit in memory"
            choices.append(({"flexible_hop": hops}, note))
        return choices


class CobRules(MethodRules):
    low_memory_options: Sequence[Settings] = tuple(
        {"fanout": fanout, "batch_size": size}
        for size in (65536, 8192, 1024, 128, 16)
        for fanout in (25, 5)
    )

    def defaults(self) -> Settings:
        self.refuse_batch_norm("computes only the rows that a batch needs")
        options = self._sampling(self.settings["sampler"] or DEFAULT_SAMPLER)
        return options | {"resample_every": _RESAMPLE_EVERY["cob"]}

    def reach(self) -> int:
        if self.settings["sampler"] == "sage":
            return self.num_convs
        return min(self.settings["subgraph_hop"] or 0, self.num_convs)

    def has_exact_steps(self) -> bool:
        fanout = self.settings["fanout"]
        keeps_all = set(fanout if isinstance(fanout, tuple) else [fanout]) == {-1}
        return self.settings["epoch_iter"] == 1 and keeps_all and self.reach() == self.num_convs

    def has_minibatches(self) -> bool:
        return bool(self.settings["batch_size"]) or (self.settings["epoch_iter"] or 1) > 1

    def _sampling(self, sampler: str) -> Settings:
        options: Settings = {"sampler": sampler, "recompute": None}
        if sampler == "sage":
            options |= {"fanout": DEFAULT_FANOUTS["cob"]}
            options |= _every_hop(self, "Use --method eas to stop earlier.")
        elif sampler == "saint":
            options |= {"subgraph_hop": self.num_convs}
        elif sampler == "eas":
            options |= {"subgraph_hop": _EAS_HOPS, "fanout": DEFAULT_FANOUTS["eas"]}
        elif sampler != "cluster":
            raise UserError(f"--sampler {sampler} needs --method bulk-sampling.")
        check_fanouts(self.settings, self.num_convs if sampler == "sage" else 1)
        if self.settings["batch_size"] is None:
            return options | CobOptions.fallbacks("epoch_iter")
        if self.settings["epoch_iter"] is not None:
            raise UserError("--batch-size and --epoch-iter both set the batches: give only one.")
        return options | {"batch_size": None}


class EasRules(CobRules):
    low_memory_options = (
        {"subgraph_hop": 1, "fanout": 15},
        {"subgraph_hop": 1, "fanout": 5},
        {"subgraph_hop": 0},
    )

    def defaults(self) -> Settings:
        if self.settings["sampler"] not in (None, "eas"):
            raise UserError("eas is its own sampler. For another, use --method cob.")
        return self._sampling("eas") | {"resample_every": _RESAMPLE_EVERY["eas"]}
