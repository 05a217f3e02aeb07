"""The base classes of the methods' rules, and the options that several methods take."""

from collections.abc import Iterable, Sequence
from typing import Any

from runners.base.errors import UserError
from runners.settings.declaring import SettingsGroup, WireType, option
from runners.settings.tags import Affects

Settings = dict[str, Any]
"""Values by the settings' flat names, as in `{"n_layers": 3}`."""

DEFAULT_PARTITION = "min-cut"
OFFLOADING_METHODS = ("auto", "full-batch", "flx", "min-cover", "vertex-cut")
MIN_COVER_HOPS = 1  # The input features then never travel.


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def listed(choices: Iterable[int]) -> str:
    return ", ".join(map(str, choices))


def divisors(number: int) -> list[int]:
    return [candidate for candidate in range(1, number + 1) if number % candidate == 0]


def row_type(dtype: str) -> str:
    """Return torch's name for the type in which `--dtype` stores and sends rows."""
    return "float32" if dtype == "tfloat32" else dtype


def rounded_gradient_type(settings: Settings) -> str | None:
    """Return `--gradient-wire` if it rounds. Gradients are float32, unless the dtype is float64."""
    wire = settings.get("gradient_wire")
    return None if wire == "float32" and settings.get("dtype") != "float64" else wire


class SharedOptions(SettingsGroup):
    heading = "Options of several methods"

    wire: WireType | None = option(
        Affects.RESULT,
        "Round the activations to this type between servers. The result is approximate.",
    )
    recompute: bool | None = option(
        Affects.RESULT, "Save memory by computing most activations again in the backward pass."
    )
    flexible_hop: int | None = option(
        Affects.WORK,
        "Each server preloads its N-hop neighbourhood, so that the first N convolutions send "
        "nothing between servers.",
        default={"flx": "as many as fit", "min-cover": MIN_COVER_HOPS},
        ge=0,
    )


class MethodRules:
    """The rules of an exact, whole-graph method on a min-cut partition. Others override them."""

    gathers_rows = True
    """Whether a worker has the row of each of its vertices' neighbours, and not only their sum."""
    takes_typed_graphs = True
    """Whether its blocks know their edges' relations and features."""
    low_memory_options: Sequence[Settings] = ()
    """What to advise when no exact method fits, the most accurate first."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.num_convs: int = settings["n_layers"] - settings["n_linear"]

    def defaults(self) -> Settings:
        """Check the settings, and return the options that the method takes, with their defaults."""
        return {"wire": None, "recompute": None}

    def fit(self, num_workers: int) -> Settings:
        """Check the settings against the cluster, and return the options that depend on it."""
        return {}

    def usual(self) -> Settings:
        """Return the options with which `halograph plan` shows the method."""
        return {}

    def preferences(self) -> list[tuple[Settings, str]]:
        """Return options to try in turn until they fit in memory, each with a note for the user."""
        return [({}, "")]

    def candidates(self, num_servers: int) -> list[Settings]:
        """Return the methods, with options, among which the planner chooses, simplest first."""
        return []

    def priced(self, fetch_cost: int) -> list[Settings]:
        """Return more candidates, made for a fetch that costs the work of `fetch_cost` rows."""
        return []

    def placement(self, workers: Sequence[int]) -> list[Any]:
        """Return the recipe by which `runners.graph.placement` splits the vertices into parts."""
        return [self.settings["partition"] or DEFAULT_PARTITION, *workers]

    def input_parts(self, ranks: range, num_workers: int) -> list[int]:
        """Return the parts of the placement whose input features `ranks` read."""
        return list(ranks)

    def num_replicas(self) -> int:
        """Return how many ranks have each part of the placement, as `input_parts` deals them."""
        return 1

    def reach(self) -> int:
        """Return how many hops beyond its own parts a rank may read input features."""
        return 0

    def gradient_rounding(self) -> str | None:
        """Return the type that gradients are rounded to between servers, if any."""
        return rounded_gradient_type(self.settings)

    def is_exact(self) -> bool:
        """Whether these settings give one process's loss and gradients, up to rounding."""
        return self.has_exact_steps() and not self.gradient_rounding()

    def has_exact_steps(self) -> bool:
        """Whether the workers' gradients add up to those of one process."""
        return self.settings["wire"] in (None, row_type(self.settings["dtype"]))

    def check_model(self) -> None:
        if self.settings["model"] == "gat":
            self.refuse_whole_rows()
        if self.settings["model_source"] and self.settings["recompute"]:
            raise UserError("--recompute runs a layer at a time, so it needs a built-in model.")
        if self.settings["offload"]:
            self._check_offload()

    def _check_offload(self) -> None:
        if self.settings["model_source"]:
            raise UserError("--offload runs a layer at a time, so it needs a built-in model.")
        if self.settings["recompute"]:
            raise UserError("--offload computes activations again by itself: drop --recompute.")
        if self.settings["method"] not in OFFLOADING_METHODS:
            raise UserError(
                f"--offload is for the whole-graph methods {', '.join(OFFLOADING_METHODS)}, not "
                f"for {self.settings['method']}: leave it out. Evaluation still goes layer by "
                "layer if it must."
            )

    def has_minibatches(self) -> bool:
        """Whether an epoch may have several steps, each on some of the examples."""
        return False

    def has_worker_state(self) -> bool:
        """Whether a worker keeps something between epochs that depends on its part of the graph."""
        return self.gradient_rounding() is not None

    def refuse_whole_rows(self) -> None:
        """Refuse a model that reads each neighbour's row, if the method has only their sum."""
        if not self.gathers_rows:
            raise UserError(
                f"{self.settings['method']} needs a linear aggregation (a sum or a mean), but "
                f"{self.settings['model']} reads each neighbour's row. Use --method auto, "
                "full-batch, flx, cob, eas or bulk-sampling."
            )

    def refuse_typed_graph(self) -> None:
        if not self.takes_typed_graphs:
            raise UserError(
                f"{self.settings['method']} takes only graphs with one type of vertex and of edge, "
                "and no features on edges. Use --method auto, full-batch, flx, min-cover, cob, eas "
                "or bulk-sampling."
            )
        if self.settings["offload"] and not self.gathers_rows:
            raise UserError(
                f"{self.settings['method']} cannot --offload a typed graph, whose chunks read each "
                "neighbour's row. Use --method auto, flx or full-batch."
            )

    def refuse_plain_model(self) -> None:
        if self.settings["method"] not in ("auto", "flx", "full-batch"):
            raise UserError(
                f"{self.settings['method']} runs a model block by block, but "
                f"{self.settings['model']} takes a whole graph's edge_index. Use --method auto, "
                "flx or full-batch, or write the model on blocks, as docs/models.md shows."
            )

    def refuse_partition(self) -> None:
        if self.settings["partition"]:
            raise UserError(
                f"--partition has no effect on {self.settings['method']}: leave it out."
            )

    def refuse_batch_norm(self, reason: str) -> None:
        if self.settings["norm"] == "batch":
            raise UserError(
                f"{self.settings['method']} {reason}, so it has no statistics over all rows for "
                "--norm batch. Use --norm layer, or --method flx."
            )


class PreloadingRules(MethodRules):
    """The rules of methods that preload up to `--flexible-hop` hops beyond a server."""

    def defaults(self) -> Settings:
        if self.reach() > self.num_convs:
            raise UserError(
                f"--flexible-hop {self.reach()} is more than the model's {self.num_convs} "
                f"convolutions. Choose from 0 to {self.num_convs}."
            )
        return super().defaults() | {"flexible_hop": None}

    def reach(self) -> int:
        hop = self.settings["flexible_hop"]
        return self.num_convs if hop is None else int(hop)
