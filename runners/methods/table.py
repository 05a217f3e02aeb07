"""Methods by name. Their options are in `runners.method_rules`."""

from runners.methods.base import Method
from runners.methods.bulk_sampling import BulkSampling
from runners.methods.cob import CooperativeBatching
from runners.methods.eas import ExpansionAwareSampling
from runners.methods.flx import FlexiblePreloading
from runners.methods.full_batch import FullBatch
from runners.methods.min_cover import MinCover
from runners.methods.pipeline import Pipeline
from runners.methods.vertex_cut import VertexCut

METHODS: dict[str, type[Method]] = {
    "full-batch": FullBatch,
    "flx": FlexiblePreloading,
    "cob": CooperativeBatching,
    "eas": ExpansionAwareSampling,
    "pipeline": Pipeline,
    "vertex-cut": VertexCut,
    "bulk-sampling": BulkSampling,
    "min-cover": MinCover,
}
