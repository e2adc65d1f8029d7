"""Accessibility of features, summed by group of query cells."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._base.binary_csr import BinaryCsr, build_column_selection
from .._features.concatenation import detect_concatenated_samples
from .._matrix.lazy_matrix import LazyBinaryMatrix

# Added to the numerator and the denominator, so that low counts do not appear enriched.
_PSEUDOCOUNT = 5


class GroupSignal(NamedTuple):
    """Per-group totals over the cells that measured each feature. All fields are groups x features."""

    sums: pd.DataFrame
    """Weighted reads in the feature."""
    reads: np.ndarray
    """Genome-wide reads."""
    n_cells: np.ndarray

    @classmethod
    def concatenate_features(cls, signals: Sequence[GroupSignal]) -> GroupSignal:
        """Concatenate ``signals`` of the same groups along the feature axis."""
        sums, reads, n_cells = zip(*signals, strict=True)
        return cls(pd.concat(sums, axis=1, ignore_index=True), np.hstack(reads), np.hstack(n_cells))

    def select_features(self, mask: np.ndarray) -> GroupSignal:
        """Return the signal of the features in ``mask``."""
        return GroupSignal(self.sums.loc[:, mask], self.reads[:, mask], self.n_cells[:, mask])

    def compute_expected_sums(self) -> np.ndarray:
        """Return the sums (groups x features) expected at the other groups' rate; NaN where those have no reads."""
        other_reads = self.reads.sum(axis=0) - self.reads
        read_ratio = self.reads / np.where(other_reads > 0, other_reads, np.nan)
        return (self.sums.to_numpy().sum(axis=0) - self.sums.to_numpy()) * read_ratio

    def compute_read_fractions(self) -> np.ndarray:
        """Return each group's fraction of all reads (groups x features)."""
        return self.reads / np.maximum(self.reads.sum(axis=0), 1)


def compute_enrichment(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return ``observed / expected``, shrunk toward 1 by a pseudocount."""
    return (observed + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT)


def build_selection_matrix(columns: np.ndarray, n_columns: int) -> sparse.csr_matrix:
    """Return a one-hot matrix (``len(columns)`` x ``n_columns``). An index of -1 gives an empty row."""
    rows = np.flatnonzero(columns >= 0)
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns[rows])), (len(columns), n_columns))


def compute_group_signal(
    cells: LazyBinaryMatrix, weights: sparse.csr_matrix, groups: pd.Categorical, batches: np.ndarray
) -> GroupSignal:
    """Sum features by group, skipping ungrouped cells. ``weights`` is features x the columns of ``cells``."""
    groups = groups.remove_unused_categories()
    is_grouped = groups.codes >= 0
    codes, n_groups = groups.codes[is_grouped], len(groups.categories)
    is_used = weights.getnnz(axis=0) > 0
    counts, depths = np.zeros((n_groups, is_used.sum()), np.int32), np.zeros(len(codes))
    select_columns = partial(_select_columns, build_column_selection(is_used))
    for rows, block, block_depths in cells.select_cells(is_grouped).map(select_columns, "Summing"):
        block.add_counts(counts, codes[rows], 1)
        depths[rows] = block_depths
    used_weights, sums = weights[:, is_used].astype(np.float64), np.zeros((n_groups, weights.shape[0]))
    for group_sums, group_counts in zip(sums, counts, strict=True):
        group_sums[:] = used_weights @ group_counts
    reads, n_cells = np.zeros((2, *sums.shape))
    samples = detect_concatenated_samples(cells, batches) or [(is_grouped, np.ones(weights.shape[1], dtype=bool))]
    for cell_mask, column_mask in samples:
        in_sample, is_measured = cell_mask[is_grouped], weights @ column_mask > 0
        reads += np.outer(np.bincount(codes[in_sample], depths[in_sample], n_groups), is_measured)
        n_cells += np.outer(np.bincount(codes[in_sample], minlength=n_groups), is_measured)
    return GroupSignal(pd.DataFrame(sums, groups.categories), reads, n_cells)


def _select_columns(selection: BinaryCsr, rows: slice, cells: BinaryCsr) -> tuple[slice, BinaryCsr, np.ndarray]:
    return rows, cells.project(selection), cells.depths
