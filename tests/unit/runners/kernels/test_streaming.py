import numpy as np
import pytest
from scipy import sparse

from runners.kernels.streaming import BYTES_PER_EDGE, Slicer


@pytest.mark.parametrize("seed", range(20))
def test_slices_cover_the_matrix_within_the_limit_and_none_could_be_longer(seed):
    random = np.random.default_rng(seed)
    num_rows, limit = random.integers(30), random.integers(4000)
    dense = random.random((num_rows, 40)) * (random.random((num_rows, 40)) < random.random() / 2)
    matrix = sparse.csr_array(dense)
    slicer = Slicer(matrix.indptr.astype(np.int64), matrix.indices, matrix.data, 40)

    def size(start, stop):
        entries = dense[start:stop] != 0
        return 100 * (stop - start + entries.any(0).sum()) + BYTES_PER_EDGE * entries.sum()

    ranges, places = slicer.ranges(100, int(limit)), slicer.new_places()
    assert [row for rows in ranges for row in rows] == list(range(num_rows))
    for rows in ranges:
        assert len(rows) == 1 or size(rows.start, rows.stop) <= limit
        assert rows.stop == num_rows or size(rows.start, rows.stop + 1) > limit
        part = slicer.slice(rows, places, rows_first=True)
        assert part.columns[: len(rows)].tolist() == list(rows)
        assert len(set(part.columns)) == len(part.columns)
        arrays = part.values, part.columns[part.indices], part.indptr
        assert (sparse.csr_array(arrays, (len(rows), 40)).toarray() == dense[rows]).all()
