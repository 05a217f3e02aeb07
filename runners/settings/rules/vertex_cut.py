"""Rules of DeepGalois."""

import ast
from collections.abc import Sequence
from typing import Any, Literal

from runners.base.errors import UserError
from runners.settings.declaring import SettingsGroup, option
from runners.settings.rules.base import MethodRules, Settings
from runners.settings.tags import Affects
from runners.user_code.reading import read_reference

POLICIES = ("oec", "iec", "cvc", "hvc")

_MAX_POLICY_BYTES = 16_000  # It reaches the ranks inside one environment variable.


class VertexCutOptions(SettingsGroup):
    heading = "With --method vertex-cut"

    policy: str | None = option(
        Affects.WORK,
        f"Which worker gets each edge: {', '.join(POLICIES)}, or your own as FILE:FUNCTION.",
        default="cvc",
        metavar="NAME",
    )
    policy_source: str | None = option(Affects.WORK, None)
    masters: Literal["contiguous", "min-cut"] | None = option(
        Affects.PARTITION | Affects.WORK,
        "Which worker is each vertex's master: by ranges of ids, or by a partition.",
        default="contiguous",
    )
    hub_threshold: int | None = option(
        Affects.WORK, "For hvc: a vertex with more than N edges is a hub.", default=1000, ge=0
    )


class VertexCutRules(MethodRules):
    takes_typed_graphs = False
    gathers_rows = False

    def defaults(self) -> Settings:
        self.refuse_partition()
        options = super().defaults() | VertexCutOptions.fallbacks("policy", "masters")
        policy = options["policy"] = self.settings["policy"] or options["policy"]
        if policy == "hvc":
            return options | VertexCutOptions.fallbacks("hub_threshold")
        if policy in POLICIES:
            return options
        return options | {"policy_source": self.settings["policy_source"] or _read_policy(policy)}

    def placement(self, workers: Sequence[int]) -> list[Any]:
        if self.settings["masters"] == "contiguous":
            return ["contiguous", sum(workers)]
        return super().placement(workers)


def _read_policy(policy: str) -> str:
    """Return the policy's file as it is stored: without comments, and in a standard layout."""
    path, text = read_reference(policy, "policy", POLICIES, example="owner")
    source = ast.unparse(ast.parse(text))
    if len(source.encode()) > _MAX_POLICY_BYTES:
        raise UserError(
            f"{path} has over {_MAX_POLICY_BYTES} bytes. Put the policy in its own file."
        )
    return source
