import atexit
import gc
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings
from support.graphs import random_graph, write_npz
from support.lab import Lab
from support.shell import Shell, require
from support.warm import WarmSandboxes, WarmShell

from runners.compiling.kernel_cache import kernel_folders

# Every copy of the code and every test host shares the compiled kernels, whatever its HOME.
os.environ.setdefault("NUMBA_CACHE_DIR", str(kernel_folders()[0].parent))

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The tests of a group go to one process. These groups are long, so they start first, in this order.
# The fault tests share nothing, but they mostly wait, so they are best run beside all the others.
_LONG_GROUPS = (
    "parity",
    "parity 3x2",
    "test_faults",
    "test_plain_models",
    "test_separate_hosts",
    "test_on_gpus",
    "test_sizes",
    "test_other_launchers",
    "warm",
    "test_artifact",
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


@pytest.fixture(autouse=True, scope="session")
def _never_waiting_for_the_disk():
    """No test cuts the power."""
    with mock.patch.object(os, "fsync", lambda _: None):
        yield


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture(scope="session")
def warm_sandboxes():
    with WarmSandboxes() as sandboxes:
        yield sandboxes


@pytest.fixture
def warm(tmp_path, warm_sandboxes):
    """Runs commands in the folder of `shell`, at a fraction of its cost."""
    return WarmShell(tmp_path, warm_sandboxes)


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


def _group_of(item):
    """Return the name that tests with a costly fixture in common share, or None."""
    folder, file = item.path.parent.name, item.path.stem
    if folder == "parity":
        given = item.callspec.params if hasattr(item, "callspec") else {}
        is_on_six = "3x2" in (given.get("run"), given.get("shape"))
        if file in _LONG_GROUPS:
            return file
        return "parity 3x2" if is_on_six else "parity"
    if folder == "e2e" and file in _LONG_GROUPS and file != "test_plain_models":
        return file
    if "warm_sandboxes" in item.fixturenames:
        return "warm"
    return None if folder == "e2e" or file == "test_emulated" else str(item.path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Long groups go first, and then the long tests that share nothing. The unit tests, a file at
    a time, even out the end."""
    places = {}
    for item in items:
        group = _group_of(item)
        if item.path.parent.name == "parity":  # The first test of a run waits for all its cases.
            item.add_marker(pytest.mark.timeout(900))
        if group:
            item.add_marker(pytest.mark.xdist_group(group))
        if group in _LONG_GROUPS:
            places[item] = _LONG_GROUPS.index(group)
        else:
            places[item] = len(_LONG_GROUPS) + (group is not None)
    items.sort(key=places.get)


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of a test's name: an archive's hold the time, and xdist needs equal names."""
    return argname if isinstance(val, bytes) else None
