"""Rules of min-cover."""

from runners.base.errors import UserError
from runners.settings.declaring import SettingsGroup, option
from runners.settings.rules.base import MIN_COVER_HOPS, PreloadingRules, Settings
from runners.settings.tags import Affects

MAX_FETCH_COST = 1024


class MinCoverOptions(SettingsGroup):
    heading = "With --method min-cover"

    fetch_cost: int | None = option(
        Affects.WORK,
        "Count fetching a row from another server as the work of computing N rows, and compute "
        "a copy wherever that is cheaper.",
        default="always fetch",
        ge=1,
        le=MAX_FETCH_COST,
    )


class MinCoverRules(PreloadingRules):
    gathers_rows = False

    def defaults(self) -> Settings:
        if self.settings["fetch_cost"] and self.settings["flexible_hop"] == 0:
            raise UserError("--fetch-cost needs preloaded features: give --flexible-hop 1 or more.")
        return super().defaults() | {"flexible_hop": MIN_COVER_HOPS, "fetch_cost": None}

    def reach(self) -> int:
        hops = super().reach()
        return max(hops, self.num_convs) if self.settings["fetch_cost"] else hops

    def usual(self) -> Settings:
        return {"flexible_hop": MIN_COVER_HOPS}
