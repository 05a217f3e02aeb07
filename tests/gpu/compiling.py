"""`python compiling.py CAPABILITY TYPE WIDTH KERNEL...`: compiles kernels as a run launches them.

It needs no driver. A launch is replaced by a compilation for that GPU, so values mean nothing.
For each it prints a line of JSON with what the machine code uses.
"""

import json
import re
import subprocess
import sys
from tempfile import NamedTemporaryFile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from runners.kernels.gpu import trial
from runners.kernels.gpu.cases import CASES, Sample

capability, dtype, width, *names = sys.argv[1:]


def resources(cubin):
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        argv = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(argv, check=True, capture_output=True, text=True).stdout
    return {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}


def compile_launch(kernel, *arguments, grid, warmup, num_warps=4, **constants):
    values = dict(zip(kernel.arg_names, arguments, strict=False)) | constants
    constants |= {name: None for name, value in values.items() if value is None}
    types = {n: "constexpr" if n in constants else mangle_type(values[n]) for n in kernel.arg_names}
    aligned = {
        (place,): [["tt.divisibility", 16]]
        for place, value in enumerate(arguments)
        if isinstance(value, torch.Tensor)
    }
    target = GPUTarget("cuda", int(capability), 32)
    source = ASTSource(kernel, types, constants, aligned)
    compiled = triton.compile(source, target, {"num_warps": num_warps})
    ptx, used = compiled.asm["ptx"], resources(compiled.asm["cubin"])
    facts = {
        "kernel": kernel.__name__,
        "registers": used["REG"],
        "spilled_bytes": used["STACK"] + used["LOCAL"],
        "has_atomics": bool(re.search(r"\b(atom|red)\.", ptx)),
        "has_wide_loads": bool(re.search(r"ld\.global\S*\.(v4\.b32|v2\.b64)", ptx)),
    }
    print(json.dumps(facts))


JITFunction.run = compile_launch
for name in names or CASES:
    sample = Sample(torch.device("cpu"), getattr(torch, dtype), int(width), 41, 9)
    CASES[name].prepare(sample)(trial._load(CASES[name]))
