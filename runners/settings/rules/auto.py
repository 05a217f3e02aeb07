"""Rules of `auto`, which lets the planner choose an exact method."""

from runners.settings.rules.base import PreloadingRules, Settings

_MOST_DEPTHS = 16


class AutoRules(PreloadingRules):
    def candidates(self, num_servers: int) -> list[Settings]:
        """A given `--flexible-hop`, `--recompute` or `--offload` narrows the choice.

        `full-batch` and `vertex-cut` are left out: they compute every row, and `flx` without
        preloading or `min-cover` does the same work on fewer. So is a pipeline with one chunk,
        whose stages take turns.

        The simplest plans recompute nothing, then use `flx`, and then have the fewest exchanges.
        """
        methods = ("flx", "min-cover") if num_servers > 1 else ("flx",)
        memory_options: list[Settings] = [{"recompute": True}]
        if self.settings["offload"]:
            memory_options = [self._given("offload")]
        elif not self.settings["recompute"]:
            memory_options.insert(0, {})
        return [
            {"method": method, "flexible_hop": depth} | memory | self._given("wire")
            for memory in memory_options
            for method in methods
            for depth in reversed(self._depths(num_servers))
        ]

    def priced(self, fetch_cost: int) -> list[Settings]:
        if self.settings["flexible_hop"] is not None or self.num_convs == 1:
            return []
        priced = {"method": "min-cover", "flexible_hop": 1, "fetch_cost": fetch_cost}
        return [priced | self._given("recompute", "offload", "wire")]

    def _depths(self, num_servers: int) -> list[int]:
        """Return the numbers of hops to try: the first few, and an even spread of the rest."""
        if self.settings["flexible_hop"] is not None:
            return [self.settings["flexible_hop"]]
        if num_servers == 1:  # It has nothing to preload.
            return [self.num_convs]
        spread = {round(step * self.num_convs / _MOST_DEPTHS) for step in range(_MOST_DEPTHS + 1)}
        return sorted(depth for depth in spread | {1, 2, 3} if depth <= self.num_convs)

    def _given(self, *names: str) -> Settings:
        return {name: self.settings[name] for name in names if self.settings[name]}
