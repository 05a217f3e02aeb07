"""--device and --backend, on hosts whose GPUs torch can and cannot use."""

import sys

import pytest
import torch
from support.nvidia_smi import stand_in
from support.shell import record
from support.simulated_gpu import ENVIRONMENT

from ae.hosts.config import parse_config
from ae.hosts.gpu_checks import examine_gpus
from ae.hosts.site import open_site

FIX = "torch==2.13.0+cu126"
SMALL = "--n-epochs 2 --n-hidden 8 --n-layers 2 --no-baselines --dataset"

torch_cannot_use_it = pytest.mark.skipif(
    torch.cuda.is_available(), reason="needs a torch without GPU"
)


def words(running):
    return " ".join(running.output.split())


@torch_cannot_use_it
def test_a_v100_that_torch_cannot_use_stops_real_hosts(lab_shell, small_graph):
    hosts = ["node0", {"host": "node1", "env": {"PATH": stand_in(lab_shell.folder)}}]
    lab_shell.config(hosts=hosts, gpus_per_server=1)
    table = words(lab_shell.halograph("doctor --datasets", small_graph).fails(FIX))
    assert "node0 gpus ok none: 1 workers on the CPU" in table
    assert f"node1 gpus problem torch {torch.__version__} cannot use GPU 0 (Tesla V100" in table
    train = f"train --config configs.py --out run {SMALL} {small_graph}"
    lab_shell.halograph(train).fails("node1", "V100", FIX, "--device cpu")
    assert not (lab_shell.folder / "run/result.json").exists()
    lab_shell.config(hosts=hosts, gpus_per_server=1, device="cpu")
    lab_shell.halograph(train).succeeds()
    assert record(lab_shell.folder / "run")["environment"]["devices"] == ["cpu", "cpu"]


@torch_cannot_use_it
def test_a_v100_that_torch_cannot_use_is_a_warning_in_the_sandbox(shell, small_graph):
    shell.env["PATH"] = stand_in(shell.folder)
    shell.halograph(f"train --device cuda {SMALL}", small_graph).fails("V100", FIX)
    output = shell.halograph(f"train --out run {SMALL}", small_graph).succeeds().output
    assert "Warning: sandbox-0: torch" in output
    assert FIX in output
    assert record(shell.folder / "run")["environment"]["devices"] == ["cpu"]
    alone = sys.executable, "-m", "runners", *SMALL.split(), small_graph, "--out", "alone"
    shell.start(*alone).fails("V100", FIX, "--device cpu")


@torch_cannot_use_it
def test_cuda_and_nccl_without_a_gpu_are_errors(shell, small_graph):
    shell.halograph(f"train --backend nccl {SMALL}", small_graph).fails("cannot use a GPU")
    shell.halograph("run --device cpu --backend nccl").fails("--backend nccl needs GPUs")
    shell.config(hosts=["sandbox"], device="gpu")
    shell.halograph("run").fails("device is not valid", "'cuda'")
    shell.start(sys.executable, "-m", "benchmarks.gpu").fails("cannot use a GPU")


@pytest.mark.gpu_emulated
def test_doctor_computes_on_each_gpu_and_exchanges_between_the_hosts(lab_shell, small_graph):
    env = ENVIRONMENT | {"PATH": stand_in(lab_shell.folder, "A100", "580.95.05", "8.0")}
    lab_shell.config(hosts=["node0", "node1"], env=env)
    table = words(lab_shell.halograph("doctor --datasets", small_graph).succeeds())
    assert "node1 gpus ok 1 x A100, all free; torch computed on 1" in table
    assert "exchange ok NCCL carried the right values among 2 workers" in table


@pytest.mark.gpu_emulated
def test_tables_name_device_and_backend_and_no_device_stands_in_for_another(shell, small_graph):
    settings = {"dataset": str(small_graph), "method": "flx", "n_epochs": 2, "n_layers": 2}
    env = ENVIRONMENT | {"PATH": stand_in(shell.folder), "SIMULATED_GPU_UUID": "one card"}
    env["HALOGRAPH_KERNELS"] = "torch"
    keys = {"hosts": ["sandbox"] * 2, "gpus_per_server": 1, "link": None, "device": "cpu"}
    shell.config(**keys, env=env, experiments={"own": {"settings": settings}})
    for flags, device, backend in [
        ("", "cpu", "gloo"),
        ("--device auto", "simulated GPU", "gloo"),
        ("--device cuda --backend nccl", "simulated GPU", "nccl"),
    ]:
        output = shell.halograph(f"run --experiments own --verbose {flags}").succeeds().output
        assert output.count(f"Device: {device}. Backend: {backend}.") == 2  # The run and its table.
        assert "skipped" not in output
    assert "skipped" in shell.halograph("run --experiments own").succeeds().output
    kernels = record(max(shell.folder.glob("Logs/*/own/*/*")))["kernels"]
    assert [choices["aggregation"]["ran"] for choices in kernels] == ["torch"] * 2


COUNT_COLLECTIVES = """
import sys, torch.distributed as dist
from pathlib import Path
from runners.comm.rendezvous import join
from runners.comm.rendezvous import leave
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.settings.spec import make_spec
from runners.training.setup import set_up_trainer
from runners.worker import make_context

spec = make_spec(dataset=sys.argv[1], method="flx", threads=1)
trainer = set_up_trainer(make_context(Job(spec=spec), *join("", "cpu")), RunFiles(Path()))
trainer.validate()
trainer.run_epoch(0)
trainer.record_epochs()
calls, topology = [], trainer.method.context.topology
for name in ("all_gather", "all_reduce", "barrier", "swap_ids"):
    owner = topology if name == "swap_ids" else dist
    real = getattr(owner, name)
    setattr(owner, name, lambda *args, name=name, real=real: calls.append(name) or real(*args))
trainer.run_epoch(1)
trainer.record_epochs()
calls.append("|")
trainer.validate()
print(*calls)
leave()
"""


def test_an_epoch_and_a_validation_each_take_one_collective(shell, small_graph):
    (shell.folder / "count.py").write_text(COUNT_COLLECTIVES)
    output = shell.halograph("launch --servers 2 --workers 1 -- python count.py", small_graph)
    assert "[rank 0] all_gather | all_gather\n" in output.succeeds().output


@torch_cannot_use_it
@pytest.mark.parametrize(
    ("host", "device", "status", "cause"),
    [
        (
            {"env": {"CUDA_VISIBLE_DEVICES": "GPU-7"}},
            "auto",
            "warning",
            "lists 0 (GPU-0), 1 (GPU-1)",
        ),
        ({"env": {"CUDA_VISIBLE_DEVICES": "-1"}}, "auto", "ok", "none: 2 workers on the CPU"),
        ({"gpus": [0, "GPU-0"]}, "auto", "problem", "'GPU-0' is unknown or named twice"),
        ({"broken": True}, "auto", "warning", "version mismatch"),
        ({"broken": True}, "cuda", "problem", "version mismatch"),
    ],
    ids=str,
)
def test_gpus_that_are_out_of_reach_are_explained(tmp_path, host, device, status, cause):
    keys = {"env": {"PATH": stand_in(tmp_path, count=2)}, "link": None, "device": device}
    if host.get("broken"):
        (tmp_path / "tools/nvidia-smi").write_text("#!/bin/sh\necho version mismatch; exit 18\n")
    hosts = [{"host": "sandbox"} | ({} if host.get("broken") else host)]
    with open_site(parse_config({"hosts": hosts} | keys, tmp_path)) as site:
        site.session.connect()
        (finding,) = examine_gpus(site, [None], thorough=False)
    assert finding.status == status
    assert cause in str(finding)
