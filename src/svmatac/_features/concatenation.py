"""Detection of structural zeros, which an outer join of samples with different peak sets introduces."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from .._base.binary_csr import BinaryCsr, build_column_selection, compute_offsets
from .._base.intrinsics import jit_without_refcount
from .._base.products import multiply_dense
from .._base.unique_cells import hash_rows
from .._matrix.lazy_matrix import LazyBinaryMatrix

_MAX_SCREENING_CELLS, _MAX_SCREENING_NNZ = 4000, 2_000_000
_MAX_SEGMENTATION_CELLS, _MAX_SEGMENTATION_NNZ = 20_000, 10_000_000
# At this expected count, a zero is unlikely to result from sampling.
_MIN_EXPECTED_READS = 5
_MIN_SEGMENT_ROWS = 8
# Low thresholds suit small samples. High thresholds exclude the bins that are closed in a sample of one cell type.
_EXPECTED_READ_THRESHOLDS = (3.5, 5, 7, 10, 14, 20, 28, 40, 56, 80)
# Cell type differences give about as many counts of 1 as of 0. An outer join gives only exact zeros.
_MIN_ZEROS_PER_SINGLETON, _MIN_ZERO_BINS = 6, 10
# A sample that lacks a smaller fraction of its expected reads is not separated.
_MIN_MISSING_FRACTION = 0.025
_MIN_ZERO_EXCESS_RATIO, _MAX_UNSEEN_FRACTION = 4, 0.02


def detect_concatenated_samples(cells: LazyBinaryMatrix, batches: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each sample's cell mask (n_cells,) and measured-bin mask (n_bins,), or [] if there is one peak set.

    A sample's cells must be contiguous, as after ``anndata.concat``, or have the same code in ``batches``.
    """
    order, mean_depth = np.argsort(batches, kind="stable"), cells.estimate_mean_depth()
    # The rows at both ends cover the first and last sample, which evenly spaced rows do not if there are many samples.
    row_count = min(cells.n_cells, _MAX_SCREENING_CELLS // 3, int(_MAX_SCREENING_NNZ / mean_depth) // 3 + 1)
    indices = np.r_[:row_count, _space_evenly(cells.n_cells, row_count), cells.n_cells - row_count : cells.n_cells]
    if not _find_sample_ranges(cells, batches, order, np.unique(indices)):
        return []
    # Small samples need all their cells, so the bins are subsampled instead.
    indices = _space_evenly(cells.n_cells, _MAX_SEGMENTATION_CELLS)
    bin_stride = int(len(indices) * mean_depth / _MAX_SEGMENTATION_NNZ) + 1
    bin_selection = build_column_selection(np.arange(cells.targets.n_columns) % bin_stride == 0)
    subsample = replace(cells, targets=cells.targets.project(bin_selection))
    if not (ranges := _find_sample_ranges(subsample, batches, order, indices)):
        return []
    sample_codes = np.full(cells.n_cells, -1)
    for code, sample_range in enumerate(ranges):
        sample_codes[order[sample_range]] = code
    measured_masks = cells.count_by_group(sample_codes, len(ranges))[0] > 0
    if (is_unassigned := sample_codes < 0).any():
        sample_codes[is_unassigned] = multiply_dense(
            cells.select_cells(is_unassigned).read(), measured_masks.T, cells.n_jobs
        ).argmax(axis=1)
    return [(sample_codes == code, bin_mask) for code, bin_mask in enumerate(measured_masks)]


def infer_measured_bins(bin_counts: np.ndarray) -> np.ndarray:
    """Return a mask (n_bins,) of the nonzero bins if zeros far exceed their expected number, otherwise all true."""
    zero_count, singleton_count, doubleton_count = np.bincount(np.minimum(bin_counts, 3), minlength=3)[:3]
    # Chao1 estimate of the number of measured bins with no reads, and Good-Turing estimate of their read fraction.
    expected_zero_count, unseen_fraction = (
        singleton_count**2 / (2 * doubleton_count + 1),
        singleton_count / max(bin_counts.sum(), 1),
    )
    is_concatenated = (
        zero_count > _MIN_ZERO_EXCESS_RATIO * expected_zero_count + _MIN_ZERO_BINS
        and unseen_fraction < _MAX_UNSEEN_FRACTION
    )
    return (bin_counts > 0) | (not is_concatenated)


def _space_evenly(n_cells: int, max_count: int) -> np.ndarray:
    return np.linspace(0, n_cells - 1, min(n_cells, max_count)).astype(np.int64)


def _find_sample_ranges(
    cells: LazyBinaryMatrix, batches: np.ndarray, order: np.ndarray, indices: np.ndarray
) -> list[slice]:
    """Return each sample's slice of ``order``, or [] if there is one sample. Reads only the rows ``order[indices]``."""
    subsample = cells.read_rows(order[indices])
    # Duplicated cells would turn low counts into high counts and leave the zeros, as a join does.
    row_hashes = hash_rows(subsample.indptr, subsample.indices)
    is_kept = ~pd.Index(row_hashes).duplicated() & (subsample.depths > 0)
    indices, subsample = indices[is_kept], subsample.take(np.flatnonzero(is_kept))
    batch_starts = np.flatnonzero(np.diff(batches[order[indices]], prepend=-1))
    # Consecutive batches that are too small to test are segmented together.
    is_testable = np.diff(batch_starts, append=len(indices)) >= _MIN_SEGMENT_ROWS
    boundaries = [0]
    for start, stop in pairwise([0, *batch_starts[1:][is_testable[1:] | is_testable[:-1]].tolist(), len(indices)]):
        boundaries += [*_find_change_points(subsample, start, stop), stop]
    if len(boundaries) <= 2 or len(boundaries := _merge_segments(subsample, boundaries)) <= 2:
        return []
    return [slice(indices[start], indices[stop - 1] + 1) for start, stop in pairwise(boundaries)]


def _find_change_points(cells: BinaryCsr, start: int, stop: int) -> list[int]:
    """Return the sorted row indices between ``start`` and ``stop`` at which the set of nonzero bins changes.

    Binary segmentation does not test for a join, because a side that contains several samples has few structural zeros.
    """
    change_points, pending = [], [(start, stop)]
    while pending:
        start, stop = pending.pop()
        if stop - start >= _MIN_SEGMENT_ROWS and (offset := _find_best_split(cells.slice_rows(slice(start, stop)))):
            change_points.append(start + offset)
            pending += pairwise([start, start + offset, stop])
    return sorted(change_points)


def _find_best_split(cells: BinaryCsr) -> int:
    """Return the row index with the highest split score, or 0 if that score is not significant."""
    counts, last_rows = cells.count_columns(), np.zeros(cells.n_columns, np.int32)
    first_rows = np.full_like(last_rows, cells.n_rows - 1)
    _find_first_and_last_rows(cells.indptr, cells.indices, first_rows, last_rows)
    bin_indices = np.flatnonzero(counts >= _MIN_EXPECTED_READS)
    counts, first_rows, last_rows = counts[bin_indices], first_rows[bin_indices], last_rows[bin_indices]
    cumulative_fraction = compute_offsets(cells.depths) / len(cells.indices)
    scores = (
        _score_splits(counts, last_rows, cumulative_fraction)
        + _score_splits(counts, cells.n_rows - 1 - first_rows, 1 - cumulative_fraction[::-1])[::-1]
    )[:-1]
    return int(scores.argmax()) if scores.max() >= _MIN_ZERO_BINS * _MIN_EXPECTED_READS else 0


def _score_splits(counts: np.ndarray, last_rows: np.ndarray, cumulative_fraction: np.ndarray) -> np.ndarray:
    """Return the log-likelihood gain (n_rows + 1,) of each split from bins with structural zeros after it."""
    stop = np.searchsorted(cumulative_fraction, np.exp(-_MIN_EXPECTED_READS / np.maximum(counts, 1)))
    is_informative = stop > last_rows + 1
    length = len(cumulative_fraction) + 1
    zero_counts = counts[is_informative]
    changes = np.bincount(last_rows[is_informative] + 1, zero_counts, length) - np.bincount(
        stop[is_informative], zero_counts, length
    )
    missing_counts = np.cumsum(changes)[:-1]
    informative_counts = counts.sum() - np.cumsum(np.bincount(stop, counts, length))[:-1]
    # Sampling alone leaves at most the fraction exp(-_MIN_EXPECTED_READS) of the informative bins empty.
    chance_counts = 2 * np.exp(-_MIN_EXPECTED_READS) * informative_counts
    return np.maximum(missing_counts - chance_counts, 0) * -np.log(np.maximum(cumulative_fraction, 1e-9))


def _merge_segments(cells: BinaryCsr, boundaries: list[int]) -> list[int]:
    """Return the ``boundaries`` (row indices, including 0 and n_rows) that separate different peak sets."""
    total_counts = cells.count_columns()
    bin_indices = np.flatnonzero(total_counts >= min(_EXPECTED_READ_THRESHOLDS))
    total_counts = total_counts[bin_indices]
    counts = [cells.slice_rows(slice(*segment)).count_columns()[bin_indices] for segment in pairwise(boundaries)]

    def score_boundary(index: int) -> float:
        left, right = counts[index : index + 2]
        return max(_score_missing_bins(left, right, total_counts), _score_missing_bins(right, left, total_counts))

    boundaries, scores = boundaries.copy(), list(map(score_boundary, range(len(counts) - 1)))
    while scores and min(scores) < 1:
        index = int(np.argmin(scores))
        counts[index] += counts.pop(index + 1)
        del boundaries[index + 1], scores[index]
        for adjacent_index in range(max(index - 1, 0), min(index + 1, len(scores))):
            scores[adjacent_index] = score_boundary(adjacent_index)
    return boundaries


def _score_missing_bins(counts: np.ndarray, neighbour_counts: np.ndarray, total_counts: np.ndarray) -> float:
    """Return the ratio of a segment's zeros to the number that indicates a join, in bins that its neighbour measured.

    All arrays have shape (n_bins,). Expected counts come from all other rows, since the neighbour may be small.
    """
    read_count = int(counts.sum())
    read_ratio = max(read_count, 1) / max(int(total_counts.sum()) - read_count, 1)
    min_total_count = int(min(_EXPECTED_READ_THRESHOLDS) / read_ratio)
    bin_indices = np.flatnonzero((neighbour_counts > 0) & (total_counts >= min_total_count))
    counts = counts[bin_indices]
    score, expected = 0.0, (total_counts[bin_indices] - counts) * read_ratio
    for threshold in _EXPECTED_READ_THRESHOLDS:
        bin_indices = np.flatnonzero(expected >= threshold)
        if len(bin_indices) < _MIN_ZERO_BINS:
            break
        counts, expected = counts[bin_indices], expected[bin_indices]
        if expected[counts == 0].sum() >= _MIN_MISSING_FRACTION * expected.sum():
            zero_count, singleton_count, doubleton_count = np.bincount(counts, minlength=3)[:3]
            # Correlated cells turn counts of 1 into counts of 2.
            near_zero_count = max(singleton_count, doubleton_count / 2)
            score = max(score, zero_count / (_MIN_ZERO_BINS + _MIN_ZEROS_PER_SINGLETON * near_zero_count))
    return score


@jit_without_refcount
def _find_first_and_last_rows(
    indptr: np.ndarray, indices: np.ndarray, first_rows: np.ndarray, last_rows: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        for column in indices[indptr[row] : indptr[row + 1]]:
            first_rows[column], last_rows[column] = np.minimum(first_rows[column], row), row
