"""A graph attention network from PyG's layers."""

from torch import nn
from torch_geometric.nn import GATConv


class Net(nn.Module):
    def __init__(self, num_features, num_classes, n_blocks, n_hidden, dropout):
        super().__init__()
        widths = [num_features] + [2 * n_hidden] * (n_blocks - 1)
        self.convs = nn.ModuleList(GATConv(width, n_hidden, heads=2) for width in widths)
        self.out, self.p = nn.Linear(2 * n_hidden, num_classes), dropout

    def forward(self, x, blocks):
        for conv, block in zip(self.convs, blocks, strict=True):
            x = block.dropout(x, self.p)
            x = conv(block.gather(x), block.edge_index).relu()
        return self.out(x)
