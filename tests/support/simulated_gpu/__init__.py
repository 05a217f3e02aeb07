"""A simulated GPU, on which the product's GPU code runs with real values.

Its tensors have a device type of their own and lie in host memory. It refuses an operation that
mixes devices, and counts launches and the times that a real host would wait. Triton's kernels run
in its interpreter, and a stand-in with NCCL's rules of order carries the transfers. It says
nothing about speed, streams or the driver.

torch cannot unregister a backend, so `install` is for processes of their own: give them
`ENVIRONMENT`.
"""

import os
from pathlib import Path

ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(
        str(Path(__file__).parents[2] / folder)
        for folder in ("support/simulated_gpu/site", ".", "..")
    ),
}


def install():
    os.environ["TRITON_INTERPRET"] = "1"
    from support.simulated_gpu import device, interpreter, nccl

    for part in (device, interpreter, nccl):
        part.install()
