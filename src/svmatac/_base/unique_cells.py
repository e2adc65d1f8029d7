"""An index of the unique cells in the reference sample and the query sample."""

import numpy as np

from .binary_csr import BinaryCsr, take_rows
from .intrinsics import jit_inline, jit_without_refcount


class UniqueCellIndex:
    """An index of the unique cells that a method is fitted on, in order of first occurrence.

    A cell is identified by a hash of its non-zero bins, so that it can be excluded from its own scores wherever it
    occurs: in the query sample, twice in the query, or in both the reference and the query.
    """

    def __init__(self, reference: BinaryCsr, query: BinaryCsr) -> None:
        row_hashes = np.concatenate([hash_rows(cells.indptr, cells.indices) for cells in (reference, query)])
        self._sorted_hashes, first_occurrences, inverse = np.unique(row_hashes, return_index=True, return_inverse=True)
        self._rows_by_hash = first_occurrences.argsort().argsort()
        self.reference_rows, self.query_rows = np.split(self._rows_by_hash[inverse], [reference.n_rows])
        self._first_occurrences = np.sort(first_occurrences)
        self.depths = np.concatenate([reference.depths, query.depths])[self._first_occurrences]

    @classmethod
    def from_cells(cls, cells: BinaryCsr) -> tuple[UniqueCellIndex, BinaryCsr]:
        """Return the index of a single matrix, and the matrix of its unique cells."""
        index = cls(cells, cells.take(np.arange(0)))
        return index, cells if len(index.depths) == cells.n_rows else cells.take(index._first_occurrences)

    def take(self, reference: BinaryCsr, query: BinaryCsr, rows: np.ndarray, n_jobs: int | None) -> BinaryCsr:
        """Return the unique cells at the indices ``rows``, from the matrices that were indexed."""
        return take_rows([reference, query], self._first_occurrences[rows], n_jobs)

    def find(self, cells: BinaryCsr) -> np.ndarray:
        """Return the index of each row of ``cells`` among the unique cells, or -1 if it is absent."""
        row_hashes = hash_rows(cells.indptr, cells.indices)
        indices = np.searchsorted(self._sorted_hashes, row_hashes).clip(max=len(self._sorted_hashes) - 1)
        return np.where(self._sorted_hashes[indices] == row_hashes, self._rows_by_hash[indices], -1)


@jit_inline
def splitmix64(value: np.uint64) -> np.uint64:
    """Hash a 64-bit counter with SplitMix64."""
    value = (value + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


def hash_rows(indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each row's column indices, shape (n_rows,). An empty row hashes to 0."""
    row_hashes = np.zeros(len(indptr) - 1, np.uint64)
    _compute_row_hashes(indptr, indices, row_hashes)
    return row_hashes


@jit_without_refcount
def _compute_row_hashes(indptr: np.ndarray, indices: np.ndarray, row_hashes: np.ndarray) -> None:
    for row in range(len(row_hashes)):
        columns, row_hash = indices[indptr[row] : indptr[row + 1]], np.uint64(0)
        for index in range(len(columns)):
            row_hash += splitmix64(np.uint64(columns[index]))
        row_hashes[row] = row_hash
