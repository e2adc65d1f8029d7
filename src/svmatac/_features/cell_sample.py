"""Samples of cells that do not depend on the order of the rows."""

from typing import NamedTuple

import numpy as np

from .._base.binary_csr import BinaryCsr, concatenate_fields
from .._base.unique_cells import hash_rows
from .._matrix.lazy_matrix import LazyBinaryMatrix


class CellOrder(NamedTuple):
    """The cells of a matrix, sorted by a hash of their open bins."""

    rows: np.ndarray
    """The row index of each sorted cell."""
    depths: np.ndarray
    """The number of open bins of each sorted cell."""


def sort_cells(cells: LazyBinaryMatrix, groups: np.ndarray) -> CellOrder:
    """Hash every cell in one pass. ``groups`` (n_cells,) orders identical cells."""
    hashes, depths = concatenate_fields(cells.map(_hash_block, "Indexing"), cells.n_cells)
    rows = np.lexsort((groups, hashes))
    return CellOrder(rows, depths[rows])


def _hash_block(_: slice, cells: BinaryCsr) -> tuple[np.ndarray, np.ndarray]:
    return hash_rows(cells.indptr, cells.indices), cells.depths
