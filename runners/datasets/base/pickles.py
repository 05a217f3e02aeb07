"""Reads the pickles that published datasets come in, without running code from them."""

import codecs
import collections
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from runners.datasets.base.raw import reading

_PICKLES_BEFORE_CONTENT = 3  # torch's format before 1.6: a magic number, a version, and sizes.


class _CsrState:
    """Receives a pickled matrix's attributes, so that no unchecked array reaches scipy's C code."""

    def matrix(self) -> sparse.csr_array:
        state = vars(self)
        arrays = (state["data"], state["indices"], state["indptr"])
        matrix = sparse.csr_array(arrays, shape=state["_shape"])
        matrix.check_format(full_check=True)
        return matrix


_RECONSTRUCT = np.empty(0).__reduce__()[0]
_ALLOWED: dict[tuple[str, str], Any] = {
    ("scipy.sparse.csr", "csr_matrix"): _CsrState,
    ("scipy.sparse._csr", "csr_matrix"): _CsrState,
    ("numpy.core.multiarray", "_reconstruct"): _RECONSTRUCT,
    ("numpy._core.multiarray", "_reconstruct"): _RECONSTRUCT,
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("collections", "defaultdict"): collections.defaultdict,
    ("__builtin__", "list"): list,
    ("builtins", "list"): list,
    ("_codecs", "encode"): lambda text, _: codecs.latin_1_encode(text)[0],  # Bytes, in protocol 2.
}


class _DataOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, which no graph needs")
        return _ALLOWED[module, name]


def unpickle(path: Path) -> Any:
    with reading(path), path.open("rb") as file:
        value = _DataOnlyUnpickler(file, encoding="latin1").load()
        return value.matrix() if isinstance(value, _CsrState) else value


def read_torch_file(path: Path) -> Any:
    """Return what `torch.save` wrote, which may hold numpy's arrays but no tensors."""
    with reading(path), path.open("rb") as file:
        if file.peek().startswith(b"PK"):
            with zipfile.ZipFile(file) as archive:
                name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
                return _DataOnlyUnpickler(io.BytesIO(archive.read(name))).load()
        for _ in range(_PICKLES_BEFORE_CONTENT):
            _DataOnlyUnpickler(file).load()
        return _DataOnlyUnpickler(file).load()
