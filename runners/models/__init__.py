"""Models. They ask a block to aggregate, and know nothing of parallelism."""

from collections.abc import Callable

import torch
from torch import nn

from runners.formats.schema import Schema
from runners.formats.weights_file import DECODER_NAME
from runners.models.base import Model
from runners.models.input_widths import input_width
from runners.models.light import LightGCN
from runners.models.loading import load_user_model, refuse_lazy_weights
from runners.models.networks import GAT, GCN, GCNII, DeepGCN, GraphSAGE
from runners.models.user.model import UserModel
from runners.settings.spec import RunSpec

_MODELS: dict[str, Callable[[RunSpec, int, int, Schema | None], Model]] = {
    "graphsage": GraphSAGE,
    "gcn": GCN,
    "deepgcn": DeepGCN,
    "gcnii": GCNII,
    "gat": GAT,
    "lightgcn": LightGCN,
}


DecoderFor = Callable[[Model], nn.Module | None]


def build_model(
    spec: RunSpec,
    num_features: int,
    num_outputs: int,
    decoder_for: DecoderFor = lambda _: None,
    schema: Schema | None = None,
) -> Model:
    """Build a float32 model on the host, whose weights depend on the seed alone.

    It takes `num_features` and the learned embeddings, if there are any.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.seed)
        make = _MODELS.get(spec.model, load_user_model)
        model = make(spec, input_width(spec, num_features, schema), num_outputs, schema)
        if (decoder := decoder_for(model)) is not None:
            model.add_module(DECODER_NAME, decoder)
    if isinstance(model, UserModel):
        refuse_lazy_weights(model, spec)
    return model
