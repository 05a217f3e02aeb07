"""In an agent that was forked with the workers' imports, makes each spawner a fork of the agent.

The spawner is the agent's child as ever, and runs the product's code. Only its imports are done.
"""

import gc
import importlib.util
import os
import signal
import subprocess
import sys
import traceback
from pathlib import Path

_TESTS = Path(__file__).resolve().parents[2]
_ROOT = str(_TESTS.parent)
_SIMULATED_GPU = str(_TESTS / "support/simulated_gpu/site")
_KNOWN_FOLDERS = {_ROOT, str(_TESTS), str(_TESTS / "support/forks"), _SIMULATED_GPU}
_READ_AT_START = ("PYTHON", "LC_ALL", "LD_", "OMP_", "OPENBLAS_", "NUMBA_", "CUDA_VISIBLE")


def _read_at_start(env):
    names = env.keys() - {"PYTHONPATH", "PYTHONUNBUFFERED"}
    return {name: env[name] for name in names if name.startswith(_READ_AT_START)}


def _python_path(env):
    return [os.path.normpath(path) for path in env.get("PYTHONPATH", "").split(":") if path]


_IMPORTED_UNDER = _read_at_start(os.environ)
_LIBRARIES = sys.path[len(_python_path(os.environ)) :]


class _Popen(subprocess.Popen):
    def _execute_child(self, argv, *options):
        kept, folder, env, *_ = options[3:]
        pipes = options[9:15]
        is_spawner = argv[:2] == [sys.executable, "-c"] and argv[-1] == "halograph-job"
        if not (is_spawner and _can_be_imitated(env)):
            return super()._execute_child(argv, *options)
        self.pid = os.fork()
        if self.pid == 0:
            _leave_the_agent(pipes[0], pipes[3], kept)
            _start_as_python(folder, env)
            os._exit(_run(argv[2]))
        self._child_created = True
        return self._close_pipe_fds(*pipes)


def _can_be_imitated(env):
    return _read_at_start(env) == _IMPORTED_UNDER and _KNOWN_FOLDERS.issuperset(_python_path(env))


def _leave_the_agent(stdin, output, kept):
    gc.freeze()  # Or the agent's files would later close descriptors that are in use again.
    os.setsid()
    for stream, source in enumerate((stdin, output, output)):
        os.dup2(source, stream)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept}:
        os.closerange(descriptor, descriptor + 1)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_DFL)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout.reconfigure(line_buffering=True)


def _start_as_python(folder, env):
    """Other code than this checkout's, or a simulated GPU, keeps only the libraries' imports."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:] = ["", *_python_path(env), *_LIBRARIES]
    sys.path_importer_cache.clear()
    if os.getcwd() != _ROOT or _SIMULATED_GPU in sys.path:
        for name in list(sys.modules):
            if name.partition(".")[0] in ("runners", "sitecustomize"):
                del sys.modules[name]
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")


def _run(program):
    """Return the exit code that Python would give."""
    try:
        exec(program, {"__name__": "__main__"})
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            return ending.code or 0
        print(ending.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def install():
    subprocess.Popen = _Popen
