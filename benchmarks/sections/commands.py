"""`sh run_ae.sh && sh parse_ae.sh` with their defaults, in a fresh folder with an empty cache."""

import json
import os
import tempfile
import time
from pathlib import Path

from benchmarks.common import ROOT, run
from benchmarks.section import Section, Tables, Trial

_TOY = ["--datasets", "synthetic-arxiv:0.005", "--n-epochs", "2", "--trials", "1"]


def measure(trial: Trial) -> Tables:
    run_ae, parse_ae = (["sh", str(ROOT / script)] for script in ("run_ae.sh", "parse_ae.sh"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config = folder / "configs.py"  # That of the checkout may name real hosts.
        config.write_text("global_configs = {'hosts': ['sandbox', 'sandbox']}")
        env = os.environ | {"HALOGRAPH_CACHE": f"{scratch}/cache", "HALOGRAPH_CONFIG": str(config)}
        for variable in ("COLUMNS", "HALOGRAPH_REPEAT_DISTURBED"):
            env.pop(variable, None)
        run([*run_ae, "--help"], folder, env)  # It installs the requirements, if need be.
        started = time.perf_counter()
        lines = run([*run_ae, *trial.size([], _TOY)], folder, env).splitlines()
        run(parse_ae, folder, env)
        seconds = time.perf_counter() - started
        run([*parse_ae, "--format", "json", "--max-plots", "0"], folder, env)
        claims = json.loads((folder / "claims.json").read_text())["claims"]
    verdicts = [claim["verdict"] for claim in claims]
    figures = {
        "Seconds": seconds,
        "Claims": len(claims),
        "With a verdict": verdicts.count("holds") + verdicts.count("does not hold"),
        "That hold": verdicts.count("holds"),
        "Lines printed": len(lines),
        "Longest line": max(map(len, lines)),
    }
    return {"commands": {"Synthetic": figures}}


SECTION = Section(measure, {"commands": "Graphs"})
