"""The datasets that can be downloaded by name."""

import hashlib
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
    """The names that its folder may have under `--dataset-path`. A download gets the first."""
    remotes: tuple[Remote, ...]
    has_features: bool = True


def _dgl_url(name: str) -> str:
    return f"https://data.dgl.ai/dataset/{name}.zip"


def _dgl_folder(name: str) -> str:
    """Return the folder in which DGL keeps a dataset: its name and a hash of its URL."""
    return f"{name}_{hashlib.sha1(_dgl_url(name).encode()).hexdigest()[:8]}"


def _from_dgl(name: str, size: int | None = None) -> KnownDataset:
    folders = (name, name.capitalize(), _dgl_folder(name))
    return KnownDataset(folders, (Remote(_dgl_url(name), size),))


def _planetoid(name: str, pyg_name: str, dgl_name: str) -> KnownDataset:
    base = "https://github.com/kimiyoung/planetoid/raw/master/data"
    remotes = tuple(Remote(f"{base}/ind.{name}.{part}") for part in PLANETOID_PARTS)
    folders = (name, pyg_name, f"Planetoid/{pyg_name}", _dgl_folder(dgl_name), dgl_name)
    return KnownDataset(folders, remotes)


def _ogb(name: str, size: int | None, ending: str = "") -> KnownDataset:
    remote = Remote(f"https://snap.stanford.edu/ogb/data/nodeproppred/{name}{ending}.zip", size)
    folders = (
        f"ogbn_{name}",
        f"ogbn-{name}",
        name + ending,
        f"ogbn_{name}_pyg",
        f"ogbn_{name}_dgl",
    )
    return KnownDataset(folders, (remote,))


def _ogb_links(name: str, archive: str, has_features: bool = True) -> KnownDataset:
    remote = Remote(f"https://snap.stanford.edu/ogb/data/linkproppred/{archive}.zip")
    return KnownDataset((f"ogbl_{name}", f"ogbl-{name}"), (remote,), has_features)


CATALOG = {
    "cora": _planetoid("cora", "Cora", "cora_v2"),
    "citeseer": _planetoid("citeseer", "CiteSeer", "citeseer"),
    "pubmed": _planetoid("pubmed", "PubMed", "pubmed"),
    "ogbn-arxiv": _ogb("arxiv", 83_058_288),
    "ogbn-products": _ogb("products", 1_480_993_786),
    "ogbn-papers100m": _ogb("papers100M", None, "-bin"),
    "ogbl-collab": _ogb_links("collab", "collab"),
    "ogbl-ddi": _ogb_links("ddi", "ddi", has_features=False),
    "ogbl-ppa": _ogb_links("ppa", "ppassoc"),
    "ogbl-citation2": _ogb_links("citation2", "citation-v2"),
    "reddit": _from_dgl("reddit", 1_397_962_821),
    "flickr": _from_dgl("flickr"),
    "yelp": _from_dgl("yelp"),
}
