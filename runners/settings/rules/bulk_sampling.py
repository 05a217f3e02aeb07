"""Rules of matrix-based bulk sampling."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from pydantic import ByteSize

from runners.base.errors import UserError
from runners.settings.declaring import SettingsGroup, option
from runners.settings.rules.base import (
    DEFAULT_PARTITION,
    MethodRules,
    Settings,
    divisors,
    flag,
    listed,
)
from runners.settings.rules.sampling import (
    DEFAULT_BATCH_SIZES,
    DEFAULT_FANOUTS,
    DEFAULT_SAMPLER,
    check_fanouts,
)
from runners.settings.tags import Affects

EVEN_PLACEMENTS = ("cyclic", "random")
"""Those that deal vertices to the blocks with no regard to the edges."""


class BulkSamplingOptions(SettingsGroup):
    heading = "With --method bulk-sampling"

    bulk: int | None = option(
        Affects.RESULT, "Minibatches that a worker samples at once.", default=4, ge=1
    )
    replication: int | None = option(
        Affects.PARTITION | Affects.WORK,
        "Split the graph and the features into blocks, and keep each block on N workers.",
        default="every worker holds everything",
        ge=1,
    )
    replicate_graph: bool | None = option(
        Affects.RESULT, "With --replication: split only the features, and not the graph."
    )
    row_cache: ByteSize | None = option(
        Affects.RESULT,
        "With --replication: memory in which each worker keeps the features that it fetches most "
        "often from other servers, such as 2GB or 0.",
        default="a quarter of a block",
        ge=0,
    )
    local_targets: bool | None = option(
        Affects.PARTITION | Affects.WORK,
        "With --replication: each worker trains on those of a step's vertices that are in its "
        "block. This changes the samples.",
    )


class BulkSamplingRules(MethodRules):
    def defaults(self) -> Settings:
        for name in ("partition", "row_cache", "local_targets"):
            if self.settings["replication"] is None and self.settings[name] is not None:
                raise UserError(
                    f"{flag(name)} has no effect on bulk-sampling while every worker holds the "
                    "whole graph: leave it out, or give --replication."
                )
        self.refuse_batch_norm("computes only the rows that a minibatch needs")
        check_fanouts(self.settings, self.num_convs)
        sampler = self.settings["sampler"] or DEFAULT_SAMPLER
        if sampler not in ("sage", "ladies"):
            raise UserError(f"--sampler {sampler} needs --method cob. Choose from: sage, ladies.")
        outer = DEFAULT_FANOUTS["bulk-sampling"][: self.num_convs]
        fanouts = outer + outer[-1:] * (
            self.num_convs - len(outer)
        )  # Deeper layers repeat the last.
        return BulkSamplingOptions.fallbacks("bulk") | {
            "sampler": sampler,
            "fanout": fanouts if sampler == "sage" else DEFAULT_FANOUTS["ladies"],
            "batch_size": DEFAULT_BATCH_SIZES["bulk-sampling"],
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

    def has_minibatches(self) -> bool:
        return True

    def placement(self, workers: Sequence[int]) -> list[Any]:
        """Cut the graph where targets can follow their blocks. Else deal it out evenly."""
        num_blocks = sum(workers) // self.settings["replication"]
        if num_blocks == 1:
            return ["cyclic", 1]
        # The first `num_blocks` ranks hold one copy. Count how many of them each server has.
        rank_ranges = pairwise([0, *accumulate(workers)])
        per_server = [
            min(end, num_blocks) - start for start, end in rank_ranges if start < num_blocks
        ]
        can_follow = len(per_server) > 1 and self.settings["sampler"] == "sage"
        kind = self.settings["partition"]
        if kind or can_follow or self.settings["local_targets"]:
            return [kind or DEFAULT_PARTITION, *per_server]
        return ["cyclic", num_blocks]

    def num_replicas(self) -> int:
        return int(self.settings["replication"])

    def input_parts(self, ranks: range, num_workers: int) -> list[int]:
        return sorted({rank % (num_workers // self.settings["replication"]) for rank in ranks})
