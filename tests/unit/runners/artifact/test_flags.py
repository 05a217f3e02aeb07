"""The artifact's command lines."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runners.artifact import flags
from runners.artifact.flags import is_artifact_line, parse
from runners.base.errors import UserError

AWARE = "--bandwidth-aware --n-layers 4 --n-linear 1"


@pytest.mark.parametrize(
    ("words", "workers", "expected"),
    [
        (
            "--n_partitions 5 --parts_per_node 2",
            (2, 2, 1),
            {"method": "full-batch", "n_hidden": 16},
        ),
        ("--n-partitions=3 --partition-method random", (3,), {"partition": "random"}),
        ("--partition-obj vol", (2,), {"partition": "min-volume"}),
        (f"{AWARE} --subgraph-hop 3 --fanout -1", (2, 2), {"method": "flx", "flexible_hop": 3}),
        (
            f"{AWARE} --subgraph-hop 3 --fanout -1 --use-flexible --flexible-hop 1",
            (2, 2),
            {"flexible_hop": 1},
        ),
        (
            f"{AWARE} --subgraph-hop 3 --fanout -1 --epoch-iter 2",
            (2, 2),
            {"method": "cob", "epoch_iter": 2},
        ),
        (f"{AWARE} --subgraph-hop 3 --fanout 25", (2, 2), {"method": "cob", "resample_every": 0}),
        (f"{AWARE} --total-nodes 3 --n-partitions 1", (1, 1, 1), {"method": "eas", "fanout": 5}),
        (f"{AWARE} --sampler saint --send-db 0", (2, 2), {"method": "cob", "sampler": "saint"}),
    ],
)
def test_the_method_and_the_cluster_follow_from_the_flags(words, workers, expected):
    assert is_artifact_line(words.split())
    line = parse(words.split())
    assert line.workers == workers
    assert expected.items() <= line.spec.model_dump().items()


@pytest.mark.parametrize(
    "words",
    [
        *(
            "--enable-pipeline --bandwidth-aware",
            "--feat-corr",
            "--grad_corr",
            "--use-pp",
            "--send-db 1",
        ),
        *("--ssh-pwd secret", "--dataset-scale 2", "--backend mpi", "--node-rank 1", "--unknown"),
        *("--use-flexible --bandwidth-aware", "--n-partitions 0", "--port high"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(words):
    with pytest.raises(UserError, match=words.split()[0].replace("_", "-")) as refusal:
        parse(words.split())
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("words", "smoothing", "only"),
    [
        ("", 0, None),
        ("--feat-corr --grad-corr", 0.95, None),
        ("--grad-corr --corr-momentum 0.5", 0.5, "gradients"),
        ("--feat-corr", 0.95, "rows"),
    ],
)
def test_enable_pipeline_is_pipegcn(words, smoothing, only):
    spec = parse(["--enable-pipeline", *words.split()]).spec
    assert (spec.method, spec.smoothing, spec.smooth_only) == ("pipegcn", smoothing, only)


def test_our_own_flags_keep_their_meaning():
    assert not is_artifact_line(["--dataset", "a_b", "--fanout", "5", "--out", "x", "--no-eval"])


@given(
    st.lists(
        st.tuples(st.sampled_from(sorted(flags._ALL)), st.sampled_from(["", "0", "-1", "3", "x"]))
    )
)
def test_any_line_is_understood_or_refused(pairs):
    words = [word for name, value in pairs for word in (f"--{name}", value) if word]
    with suppress(UserError):
        line = parse(words)
        assert line.server < len(line.workers)


def test_gloo_is_obeyed_and_nccl_is_taken_where_it_can_run():
    assert [parse(["--backend", name]).spec.backend for name in ("gloo", "nccl")] == ["gloo", None]
    assert parse(["--node-rank", "0", "--device", "cpu"]).spec.device == "cpu"


def test_backend_alone_does_not_select_the_artifacts_defaults():
    words = ["--dataset", "cora", "--backend", "gloo", "--out", "x"]
    assert not is_artifact_line(words)
    assert is_artifact_line([*words, "--node-rank", "0"])
