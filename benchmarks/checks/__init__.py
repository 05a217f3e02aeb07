"""Checks of limits that are too large for a test: `python -m benchmarks.checks.NAME`."""
