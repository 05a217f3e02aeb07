"""Triton kernels, and the trial that decides between each of them and its torch version.

Only `trial` imports the kernels, and only on a GPU, since torch's CPU builds come without Triton.
A step's launches are kept few by fusing, not by CUDA graphs; tests/gpu/test_steps.py counts them.
"""
