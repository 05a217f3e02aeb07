"""Models. They ask a block to aggregate, and know nothing of parallelism."""

import torch

from runners.models.base import Model
from runners.models.decoder import PairDecoder
from runners.models.loading import load_own_model
from runners.models.networks import GAT, GCN, GCNII, DeepGCN, GraphSAGE
from runners.settings.spec import RunSpec

_MODELS: dict[str, type[Model]] = {
    "graphsage": GraphSAGE,
    "gcn": GCN,
    "deepgcn": DeepGCN,
    "gcnii": GCNII,
    "gat": GAT,
}


def build_model(spec: RunSpec, num_features: int, num_classes: int) -> Model:
    """Build a float32 model on the host, whose weights depend on the seed alone.

    It takes `num_features` and the learned embeddings, if there are any.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.seed)
        make = _MODELS.get(spec.model, load_own_model)
        model = make(spec, spec.input_width(num_features), num_classes)
        if spec.decoder and model.pair_decoder is None:
            model.pair_decoder = PairDecoder(spec.decoder, num_classes)
        return model
