"""Runs compare only if the same network carried their data."""

from support.logs import made_up

from ae.comparison.comparing import mismatch
from ae.results.run import read_run


def test_another_transport_forbids_a_comparison_and_an_unknown_one_does_not(tmp_path):
    def run(*transports):
        made_up(environment={"transports": transports}).write(tmp_path / "result.json")
        return read_run(tmp_path / "result.json")

    assert mismatch(run("TCP on eth0"), run("RDMA on mlx5_0"), []) == "transport"
    assert mismatch(run("TCP on eth0"), run(), []) is None
