"""Turns what a Python program holds into arrays, without importing torch."""

from typing import Any

import numpy as np
from scipy import sparse


def as_array(value: Any) -> Any:
    if value is None or sparse.issparse(value):
        return value
    if not hasattr(value, "detach"):
        return np.asarray(value)
    tensor = value.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # numpy lacks bfloat16.
        tensor = tensor.float()
    if "sparse" not in str(tensor.layout):
        return tensor.numpy()
    entries = tensor.to_sparse_coo().coalesce()
    return sparse.csr_array((entries.values().numpy(), entries.indices().numpy()), tensor.shape)
