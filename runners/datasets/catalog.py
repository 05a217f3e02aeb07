"""The datasets that can be downloaded by name."""

from dataclasses import dataclass
from pathlib import Path

PLANETOID_PARTS = ("allx", "ally", "tx", "ty", "y", "graph", "test.index")


@dataclass(frozen=True)
class Remote:
    url: str
    size: int | None = None

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]

    @property
    def sha256(self) -> str | None:
        lines = Path(__file__).with_name("SHA256SUMS").read_text().splitlines()
        return {name: value for value, name in map(str.split, lines)}.get(self.name)


@dataclass(frozen=True)
class KnownDataset:
    folders: tuple[str, ...]
    """Where it may lie under `--dataset-path`; a download goes to the first."""
    remotes: tuple[Remote, ...]


def _planetoid(name: str, pyg_name: str) -> KnownDataset:
    base = "https://github.com/kimiyoung/planetoid/raw/master/data"
    remotes = tuple(Remote(f"{base}/ind.{name}.{part}") for part in PLANETOID_PARTS)
    return KnownDataset((name, pyg_name), remotes)


def _ogb(name: str, size: int) -> KnownDataset:
    remote = Remote(f"https://snap.stanford.edu/ogb/data/nodeproppred/{name}.zip", size)
    return KnownDataset((f"ogbn_{name}", f"ogbn-{name}", name), (remote,))


CATALOG = {
    "cora": _planetoid("cora", "Cora"),
    "citeseer": _planetoid("citeseer", "CiteSeer"),
    "pubmed": _planetoid("pubmed", "PubMed"),
    "ogbn-arxiv": _ogb("arxiv", 83_058_288),
    "ogbn-products": _ogb("products", 1_480_993_786),
    "reddit": KnownDataset(
        ("reddit", "Reddit"), (Remote("https://data.dgl.ai/dataset/reddit.zip", 1_397_962_821),)
    ),
}
