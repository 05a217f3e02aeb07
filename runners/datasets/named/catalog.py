"""The datasets that can be downloaded by name."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runners.settings.tasks import CLASSIFICATION, LINK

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
    task: str = CLASSIFICATION
    metric: str | None = None
    """By which its rules choose and compare models of `task`, unless that is our usual one."""
    is_undirected: bool = False
    """Whether its files list each edge once for both ways: OGB's `add_inverse_edge`."""
    repeats_held_out: bool = False
    """Whether its rules let a pair be a training edge and a held-out one, at different times."""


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


def _ogb(name: str, size: int | None, ending: str = "", **rules: Any) -> KnownDataset:
    remote = Remote(f"https://snap.stanford.edu/ogb/data/nodeproppred/{name}{ending}.zip", size)
    folders = (
        f"ogbn_{name}",
        f"ogbn-{name}",
        name + ending,
        f"ogbn_{name}_pyg",
        f"ogbn_{name}_dgl",
    )
    return KnownDataset(folders, (remote,), **rules)


def _ogb_links(name: str, archive: str, metric: str, **rules: Any) -> KnownDataset:
    remote = Remote(f"https://snap.stanford.edu/ogb/data/linkproppred/{archive}.zip")
    return KnownDataset(
        (f"ogbl_{name}", f"ogbl-{name}"), (remote,), task=LINK, metric=metric, **rules
    )


# The rules of OGB's datasets are those in the `master.csv` files of its package.
CATALOG = {
    "cora": _planetoid("cora", "Cora", "cora_v2"),
    "citeseer": _planetoid("citeseer", "CiteSeer", "citeseer"),
    "pubmed": _planetoid("pubmed", "PubMed", "pubmed"),
    "ogbn-arxiv": _ogb("arxiv", 83_058_288),
    "ogbn-products": _ogb("products", 1_480_993_786, is_undirected=True),
    "ogbn-proteins": _ogb("proteins", None, metric="roc-auc", is_undirected=True),
    "ogbn-mag": _ogb("mag", None),
    "ogbn-papers100m": _ogb("papers100M", None, "-bin"),
    "ogbl-collab": _ogb_links(
        "collab", "collab", "hits-at-50", is_undirected=True, repeats_held_out=True
    ),
    "ogbl-ddi": _ogb_links("ddi", "ddi", "hits-at-20", is_undirected=True, has_features=False),
    "ogbl-ppa": _ogb_links("ppa", "ppassoc", "hits-at-100", is_undirected=True),
    "ogbl-citation2": _ogb_links("citation2", "citation-v2", "mrr"),
    "ogbl-vessel": _ogb_links("vessel", "vessel", "roc-auc"),
    "reddit": _from_dgl("reddit", 1_397_962_821),
    "flickr": _from_dgl("flickr"),
    "yelp": _from_dgl("yelp"),
}
