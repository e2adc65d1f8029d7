"""A lazy binary view of an AnnData's matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy import sparse

from .._base.binary_csr import BinaryCsr, build_column_selection, project_indices, take_rows
from .._base.threads import map_in_threads
from .accessor import AnnDataAccessor
from .values import map_values

_DEPTH_SAMPLE_SIZE = 128
MAX_COUNTS = 500_000_000
_MIN_COLUMNS_FOR_DENSITY_CHECK = 100
_MAX_CACHED_NNZ = 2**26


@dataclass(frozen=True)
class LazyBinaryMatrix:
    """A binary matrix (cells x target columns), computed from the source matrix block by block."""

    source: AnnDataAccessor
    layer: str | None
    targets: BinaryCsr
    """The mapping of source columns to target columns (source columns x target columns)."""
    n_jobs: int | None
    row_indices: np.ndarray | None = field(default=None, kw_only=True)
    """Sorted indices of the selected source rows, or None for all rows."""
    is_cached: bool = field(default=False, kw_only=True)
    """Whether the first pass keeps the matrix in memory for later passes."""

    @classmethod
    def from_source(cls, source: AnnDataAccessor, layer: str | None, n_jobs: int | None) -> LazyBinaryMatrix:
        """Return a view whose target columns are the source columns."""
        return LazyBinaryMatrix(
            source, layer, build_column_selection(np.ones(source.get_matrix(layer).shape[1], dtype=bool)), n_jobs
        )

    @property
    def n_cells(self) -> int:
        """Return the number of selected cells."""
        return self.source.adata.n_obs if self.row_indices is None else len(self.row_indices)

    def select_cells(self, cell_mask: np.ndarray) -> Self:
        """Return a view restricted to the cells where ``cell_mask`` (n_cells,) is true."""
        if cell_mask.all():
            return self
        return replace(
            self, row_indices=np.flatnonzero(cell_mask) if self.row_indices is None else self.row_indices[cell_mask]
        )

    def cache_if_small(self) -> Self:
        """Return a view for several passes, which is cached if the source is a small sparse matrix in memory."""
        matrix = self.source.get_matrix(self.layer)
        return replace(self, is_cached=sparse.issparse(matrix) and matrix.nnz <= _MAX_CACHED_NNZ)

    @cached_property
    def _cached_blocks(self) -> list[tuple[slice, BinaryCsr]]:
        return list(replace(self, is_cached=False).map(_pair_with_rows, "Reading"))

    def map[Result](self, function: Callable[[slice, BinaryCsr], Result], description: str) -> Iterator[Result]:
        """Yield ``function(rows, cells)`` for consecutive blocks of cells, in order."""
        if self.is_cached:
            return map_in_threads(lambda block: function(*block), self._cached_blocks, self.n_jobs)
        block_function = partial(_apply_to_binarized, function, self.targets)
        return map_values(block_function, self.source, self.layer, self.n_jobs, description, self.row_indices)

    def read(self) -> BinaryCsr:
        """Load the matrix (cells x target columns) into memory."""
        return BinaryCsr.stack((cells for _, cells in self.map(_pair_with_rows, "Reading")), self.n_cells)

    def read_rows(self, rows: np.ndarray) -> BinaryCsr:
        """Load the cells at the unique indices ``rows``, in that order."""
        if self.is_cached:
            return take_rows([cells for _, cells in self._cached_blocks], rows, self.n_jobs)
        return self.select_cells(np.isin(np.arange(self.n_cells), rows)).read().take(rows.argsort().argsort())

    def check_not_all_nonzero(self, depths: np.ndarray, n_columns: int) -> None:
        """Raise ValueError if all ``depths`` equal ``n_columns``, which indicates smoothed or shifted values."""
        if n_columns >= _MIN_COLUMNS_FOR_DENSITY_CHECK and len(depths) and (depths == n_columns).all():
            raise ValueError(
                "Every region is open in every cell, so the matrix was probably smoothed or shifted: any value above 0 "
                f"counts as open. {self.source.describe_layers()}"
            )

    def estimate_mean_depth(self) -> float:
        """Return the mean depth of the first ``_DEPTH_SAMPLE_SIZE`` cells, with a minimum of 1."""
        return max(float(self.select_cells(np.arange(self.n_cells) < _DEPTH_SAMPLE_SIZE).read().depths.mean()), 1)

    def compute_depths(self) -> np.ndarray:
        """Return the number of nonzero columns in each cell (n_cells,)."""
        return np.concatenate(list(self.map(_get_depths, "Counting")))

    def count_by_group(self, groups: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
        """Return open-cell counts (n_groups x columns) and depths (n_cells,). Cells of group -1 add no counts."""
        if n_groups * self.targets.n_columns > MAX_COUNTS:
            raise ValueError(
                f"{n_groups:,} groups x {self.targets.n_columns:,} regions exceed the limit of {MAX_COUNTS:,} counts. "
                "Check that the column contains cell types or clusters, not a unique value per cell."
            )
        counts, depths = np.zeros((n_groups, self.targets.n_columns), dtype=np.int32), []
        # Accumulate in one array: with many groups, per-block counts would be far larger than the block.
        for rows, cells in self.map(_pair_with_rows, "Counting"):
            cells.add_counts(counts, groups[rows], self.n_jobs)
            depths.append(cells.depths)
        return counts, np.concatenate(depths)


def _apply_to_binarized[Result](
    function: Callable[[slice, BinaryCsr], Result], targets: BinaryCsr, rows: slice, block: sparse.csr_matrix
) -> Result:
    return function(rows, project_indices(block.indptr, block.indices, targets))


def _pair_with_rows(rows: slice, cells: BinaryCsr) -> tuple[slice, BinaryCsr]:
    return rows, cells


def _get_depths(_: slice, cells: BinaryCsr) -> np.ndarray:
    return cells.depths
