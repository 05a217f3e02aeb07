"""Rules of the methods on the public interface: BNS-GCN, PipeGCN and a user's."""

from typing import Literal

from runners.base.errors import UserError
from runners.settings.declaring import SettingsGroup, option
from runners.settings.rules.base import MethodRules, Settings
from runners.settings.tags import Affects
from runners.user_code.method_file import declared
from runners.user_code.reading import Sources


class HaloOptions(SettingsGroup):
    heading = "With --method bns or pipegcn"

    boundary_rate: float | None = option(
        Affects.RESULT,
        "For bns: the share of the halo's vertices that each epoch keeps.",
        default=0.1,
        ge=0,
        le=1,
    )
    smoothing: float | None = option(
        Affects.RESULT,
        "For pipegcn: use a running mean of the stale values, in which the past has this weight.",
        default=0.0,
        ge=0,
        lt=1,
    )
    smooth_only: Literal["rows", "gradients"] | None = option(
        Affects.RESULT, "For pipegcn: smooth only these.", default="both"
    )
    method_source: Sources | None = option(Affects.RESULT, None)
    method_options: dict[str, bool | int | float | str | None] | None = option(Affects.RESULT, None)
    """The options that a user's method declares."""


class BnsRules(MethodRules):
    takes_typed_graphs = False
    gathers_rows = False  # Scaling the kept rows is unbiased for sums only.

    def defaults(self) -> Settings:
        return HaloOptions.fallbacks("boundary_rate")

    def has_exact_steps(self) -> bool:
        return bool(self.settings["boundary_rate"] == 1)


class PipeGcnRules(MethodRules):
    takes_typed_graphs = False
    gathers_rows = False  # Attention sends rows after a weight, which would then be stale too.

    def defaults(self) -> Settings:
        if self.settings["smooth_only"] and not self.settings["smoothing"]:
            raise UserError("--smooth-only has no effect without --smoothing: add that.")
        return HaloOptions.fallbacks("smoothing") | {"smooth_only": None}

    def has_exact_steps(self) -> bool:
        return False

    def has_worker_state(self) -> bool:
        return True


class UserMethodRules(MethodRules):
    takes_typed_graphs = False

    def defaults(self) -> Settings:
        return {"method_source": None, "method_options": None}

    def has_exact_steps(self) -> bool:
        return declared(self.settings["method"], self.settings["method_source"])[1]

    def has_worker_state(self) -> bool:
        return True
