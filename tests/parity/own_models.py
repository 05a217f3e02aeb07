"""Models as users write them. Each also runs in one process, on `support.plain_block`."""

from torch import nn
from torch_geometric.nn import GATConv, GINConv, MessagePassing, SAGEConv


class Attention(nn.Module):
    def __init__(self, num_features, num_classes, n_hidden):
        super().__init__()
        self.convs = nn.ModuleList(
            [
                GATConv(num_features, n_hidden, heads=2),
                GATConv((-1, -1), n_hidden),
                GATConv(n_hidden, num_classes, heads=3, concat=False),
            ]
        )

    def forward(self, x, blocks):
        for conv, block in zip(self.convs, blocks, strict=True):
            x = conv(block.gather(block.dropout(x, 0.3).tanh()), block.edge_index)
        return x


class WeightedMax(MessagePassing):
    def __init__(self):
        super().__init__(aggr="max")

    def forward(self, pair, edge_index, weight):
        return self.propagate(edge_index, x=pair, weight=weight)

    def message(self, x_j, weight):
        return x_j if weight is None else x_j * weight[:, None]


class Mixed(nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.gin = GINConv(nn.Sequential(nn.Linear(num_features, 6), nn.BatchNorm1d(6), nn.Tanh()))
        self.sage, self.by_hand = SAGEConv(6, 6, aggr="max"), WeightedMax()
        self.frozen, self.out = nn.Linear(6, 6).requires_grad_(False), nn.Linear(6, num_classes)

    def forward(self, x, blocks):
        first, second, third = blocks
        x = self.gin(first.gather(x), first.edge_index, first.size)
        x = self.sage(second.gather(x), second.edge_index) + second.targets(x)
        x = self.by_hand(third.gather(x), third.edge_index, third.edge_weight)
        return self.out(self.frozen(x))


class Sums(nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.first, self.out = nn.Linear(num_features, 5), nn.Linear(5, num_classes)

    def forward(self, x, blocks):
        x = self.first(x)
        for block, reduce in zip(blocks, ("sum", "mean", "symmetric"), strict=True):
            x = block.aggregate(block.dropout(x), reduce).tanh() + block.targets(x)
        return self.out(x)
