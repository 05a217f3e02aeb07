"""What your own model is given for each convolution."""

from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from torch import Tensor


class Block(Protocol):
    """One worker's share of one layer's edges, with a self-loop for every target.

    `x` has a row for each of the block's inputs: the features for the first block, and the output
    of the block before for the others. The block's targets are the first of those rows.
    """

    @property
    def edge_index(self) -> "Tensor":
        """[2, edges]: rows of `gather`'s sources, and rows of its targets."""

    @property
    def edge_weight(self) -> "Tensor | None":
        """One per edge; None if all weigh 1."""

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of sources and of targets."""

    def gather(self, x: "Tensor") -> "tuple[Tensor, Tensor]":
        """The sources' rows, with those that other workers hold, and the targets' rows."""

    def aggregate(
        self, x: "Tensor", reduce: Literal["mean", "sum", "symmetric"] = "mean"
    ) -> "Tensor":
        """A row per target, from its neighbours' rows. `symmetric` is GCN's normalisation."""

    def targets(self, x: "Tensor") -> "Tensor":
        """The targets' own rows."""

    def dropout(self, x: "Tensor", p: float = 0.5) -> "Tensor":
        """Of input or target rows, in training only. A vertex's mask is the same on any cluster."""
