"""Which build of torch suits a host's GPUs.

It needs only the standard library, since the scripts ask before anything is installed:
`python -m runners.machine.torch_builds RELEASE` prints pip's arguments, or nothing if the
default suits.
"""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

INDEX_VARIABLE = "HALOGRAPH_TORCH_INDEX"

_INDEX = "https://download.pytorch.org/whl"
_DEFAULT_BUILD = "cu130"
# The preferred build first: its oldest driver, and the compute capabilities that it has code for,
# from the first up to below the second.
_BUILDS = {"cu130": (580, 7.5, 99.0), "cu132": (580, 7.5, 99.0), "cu126": (525, 5.0, 10.0)}
# The last release known to have each build that we name. cu126 ended there (pytorch issue 190385).
_LAST_RELEASES = {"cu130": (2, 15), "cu126": (2, 14)}
_ON_THE_CPU = "To train on the CPU, give --device cpu, and no --backend nccl."


@dataclass(frozen=True)
class Gpu:
    """A GPU as `nvidia-smi` reports it. Old versions do not report the compute capability."""

    name: str
    driver: str = ""
    capability: str = ""

    def runs(self, build: str) -> bool:
        """Return whether `build` can use this GPU. An unknown driver or capability passes."""
        oldest_driver, lowest, limit = _BUILDS[build]
        driver = _number(self.driver) or oldest_driver
        capability = _number(self.capability) or lowest
        return driver >= oldest_driver and lowest <= capability < limit


def names_gpus(visible: str) -> bool:
    """Return whether this value of `CUDA_VISIBLE_DEVICES` selects a GPU, rather than hiding all."""
    return bool(re.match(r"\s*(\d|GPU-|MIG-)", visible))


def visible_gpus() -> list[Gpu]:
    """Return this host's GPUs, or none if `CUDA_VISIBLE_DEVICES` hides them all."""
    if not names_gpus(os.environ.get("CUDA_VISIBLE_DEVICES", "0")):
        return []
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        with suppress(OSError, subprocess.SubprocessError):
            argv = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
            text = subprocess.check_output(argv, text=True, stderr=subprocess.DEVNULL, timeout=120)
            return [Gpu(*line.split(", ")[:3]) for line in text.splitlines() if ", " in line]
    return []


def driver_fault() -> str | None:
    """Return the error of `nvidia-smi`, if it is installed but fails. Hidden GPUs have none."""
    if names_gpus(os.environ.get("CUDA_VISIBLE_DEVICES", "0")):
        with suppress(OSError, subprocess.TimeoutExpired):
            done = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=120)
            if done.returncode != 0:
                text = " ".join((done.stdout + done.stderr).split())[:200].rstrip(".")
                return text or f"exit code {done.returncode}"
    return None


def suitable_build(gpus: Sequence[Gpu]) -> str | None:
    """Return the tag, such as `cu126`, of a build that can use all of `gpus`, or None."""
    return next((build for build in _BUILDS if _may_suit(build, gpus)), None)


def version_for(version: str, gpus: Sequence[Gpu]) -> str:
    """Return the torch version to install: `version`, with another build if `gpus` need one.

    If that build has ended, it is the last release that had it.
    """
    release, _, build = version.partition("+")
    if not gpus or (build != "cpu" and _may_suit(build or _DEFAULT_BUILD, gpus)):
        return version
    better = suitable_build(gpus)
    if better is None or better == _DEFAULT_BUILD:
        return release
    return f"{_release_with(better, release)}+{better}"


def pip_arguments(version: str) -> list[str]:
    """Return pip's arguments for a version. A tagged one, `2.13.0+cu126`, needs PyTorch's index."""
    arguments = [f"torch=={version}"]
    if build := version.partition("+")[2]:
        index = os.environ.get(INDEX_VARIABLE) or _INDEX
        arguments += ["--extra-index-url", f"{index}/{build}"]
    return arguments


def advice(
    version: str, cuda: str | None, gpus: Sequence[Gpu], python: str = sys.executable
) -> str:
    """Return what to do when torch `version`, built for CUDA `cuda` or none, cannot use `gpus`."""
    if not gpus:
        return f"nvidia-smi lists no GPU; check the driver and CUDA_VISIBLE_DEVICES. {_ON_THE_CPU}"
    if cuda and _may_suit(f"cu{cuda.replace('.', '')}", gpus):
        return (
            f"torch {version} should suit this GPU, so look in nvidia-smi for a full or exclusive "
            f"one, and choose others with `gpus`. {_ON_THE_CPU}"
        )
    facts = "; ".join(
        f"{gpu.name} with driver {gpu.driver or '?'}"
        + (f" and compute capability {gpu.capability}" if gpu.capability else "")
        for gpu in dict.fromkeys(gpus)
    )
    if (build := suitable_build(gpus)) is None:
        upgraded = [replace(gpu, driver="") for gpu in gpus]
        drivers = [driver for name, (driver, _, _) in _BUILDS.items() if _may_suit(name, upgraded)]
        fix = f"Upgrade the driver to {min(drivers)} or later" if drivers else "Choose other `gpus`"
        return f"No build of this torch suits {facts}. {fix}. {_ON_THE_CPU}"
    release = version.partition("+")[0]
    pip = [python, "-m", "pip", "install"]
    available = _release_with(build, release)
    if available != release and build == _DEFAULT_BUILD:  # pip would keep a build with a tag.
        command = shlex.join([*pip, "--force-reinstall", *pip_arguments(release)])
        return f"{facts} needs torch's default build: run `{command}` on that host. {_ON_THE_CPU}"
    command = shlex.join([*pip, *pip_arguments(f"{available}+{build}")])
    where = "that host" if available == release else f"every host, as torch {release} lacks it"
    return f"{facts} needs torch's {build} build: run `{command}` on {where}. {_ON_THE_CPU}"


def _release_with(build: str, release: str) -> str:
    """Return `release`, or the last one before it that is known to have `build`."""
    major, minor = _LAST_RELEASES[build]
    numbers = tuple(map(int, re.findall(r"\d+", release)[:2]))
    return release if numbers <= (major, minor) else f"{major}.{minor}.0"


def _may_suit(build: str, gpus: Sequence[Gpu]) -> bool:
    """Return whether `build` can use all of `gpus`. A build that is not in the table is trusted."""
    return build not in _BUILDS or all(gpu.runs(build) for gpu in gpus)


def _number(text: str) -> float | None:
    match = re.match(r"\d+(\.\d+)?", text)
    return float(match[0]) if match else None


if __name__ == "__main__":
    # The tag is that of another release, which the user installed. This one may lack it.
    release, _, tag = sys.argv[1].partition("+")
    wanted = release if tag.startswith("cu") and tag not in _BUILDS else sys.argv[1]
    if "+" in (chosen := version_for(wanted, visible_gpus())):
        print(*pip_arguments(chosen))
