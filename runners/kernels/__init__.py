"""Aggregation and dropout, for CPU and CUDA tensors."""
