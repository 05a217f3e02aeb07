"""A PyG model for typed graphs. Try `--model examples/typed.py:sage`."""

from torch import nn
from torch_geometric.nn import SAGEConv, to_hetero


class Sage(nn.Module):
    def __init__(self, hidden_channels, out_channels):
        super().__init__()
        self.first, self.drop = SAGEConv((-1, -1), hidden_channels), nn.Dropout(0.5)
        self.second = SAGEConv((-1, -1), out_channels)

    def forward(self, x, edge_index):
        return self.second(self.drop(self.first(x, edge_index).relu()), edge_index)


def sage(metadata, hidden_channels, out_channels):
    return to_hetero(Sage(hidden_channels, out_channels), metadata)
