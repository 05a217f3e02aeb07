"""Time the start of 2 x 4 ranks beside torchrun, and of 32 SSH hosts. Needs root and sshd."""

import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import click

from benchmarks.common import show
from launcher.transports.sandbox import Network

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from support.lab import Lab
from support.shell import Running, Shell

_SCRIPT = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
print(f"collective at {time.time()}.")
dist.destroy_process_group()
"""


def last_collective(runs: list[Running]) -> float:
    output = "".join(running.succeeds().output for running in runs)
    return max(map(float, re.findall(r"collective at (\d+\.\d+)", output)))


def torchrun(shell: Shell, network: Network) -> list[Running]:
    """Start torchrun directly on both servers, so its time includes no login and no checks."""
    grid = f"--nnodes 2 --nproc-per-node 4 --master-addr {Network.address(0)} --node-rank"
    command = [sys.executable, "-m", "torch.distributed.run", *grid.split()]
    env = {"GLOO_SOCKET_IFNAME": "eth0"}
    return [shell.start(*network.enter(i), *command, i, "first.py", env=env) for i in range(2)]


@click.command(help=__doc__)
@click.option("--rounds", default=5, help="The launchers take turns; medians are shown.")
def main(rounds: int) -> None:
    seconds: dict[str, list[float]] = {}
    with (
        tempfile.TemporaryDirectory() as name,
        Lab(Path(name), 32) as lab,
        lab.shell(Path(name)) as shell,
    ):
        (shell.folder / "first.py").write_text(_SCRIPT)
        shell.config("two.py", hosts=lab.names[:2], gpus_per_server=4)
        launchers = {
            "torchrun, 2 x 4": lambda: torchrun(shell, lab.network),
            "halograph, 2 x 4 sandbox": lambda: [
                shell.halograph("launch --workers 4 -- python first.py")
            ],
            "halograph, 2 x 4 over SSH": lambda: [
                shell.halograph("launch --config two.py -- python first.py")
            ],
        }
        for label, start in list(launchers.items()) * rounds:
            began = time.time()
            seconds.setdefault(label, []).append(last_collective(start()) - began)
        baseline = median(seconds["torchrun, 2 x 4"])
        rows = [
            [label, f"{median(s):.2f}", f"{median(s) / baseline:.2f}"]
            for label, s in seconds.items()
        ]
        show(["Launcher", "Seconds to the first collective", "Of torchrun's"], rows)

        seconds = {}
        for transport in ("fabric", "ssh") * rounds:
            shell.config(hosts=lab.names, gpus_per_server=1, transport=transport)
            began = time.time()
            shell.halograph("launch -- true").succeeds()
            seconds.setdefault(transport, []).append(time.time() - began)
        rows = [[transport, f"{median(s):.2f}"] for transport, s in seconds.items()]
        show(["Transport", "Seconds to start and stop 32 hosts"], rows)


if __name__ == "__main__":
    main()
