import pytest
import torch
from support.alone import make_trainer

from benchmarks.peers.models import PeerData, PeerModel


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    ("model", "name"),
    [*(("graphsage", name) for name in ("pyg", "pyg-edge-index", "torch")), ("gat", "pyg-gat")],
)
def test_the_benchmark_gives_its_peer_the_model_that_we_train(small_graph, tmp_path, model, name):
    settings = {"method": "full-batch", "dtype": "float32", "n_hidden": 64, "no_eval": True}
    trainer = make_trainer(tmp_path, dataset=str(small_graph), model=model, **settings)
    batch, dataset = trainer.method.batch, trainer.method.context.dataset
    peer = PeerModel(name, PeerData.of(dataset), "cpu", 64)
    weights = trainer.model.state_dict()
    if name == "pyg-edge-index":
        weights = {
            k.replace("_r.", "_root.").replace("_l.", "_rel."): v for k, v in weights.items()
        }
    peer.load_state_dict(weights)
    ids = batch.blocks[0].inputs.ids
    ours = trainer.model.eval()(batch.inputs.features, batch.blocks)
    theirs = peer.eval()(batch.inputs.features[ids.argsort()])[ids]
    torch.testing.assert_close(ours, theirs)
    (expected,), (found,) = (
        torch.autograd.grad(logits.square().mean(), model.norms[0].weight)
        for logits, model in ((ours, trainer.model), (theirs, peer))
    )
    torch.testing.assert_close(found, expected)
