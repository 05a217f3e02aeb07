import numpy as np
import pytest
import torch

from runners.tasks.links.known_edges import KnownEdges


@pytest.mark.parametrize("num_edges", [0, 9, 300])
def test_it_finds_the_edges_and_no_other_pair(num_edges):
    """With empty rows and repeated edges."""
    codes, pairs = np.random.default_rng(0).integers(12 * 30, size=num_edges), torch.arange(12 * 30)
    found = KnownEdges(codes, 12, 30, torch.device("cpu")).contain(pairs // 30, pairs % 30)
    assert found.tolist() == np.isin(pairs, codes).tolist()
