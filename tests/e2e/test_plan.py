"""`halograph plan`."""

import re

from support.shell import record

FLAGS = "--dataset synthetic-arxiv:0.02 --n-epochs 2 --no-eval --out out"


def test_it_takes_the_flags_of_train_and_predicts_that_run(warm, namespaces):
    flags = f"{FLAGS} --servers 2 --link 50mbit --method min-cover --wire int8"
    output = warm.halograph(f"plan {flags}").succeeds().output
    assert not (warm.folder / "out").exists()
    assert 0 < float(re.search(r"measured as ([\d.]+) Mbit/s", output)[1]) < 55
    assert "auto chose" in output
    row = re.search(
        r"min-cover (?:--wire int8|--flexible-hop 1| )+[^|]*\| +no \| +([\d.]+) MB", output
    )
    warm.halograph(f"train {flags}").succeeds()
    result = record(warm.folder / "out")
    assert float(row[1]) == float(f"{result['inter_server_bytes'][0] / 1e6:.3g}")
    assert result["approximate"]


def test_a_described_cluster_is_not_started(shell):
    cluster = "--servers 8 --workers 4 --link 10gbit --device-memory 48GB"
    output = shell.halograph(f"plan {FLAGS} {cluster}").succeeds().output
    assert "described cluster (8 servers, 32 workers, 10 Gbit/s links)" in output
    assert "of 48.00 GB" in output
    shell.halograph(f"plan {FLAGS} --servers 65").fails("up to 64 servers")
    shell.halograph(f"plan {FLAGS} --device-memory lots").fails("--device-memory 'lots'")
