import hashlib
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.shell import ROOT, require

from runners.compiling.jit import INT, compiled
from runners.compiling.kernel_cache import KernelCache

SOURCE = """
STEP = {step}

@numba.njit
def inner(x):
    return x {operator} STEP

def outer(x):
    return inner(x)
"""


def define(path="a.py", step=1, operator="+", blank_lines=0):
    scope = {"__name__": "runners.compiling.jit", "numba": sys.modules["numba"]}
    text = "\n" * blank_lines + SOURCE.format(step=step, operator=operator)
    exec(compile(text, path, "exec"), scope)
    return scope["outer"]


def run(**variant):
    """Return the kernel's value at 10, and whether it came from the cache."""
    kernel = compiled((INT,))(define(**variant))
    return kernel(10), bool(kernel.stats.cache_hits)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("HALOGRAPH_CACHE", str(tmp_path / "data"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "kernels"


def test_the_key_is_the_content_and_not_the_path(folder):
    assert run() == (11, False)
    assert run(path="/elsewhere/b.py", blank_lines=3) == (11, True)
    assert run(step=2) == (12, False)
    assert run(operator="-") == (9, False)


def test_processors_do_not_share_code():
    class Processor(str):
        def magic_tuple(self):
            return ("x86_64", self, "")

    cache = KernelCache(define(), {})
    assert len({cache._file_name((INT,), Processor(name)) for name in ("znver2", "skylake")}) == 2


def test_a_damaged_file_is_replaced(folder):
    run()
    (file,) = folder.iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    assert [run(), run()] == [(11, False), (11, True)]


def test_folders_that_cannot_be_written_are_passed_over(folder, monkeypatch, capsys):
    folder.touch()
    assert [run(), run()] == [(11, False), (11, True)]
    monkeypatch.delenv("HALOGRAPH_CACHE")
    assert [run(), run()] == [(11, False), (11, True)]
    monkeypatch.setenv("HOME", str(folder))
    assert run() == (11, False)
    assert "Set NUMBA_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.parametrize("part", ["folder", "file"])
@pytest.mark.parametrize("opening", ["group", "everyone", "owner"])
def test_what_another_user_can_write_is_not_unpickled(folder, part, opening):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(folder.parent / "ran"),)

    run()
    (file,), payload = folder.iterdir(), pickle.dumps(Planted())
    file.write_bytes(hashlib.sha256(payload).digest() + payload)
    path = folder if part == "folder" else file
    if opening == "owner":
        require(os.geteuid() == 0, "needs root")
        os.chown(path, 4242, -1)
    else:
        path.chmod(0o775 if opening == "group" else 0o757)
    assert [run(), run()] == [(11, False), (11, True)]
    assert not (folder.parent / "ran").exists()


def test_kernels_are_kept_whatever_the_umask(folder, request):
    before = os.umask(0)
    request.addfinalizer(lambda: os.umask(before))
    assert [run(), run()] == [(11, False), (11, True)]
    assert list(folder.iterdir())


def test_a_reader_never_sees_part_of_what_concurrent_writers_write(folder):
    kernel = compiled((INT,))(define())
    (file,), cache = folder.iterdir(), kernel._cache
    whole = len(file.read_bytes())

    def write_and_read(_):
        cache.save_overload((INT,), kernel.overloads[(INT,)])
        return len(file.read_bytes())

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(20))) == {whole}
    assert list(folder.iterdir()) == [file]


def test_another_copy_of_the_code_compiles_nothing_and_stays_untouched(tmp_path):
    import runners.graph.csr  # noqa: F401

    subprocess.run(["cp", "-r", ROOT / "runners", tmp_path], check=True)
    before = set(tmp_path.rglob("*"))
    script = (
        "from runners.graph import csr; import numpy as np\n"
        "assert csr.CsrGraph.from_edges(np.array([0]), np.array([1]), 2).num_edges == 2\n"
        "print(csr.__file__, len(csr._copy_rows.stats.cache_misses))"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONHASHSEED": "random"}
    output = subprocess.check_output([sys.executable, "-BPc", script], env=env, timeout=100)
    assert output.decode().split() == [str(tmp_path / "runners/graph/csr.py"), "0"]
    assert set(tmp_path.rglob("*")) == before
