"""`python -m benchmarks.gpu`: as much as a few minutes of one card can tell."""
