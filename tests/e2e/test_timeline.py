"""The timeline and the evidence of disturbance, from several servers."""

import pytest
from support.shell import record
from support.timelines import read_timeline


def test_every_rank_has_a_track_that_agrees_with_the_record(warm, small_graph):
    flags = "--servers 2 --workers 2 --method bulk-sampling --batch-size 10 --n-epochs 7"
    warm.halograph(f"train {flags} --no-eval --out out --dataset", small_graph).succeeds()
    result, (facts, tracks) = record(warm.folder / "out"), read_timeline(warm.folder / "out")
    assert facts["epoch"] == 7 and len(tracks) == 8
    waited = 0
    for rank in range(4):
        spans = tracks[f"server {rank // 2}", f"rank {rank}"]
        assert spans[0]["args"]["bytes_sent"] == sum(result["pair_bytes"][rank])
        assert "epoch/training/gradient sync/waiting inside the server" in {
            s["path"] for s in spans
        }
        waited += sum(span["dur"] for span in spans if span["name"] == "waiting between servers")
        ahead = tracks[f"server {rank // 2}", f"rank {rank}, background"]
        assert {"sampling", "fetching"} <= {span["path"] for span in ahead}
    assert waited / 4e6 == pytest.approx(result["inter_server_comm_seconds"][-1], abs=1e-4)
    assert result["phase_seconds"].keys() == {"fetching", "sampling", "training", "waiting"}

    (machine,) = result["disturbance"]["machines"]
    assert result["disturbed"] is bool(result["disturbance"]["reasons"])
    assert machine["core_seconds"]["own"] > 0
