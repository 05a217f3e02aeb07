"""Maximum matchings by networkx, which shares no code with the product's."""

import networkx as nx


def matching_size(left, right):
    """Of the bipartite graph with an edge from each row of `left` to that row of `right`."""
    left, right = [("left", *end) for end in left], [("right", *end) for end in right]
    return len(nx.bipartite.maximum_matching(nx.Graph(zip(left, right, strict=True)), left)) // 2
