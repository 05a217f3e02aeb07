"""What scoring pairs and ranking take of a worker's host memory, for the planner."""

from runners.datasets.links.stored import Links
from runners.tasks.links.decoder import PairDecoder
from runners.tasks.links.evaluation import PAIRS_AT_ONCE
from runners.tasks.links.ranking import CANDIDATES_AT_ONCE, MATRICES_PER_TILE

_BYTES_PER_CANDIDATE, _BYTES_PER_SCORED_PAIR, _BYTES_PER_RANKED_PAIR = 16, 56, 12
_BYTES_PER_HELD_OUT, _BYTES_PER_KNOWN_PAIR = 128, 40  # Every worker holds all of these.


def scoring_bytes(links: Links, num_workers: int, ranks_all: bool) -> int:
    splits = links.held_out.values()
    num_candidates = max(split.candidates.size for split in splits) // num_workers
    size = _BYTES_PER_HELD_OUT * max(split.pairs.shape[1] for split in splits)
    size += _BYTES_PER_CANDIDATE * num_candidates
    size += _BYTES_PER_SCORED_PAIR * min(num_candidates, PAIRS_AT_ONCE)
    if ranks_all:
        size += _BYTES_PER_KNOWN_PAIR * links.train.shape[1]
        num_users = MATRICES_PER_TILE * PairDecoder.numbers_at_once // CANDIDATES_AT_ONCE
        size += _BYTES_PER_RANKED_PAIR * num_users * min(len(links.targets), CANDIDATES_AT_ONCE)
    return int(size)
