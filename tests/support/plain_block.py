"""`halograph.Block` for a whole graph in one process, from a dense matrix."""

import torch


class PlainBlock:
    """`drop(x, p)` applies dropout."""

    def __init__(self, edges, weights, num_vertices, drop):
        self.edge_index, self.edge_weight, self.size = edges, weights, (num_vertices,) * 2
        self.dropout = drop
        self.matrix = torch.zeros(self.size, dtype=torch.float64)
        self.matrix[edges[1], edges[0]] = 1.0 if weights is None else weights

    def gather(self, x):
        return x, x

    def targets(self, x):
        return x

    def aggregate(self, x, reduce):
        degrees = self.matrix.sum(1, keepdim=True)
        if reduce == "symmetric":
            return self.matrix @ (x / degrees.sqrt()) / degrees.sqrt()
        return self.matrix @ x / (degrees if reduce == "mean" else 1)
