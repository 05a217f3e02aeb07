"""A user's model whose constructor has the usual names."""

from torch import nn
from torch_geometric.nn import SAGEConv


class Net(nn.Module):
    def __init__(self, in_channels, out_channels, hidden_channels=3):
        super().__init__()
        self.first = SAGEConv(in_channels, hidden_channels)
        self.last = SAGEConv(hidden_channels, out_channels)

    def forward(self, x, edge_index):
        return self.last(self.first(x, edge_index).tanh(), edge_index)
