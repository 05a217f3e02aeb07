"""Small typed graphs, and the file from which a run reads one."""

import torch
from torch_geometric.data import HeteroData

from runners.datasets.in_memory import save_typed_graph


def typed_graph(seed=0, num_papers=60, num_authors=40, num_venues=3, num_classes=3):
    """Papers with labels, authors with other features, and venues with none.

    `writes` has features and repeats, `cites` has self-loops, and `edits` has no edges. No other
    relation repeats an edge, and none is listed with its reverse.
    """
    generator = torch.Generator().manual_seed(seed)

    def edges(num_sources, num_targets, count):
        ends = [torch.randint(n, (count,), generator=generator) for n in (num_sources, num_targets)]
        return torch.stack(ends)

    data = HeteroData()
    data["author"].x = torch.randn(num_authors, 3, generator=generator)
    data["paper"].x = torch.randn(num_papers, 5, generator=generator)
    data["paper"].y = torch.randint(num_classes, (num_papers,), generator=generator)
    roles = torch.randperm(num_papers, generator=generator) % 5
    data["paper"].train_mask = roles < 3
    data["paper"].val_mask = roles == 3
    data["paper"].test_mask = roles == 4
    data["venue"].num_nodes = num_venues
    writes = edges(num_authors, num_papers, 2 * num_papers)
    writes = torch.cat([writes, writes[:, :3]], dim=1)
    data["author", "writes", "paper"].edge_index = writes
    data["author", "writes", "paper"].edge_attr = torch.randn(
        writes.shape[1], 2, generator=generator
    )
    cites = torch.cat([edges(num_papers, num_papers, 3 * num_papers), torch.zeros(2, 1).long()], 1)
    data["paper", "cites", "paper"].edge_index = cites.unique(dim=1)
    data["paper", "in", "venue"].edge_index = edges(num_papers, num_venues, num_papers).unique(
        dim=1
    )
    data["author", "edits", "venue"].edge_index = torch.empty(2, 0, dtype=torch.long)
    return data


def saved(graph, folder):
    """The path for `--dataset` of a `HeteroData`, or of a `Data` with edge_type or edge_attr."""
    return save_typed_graph(graph, folder)
