"""Generating a graph into the cache, ahead of the part of the benchmark that times it."""

import sys

from runners.base.cache import Cache
from runners.datasets.prepare import prepare
from runners.settings.spec import make_spec

if __name__ == "__main__":
    spec = make_spec(dataset=sys.argv[1], method="full-batch", no_eval=True)
    prepare(spec.fitted([1]), [1], Cache())
