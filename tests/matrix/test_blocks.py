import numpy as np
import pytest
from anndata import AnnData
from scipy import sparse

from svmatac._matrix import blocks
from svmatac._matrix.accessor import AnnDataAccessor
from svmatac._matrix.lazy_matrix import LazyBinaryMatrix


@pytest.mark.parametrize("row_indices", [None, np.array([0, 1, 2, 9, 40, 41, 69])])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.float64])
def test_dense_blocks_are_converted_to_equal_csr(monkeypatch, dtype, order, row_indices):
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 60)
    monkeypatch.setattr(blocks, "_VALUES_PER_CACHE_TILE", 40)
    dense = np.random.default_rng(0).poisson(0.2, (70, 11)).astype(dtype, order=order)

    result = sparse.vstack(list(blocks.map_blocks(lambda _, block: block, dense, "Reading", 2, row_indices)))

    expected = dense if row_indices is None else dense[row_indices]
    assert np.array_equal(result.toarray(), expected)
    assert result.nnz == np.count_nonzero(expected)


@pytest.mark.parametrize("rows", [np.array([7, 0, 399, 12]), np.arange(400)[::-1]])
def test_cached_matrix_equals_streamed_matrix(rows, monkeypatch):
    monkeypatch.setattr(blocks, "_VALUES_PER_BLOCK", 500)
    dense = np.random.default_rng(0).random((400, 50)) < 0.1
    streamed = LazyBinaryMatrix.from_source(AnnDataAccessor(AnnData(sparse.csr_matrix(dense * 1.0))), None, 2)
    cached = streamed.cache_if_small()
    assert cached.is_cached
    for matrix in (streamed, cached):
        np.testing.assert_array_equal(matrix.read().to_csr().toarray(), dense)
        np.testing.assert_array_equal(matrix.read_rows(rows).to_csr().toarray(), dense[rows])
        np.testing.assert_array_equal(matrix.select_cells(dense[:, 0]).read().to_csr().toarray(), dense[dense[:, 0]])
