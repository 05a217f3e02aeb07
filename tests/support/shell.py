"""Running the product as a user does, and finding what it leaves behind."""

import atexit
import functools
import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from support import forking
from support.forking import ROOT, TAG

HALOGRAPH = (sys.executable, "-P", "-m", "halograph")


def require(condition, reason):
    if not condition:
        (pytest.fail if os.environ.get("HALOGRAPH_TEST_STRICT") else pytest.skip)(reason)


def wait_until(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def new_tag():
    return secrets.token_hex(forking.TAG_LENGTH // 2)


def tagged_processes(tag):
    """Live processes that descend from one that we gave `tag`."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(TAG) == tag and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def record(folder):
    return json.loads((Path(folder) / "result.json").read_text())


def rank_pid(logs, rank):
    """Waits for the rank to start."""
    log = Path(logs) / f"rank-{rank}.log"
    return int(wait_until(lambda: log.exists() and re.search(r"pid (\d+)", log.read_text()))[1])


class Running:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def run_id(self):
        return self.wait_for(r"Run (\d{8}-\d{6}-\w{4})")[1]

    def wait_for(self, pattern):
        def found():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not has_ended, self.output
            return match

        return wait_until(found, 120, pattern)

    def finish(self, seconds=200):
        try:
            self.code = self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            pytest.fail(f"still running after {seconds} s:\n{self.output}")
        return self

    def succeeds(self):
        assert self.finish().code == 0, self.output
        return self

    def fails(self, *words, seconds=200):
        """A clear error: a non-zero exit, all of `words`, and no traceback."""
        assert self.finish(seconds).code != 0, self.output
        for word in words:
            assert word in self.output, self.output
        assert "Traceback" not in self.output, self.output
        return self


@functools.cache
def _finished_venv():
    """Return a folder that the shell scripts take for an up-to-date .venv, and leave alone."""
    venv = tempfile.TemporaryDirectory()
    atexit.register(venv.cleanup)
    python = Path(venv.name, "bin/python")
    python.parent.mkdir()
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    stamp = f'cat setup.cfg constraints.txt | cksum > "{venv.name}/.installed"'
    subprocess.run(stamp, shell=True, cwd=ROOT, check=True)
    return venv


class Shell:
    def __init__(self, folder, prefix=(), tag=None, env=None):
        self.folder, self.prefix, self.tag = folder, list(prefix), tag or new_tag()
        self.env = {
            "PYTHONPATH": forking.PYTHON_PATH,
            "HALOGRAPH_VENV": _finished_venv().name,
            TAG: self.tag,
            forking.SERVER_VARIABLE: forking.server_of("runners"),
            **(env or {}),
        }
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in tagged_processes(self.tag):
            with suppress(psutil.Error):
                process.send_signal(signal.SIGKILL)
        for process in self._started:
            process.wait()

    def start(self, *argv, env=None, stdin=None):
        log = self.folder / f".output-{len(self._started)}"
        argv, env = [*self.prefix, *map(str, argv)], os.environ | self.env | (env or {})
        with log.open("wb") as file, open(os.devnull, "rb") as nothing:
            stdin = nothing.fileno() if stdin is None else stdin
            process = forking.start(argv, stdin, file.fileno(), self.folder, env)
        self._started.append(process)
        return Running(process, log)

    def halograph(self, words, *more, **options):
        """`words` is split at spaces; `more` is passed as it is."""
        return self.start(*HALOGRAPH, *words.split(), *more, **options)

    def start_cold(self):
        """From now on, agents and spawners are new Pythons that import all they need."""
        self.env[forking.SERVER_VARIABLE] = ""

    def config(self, name="configs.py", **keys):
        (self.folder / name).write_text(f"global_configs = {keys!r}\n", encoding="utf-8")
        return name

    def assert_nothing_left(self, seconds=10):
        deadline = time.monotonic() + seconds
        while left := tagged_processes(self.tag):
            while is_alive(left[0]):  # Far cheaper than to search all processes again.
                assert time.monotonic() < deadline, [p.cmdline() for p in left if is_alive(p)]
                time.sleep(0.05)
