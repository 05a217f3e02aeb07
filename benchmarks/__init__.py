"""`python -m benchmarks` measures the figures of the docs."""
