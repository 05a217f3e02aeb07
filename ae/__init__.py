"""Experiments, sweeps and reports: where the launcher and the runners meet. Internal; no torch."""
