"""Methods by name. Each has its rules in `runners.settings.rules`."""

from runners.methods.base import Method
from runners.methods.bns.training import BnsTraining
from runners.methods.bulk_sampling.method import BulkSampling
from runners.methods.granndis.cob import CooperativeBatching
from runners.methods.granndis.flx import FlexiblePreloading
from runners.methods.granndis.full_batch import FullBatch
from runners.methods.halo.training import HaloTraining
from runners.methods.min_cover.method import MinCover
from runners.methods.pipegcn.training import PipeGcnTraining
from runners.methods.pipeline.method import Pipeline
from runners.methods.plain import PlainTraining
from runners.methods.vertex_cut.method import VertexCut
from runners.user_code.method_file import is_user_method

_METHODS: dict[str, type[Method]] = {
    "full-batch": FullBatch,
    "flx": FlexiblePreloading,
    "cob": CooperativeBatching,
    "eas": CooperativeBatching,  # Its rules choose the expansion-aware sampler.
    "pipeline": Pipeline,
    "vertex-cut": VertexCut,
    "bulk-sampling": BulkSampling,
    "min-cover": MinCover,
    "bns": BnsTraining,
    "pipegcn": PipeGcnTraining,
}


def method_class(name: str, for_plain_model: bool = False) -> type[Method]:
    """Return the class that trains with `--method name`, which may be a user's FILE:CLASS."""
    if for_plain_model:
        return PlainTraining
    return HaloTraining if is_user_method(name) else _METHODS[name]
