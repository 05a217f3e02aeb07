"""Methods by name. Their options are in `runners.method_rules`."""

from runners.methods.base import Method
from runners.methods.cob import CooperativeBatching
from runners.methods.eas import ExpansionAwareSampling
from runners.methods.flx import FlexiblePreloading
from runners.methods.full_batch import FullBatch

METHODS: dict[str, type[Method]] = {
    "full-batch": FullBatch,
    "flx": FlexiblePreloading,
    "cob": CooperativeBatching,
    "eas": ExpansionAwareSampling,
}
