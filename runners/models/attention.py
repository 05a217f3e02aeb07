"""Graph attention (Veličković et al., 2018), with the parameters of PyG's `GATConv`."""

import math

import torch
from torch import Tensor, nn

from runners.blocks.block import Block, WholeRowBlock
from runners.kernels.attention import attend
from runners.kernels.sparse_rows import Inputs
from runners.models.layers import Linear

_MAX_HEADS = 4


def attention_vectors(width: int) -> list[nn.Parameter]:
    """Return uninitialised vectors for the sources and the targets: [1, heads, width / heads]."""
    num_heads = math.gcd(width, _MAX_HEADS)
    return [nn.Parameter(torch.empty(1, num_heads, width // num_heads)) for _ in range(2)]


class GATConv(nn.Module):
    """Per head, h'_v = Σ_u softmax(LeakyReLU(a_src·z_u + a_dst·z_v))·z_u + b, where z = W h.

    u runs over v's neighbours. The heads are concatenated. Their number is the largest of 4, 2 and
    1 that divides the width.
    """

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.att_src, self.att_dst = attention_vectors(out_width)
        self.bias = nn.Parameter(torch.zeros(out_width))
        self.lin = Linear(in_width, out_width, bias=False)
        for weight in (self.lin.weight, self.att_src[0], self.att_dst[0]):
            nn.init.xavier_uniform_(weight)

    def forward(self, h: Inputs, block: Block) -> Tensor:
        """Map [block.inputs, in] to [block.outputs, out]."""
        assert isinstance(block, WholeRowBlock)
        vectors = torch.cat([self.att_src, self.att_dst])
        return attend(block.adjacency, block.gather(self.lin(h)), vectors, self.bias)
