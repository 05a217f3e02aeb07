"""`python -m benchmarks` itself. No code here changes what a trial measures."""
