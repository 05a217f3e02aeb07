import atexit
import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings
from support.graphs import random_graph, write_npz
from support.lab import Lab
from support.shell import Shell, require
from support.warm import WarmSandbox, WarmShell

from runners.compiling.kernel_cache import kernel_folders

# Every copy of the code and every test host shares the compiled kernels, whatever its HOME.
os.environ.setdefault("NUMBA_CACHE_DIR", str(kernel_folders()[0].parent))

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# These files share a costly fixture. The fault tests share nothing, but they mostly wait, so they
# are best run beside all the others.
_GROUPED_E2E = (
    "test_artifact",
    "test_faults",
    "test_other_launchers",
    "test_predict",
    "test_separate_hosts",
)


@pytest.fixture(autouse=True, scope="session")
def _isolated(tmp_path_factory):
    """No test touches the user's data, and no download leaves this machine."""
    os.environ["HALOGRAPH_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HALOGRAPH_MIRROR"] = "http://127.0.0.1:9"
    os.environ["HALOGRAPH_TORCH_INDEX"] = "http://127.0.0.1:9"
    os.environ["NO_PROXY"] = "127.0.0.1"
    os.environ["HALOGRAPH_REPEAT_DISTURBED"] = "0"  # Tests disturb each other.
    os.environ.pop("HALOGRAPH_CONFIG", None)


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture(scope="session")
def warm_sandbox():
    with WarmSandbox() as sandbox:
        yield sandbox


@pytest.fixture
def warm(tmp_path, warm_sandbox):
    """Runs commands in the folder of `shell`, at a fraction of its cost."""
    return WarmShell(tmp_path, warm_sandbox)


@pytest.fixture(scope="session")
def small_graph(tmp_path_factory):
    return write_npz(tmp_path_factory.mktemp("graphs") / "small.npz", random_graph(300))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("HALOGRAPH_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    if not folder.is_dir():
        pytest.skip("set HALOGRAPH_TEST_DATA to a folder with the real graphs")
    return folder


@pytest.fixture(scope="session")
def namespaces():
    require(Lab.can_make_namespaces(), "needs network namespaces and iproute2")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Two SSH hosts that see this machine's files."""
    with Lab(tmp_path_factory.mktemp("lab"), num_hosts=2) as lab:
        yield lab


@pytest.fixture
def lab_shell(lab, tmp_path):
    """A shell on the lab's network."""
    with lab.shell(tmp_path) as shell:
        yield shell


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from searching the imported libraries again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # Or Triton reports its frozen objects as leaked.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly fixture go to one process: a file, or all of parity/.

    Groups start first. The long tests that share nothing follow one by one, and even out the end.
    """
    for item in items:
        group = "parity" if item.path.parent.name == "parity" else item.path.stem
        if item.path.stem in ("test_on_gpus", "test_plain_models", "test_sizes"):  # With own runs.
            group = f"parity {item.path.stem}"
        if group.startswith("parity"):  # The first test of a shape waits for all of its cases.
            item.add_marker(pytest.mark.timeout(900))
        is_grouped = item.path.parent.name != "e2e" or group in _GROUPED_E2E
        if is_grouped and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(group))


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of a test's name: an archive's hold the time, and xdist needs equal names."""
    return argname if isinstance(val, bytes) else None
