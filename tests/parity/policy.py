"""A user's own edge policy, under which an edge may live far from both of its masters."""


def by_sum(s, d, masters, num_workers):
    return (s + d) % num_workers
