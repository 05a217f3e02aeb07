"""Aggregation, dense products and activations: compiled for CPUs, and from torch elsewhere."""
