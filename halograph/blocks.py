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
        """A weight for each edge, or None if all weigh 1."""

    @property
    def edge_type(self) -> "Tensor | None":
        """In a typed graph, each edge's relation. The self-loops have one more, the last."""

    @property
    def edge_attr(self) -> "Tensor | None":
        """Each edge's features, or None if no edge has any. Those that it lacks are 0."""

    @property
    def size(self) -> tuple[int, int]:
        """The numbers of sources and of targets."""

    def gather(self, x: "Tensor") -> "tuple[Tensor, Tensor]":
        """Return the sources' rows, with those that other workers hold, and the targets' rows."""

    def aggregate(
        self, x: "Tensor", reduce: Literal["mean", "sum", "symmetric"] = "mean"
    ) -> "Tensor":
        """Reduce each target's neighbours to one row. `symmetric` is GCN's normalisation."""

    def targets(self, x: "Tensor") -> "Tensor":
        """Return the targets' own rows of `x`."""

    def dropout(self, x: "Tensor", p: float = 0.5) -> "Tensor":
        """Apply dropout to input or target rows in training, with the same masks on any cluster."""
