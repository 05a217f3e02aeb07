"""Rules of matrix-based bulk sampling."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from runners.base.errors import UserError
from runners.settings.rules.base import MethodRules, Settings, divisors, flag, listed

_SAGE_FANOUTS = (15, 10, 5)
_LADIES_SIZE = 1024

EVEN_PLACEMENTS = ("cyclic", "random")
"""Those that deal vertices to the blocks with no regard to the edges."""


class BulkSamplingRules(MethodRules):
    def defaults(self) -> Settings:
        for name in ("partition", "row_cache", "local_targets"):
            if self.settings["replication"] is None and self.settings[name] is not None:
                raise UserError(
                    f"{flag(name)} has no effect on bulk-sampling while every worker holds the "
                    "whole graph: leave it out, or give --replication."
                )
        self.refuse_batch_norm("computes only the rows that a minibatch needs")
        self.check_fanouts(self.num_convs)
        sampler = self.settings["sampler"] or "sage"
        if sampler not in ("sage", "ladies"):
            raise UserError(f"--sampler {sampler} needs --method cob. Choose from: sage, ladies.")
        fanouts = (_SAGE_FANOUTS + _SAGE_FANOUTS[-1:] * self.num_convs)[: self.num_convs]
        return {
            "sampler": sampler,
            "fanout": fanouts if sampler == "sage" else _LADIES_SIZE,
            "batch_size": 1024,
            "bulk": 4,
            "replication": None,
            "replicate_graph": self.settings["replication"] is None,
            "row_cache": None,
            "local_targets": None,
        }

    def fit(self, num_workers: int) -> Settings:
        replication = self.settings["replication"] or num_workers
        is_whole = self.settings["replicate_graph"]
        valid = [c for c in divisors(num_workers) if is_whole or c * c <= num_workers]
        if replication not in valid:
            square = "" if is_whole else ", and its square must not exceed them"
            raise UserError(
                f"--replication {replication} must divide the {num_workers} workers{square}. "
                f"Choose from: {listed(valid)}."
            )
        return {"replication": replication}

    def preferences(self) -> list[tuple[Settings, str]]:
        if self.settings["replication"] is None or self.settings["row_cache"] is not None:
            return super().preferences()
        note = "Memory is short, so no rows of other servers are kept. --row-cache may keep a few."
        return [({}, ""), ({"row_cache": 0}, note)]

    def has_exact_steps(self) -> bool:
        return False

    def why_not_all_vertices(self) -> str | None:
        return "computes only a minibatch"

    def placement(self, workers: Sequence[int]) -> list[Any]:
        """Cut the graph where targets can follow their blocks. Else deal it out evenly."""
        num_blocks, kind = sum(workers) // self.settings["replication"], self.settings["partition"]
        if num_blocks == 1:
            return ["cyclic", 1]
        ends = pairwise([0, *accumulate(workers)])
        column = [min(end, num_blocks) - start for start, end in ends if start < num_blocks]
        can_follow = len(column) > 1 and self.settings["sampler"] == "sage"
        if kind or can_follow or self.settings["local_targets"]:
            return [kind or "min-cut", *column]
        return ["cyclic", num_blocks]

    def num_replicas(self) -> int:
        return int(self.settings["replication"])

    def input_parts(self, ranks: range, num_workers: int) -> list[int]:
        return sorted({rank % (num_workers // self.settings["replication"]) for rank in ranks})
