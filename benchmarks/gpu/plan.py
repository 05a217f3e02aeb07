"""What the benchmark runs: at full size, or at toy size to prove that it runs at all."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    graphs: tuple[str, ...]
    """Stand-ins for Arxiv, Reddit and Products."""
    widths: tuple[int, ...]
    parity_graph: str
    parity_workers: int
    """On each of two servers."""
    num_ae1_epochs: int
    least_seconds: float
    """How long each thing is timed."""
    memory_bytes: int
    """Of the matrix that measures the memory's rate. A 128th of it measures the cache's."""
    compiler: str
    """The backend of `torch.compile`."""
    num_tiles: int | None


FULL = Plan(
    graphs=("synthetic-arxiv", "synthetic-reddit", "synthetic-products"),
    widths=(64, 256),
    parity_graph="synthetic-arxiv:0.02",
    parity_workers=2,
    num_ae1_epochs=40,
    least_seconds=0.4,
    memory_bytes=1 << 30,
    compiler="inductor",
    num_tiles=None,
)
TOY = Plan(
    graphs=("synthetic-reddit:0.001",),
    widths=(8,),
    parity_graph="synthetic-arxiv:0.0013",
    parity_workers=1,
    num_ae1_epochs=2,
    least_seconds=0,
    memory_bytes=1 << 18,
    compiler="eager",
    num_tiles=1,
)
PLANS = {"full": FULL, "toy": TOY}
