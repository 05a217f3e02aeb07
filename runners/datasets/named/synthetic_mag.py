"""A seeded stand-in for ogbn-mag, with its types, relations and sizes.

Every vertex has a hidden class, and most edges stay within one. Only papers have features, which
are a weak signal of the class under unit noise.
"""

from dataclasses import replace

import numpy as np

from runners.base.errors import UserError
from runners.datasets.base.limits import require_memory
from runners.datasets.base.raw import TEST, TRAIN, VAL
from runners.datasets.base.typed import RawRelation, RawTable, RawTyped, bare_rows
from runners.graph.csr import Ids, as_ids

NAME = "synthetic-mag"
GENERATOR_VERSION = 1

_SIZES = {"author": 1_134_649, "field_of_study": 59_965, "institution": 8_740, "paper": 736_389}
_RELATIONS = {
    ("author", "affiliated_with", "institution"): 1_043_998,
    ("author", "writes", "paper"): 7_145_660,
    ("paper", "cites", "paper"): 5_416_271,
    ("paper", "has_topic", "field_of_study"): 7_505_078,
}
_NUM_FEATURES, _NUM_CLASSES, _SHARES = 128, 349, (0.855, 0.088, 0.057)
_MIN_SCALE, _MAX_SCALE, _MAX_RELATIONS = 0.0002, 10, 1000
_MIN_PAPERS_PER_CLASS = 50
_SHARE_IN_CLASS, _SIGNAL = 0.6, 2.5


def parse(dataset: str) -> tuple[float, int] | None:
    """Return both numbers of `synthetic-mag[:SCALE[:RELATIONS]]`, or None for other names."""
    name, *numbers = dataset.lower().split(":", 2)
    if name != NAME:
        return None
    try:
        scale = float(numbers[0]) if numbers else 1.0
        num_relations = int(numbers[1]) if numbers[1:] else len(_RELATIONS)
    except ValueError:
        scale, num_relations = 0, 0
    if not (
        _MIN_SCALE <= scale <= _MAX_SCALE and len(_RELATIONS) <= num_relations <= _MAX_RELATIONS
    ):
        raise UserError(
            f"{dataset!r} takes a scale from {_MIN_SCALE} to {_MAX_SCALE}, and perhaps from "
            f"{len(_RELATIONS)} to {_MAX_RELATIONS:,} relations, as in {NAME}:0.1:40."
        )
    return scale, num_relations


def generate(scale: float, num_relations: int) -> RawTyped:
    """Draw the graph. More relations share the same edges among them."""
    sizes = {name: max(round(scale * size), 1) for name, size in _SIZES.items()}
    num_bytes = 8 * _NUM_FEATURES * sizes["paper"] + 100 * scale * sum(_RELATIONS.values())
    require_memory(int(num_bytes), NAME, "Lower the scale after the colon in its name, or")
    random = np.random.default_rng([GENERATOR_VERSION, sizes["paper"]])
    num_classes = min(_NUM_CLASSES, sizes["paper"] // _MIN_PAPERS_PER_CLASS)
    # A vertex's rank gives its class, as the remainder, and its popularity. Its id tells neither.
    ids = {name: as_ids(random.permutation(size)) for name, size in sizes.items()}

    def draw(name: str, classes: Ids) -> Ids:
        size = sizes[name]
        groups = (random.random(len(classes)) ** 2 * -(-size // num_classes)).astype(np.int32)
        return as_ids(ids[name][(groups * num_classes + classes) % size])

    names, relations = list(sizes), []
    for number, ((source, name, target), count) in enumerate(_RELATIONS.items()):
        classes, others = random.integers(num_classes, size=(2, round(scale * count)), dtype="i4")
        others = np.where(random.random(len(classes)) < _SHARE_IN_CLASS, classes, others)
        sources, targets = draw(source, classes), draw(target, others)
        num_parts = len(range(number, num_relations, len(_RELATIONS)))
        parts = (sources + targets) % num_parts  # Repeats stay in one relation.
        for part in range(num_parts):
            ends = sources[parts == part], targets[parts == part]
            table = RawTable(f"{name}_{part}" if num_parts > 1 else name, bare_rows(len(ends[0])))
            relations.append(RawRelation(table, names.index(source), names.index(target), *ends))

    labels = np.argsort(ids["paper"]) % num_classes
    means = random.standard_normal((num_classes, _NUM_FEATURES), dtype=np.float32)
    features = random.standard_normal((len(labels), _NUM_FEATURES), dtype=np.float32)
    features += (_SIGNAL * means / np.linalg.norm(means, axis=1, keepdims=True))[labels]
    split = random.choice(np.array([TRAIN, VAL, TEST], np.uint8), len(labels), p=_SHARES)
    papers = replace(bare_rows(len(labels), features), labels=labels, split=split)
    types = [RawTable(name, bare_rows(sizes[name])) for name in names[:-1]]
    return RawTyped([*types, RawTable("paper", papers, is_labelled=True)], relations)
