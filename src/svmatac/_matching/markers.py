"""COMET's ranking of the marker features of each group of cells."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._base.binary_csr import compute_offsets
from .._base.threads import jit_kernel, map_in_threads
from .xlmhg import XlmhgParameters, compute_log_factorials, compute_log_statistics

_VALUES_PER_TASK = 500_000
_TESTS_PER_TASK = 100_000
"""With at least two groups, a task's feature offsets then fit in uint16."""
_PSEUDOCOUNT = 1e-6


class MarkerStatistics(NamedTuple):
    """Test statistics and means, each groups x features."""

    log_stat: np.ndarray
    """Logarithm of the XL-mHG statistic; 0 where no cutoff is admissible."""
    mean: np.ndarray
    mean_outside: np.ndarray

    @property
    def log2_fold_change(self) -> np.ndarray:
        """The log2 ratio of the mean inside the group to the mean outside, as COMET defines it."""
        return np.log2((self.mean + _PSEUDOCOUNT) / (self.mean_outside + _PSEUDOCOUNT))


class MarkerCandidates(NamedTuple):
    """The up-regulated features of one group, as arrays of equal length."""

    features: np.ndarray
    log_stat: np.ndarray
    log2_fold_change: np.ndarray


class CandidateBlock(NamedTuple):
    """The up-regulated features of every group within one range of features, concatenated by group."""

    first_feature: int
    group_offsets: np.ndarray
    candidates: MarkerCandidates
    """Its ``features`` are relative to ``first_feature``."""


class SortKeys(NamedTuple):
    """The ``data`` and ``indptr`` of a CSC matrix (cells x features). The test needs no row indices."""

    data: np.ndarray
    indptr: np.ndarray


def encode_sort_keys(block: sparse.csr_matrix, groups: np.ndarray) -> SortKeys:
    """Encode a positive ``block`` (cells x features) as CSC uint64 keys: the value's float32 bits, then the group.

    Sorting the keys orders the values exactly, and is several times faster than an argsort. Cells of group -1 are
    excluded. If the values need only their high 16 bits, as counts up to 256 do, the keys are stored as uint32.
    """
    if (groups < 0).any():
        block, groups = block[groups >= 0], groups[groups >= 0]
    keys = block.data.astype(np.float32).view(np.uint32)
    if np.bitwise_or.reduce(keys) & 0xFFFF or groups.max(initial=0) > 0xFFFF:
        keys = np.left_shift(keys, 32, dtype=np.uint64)
    keys |= groups.astype(np.uint32).repeat(np.diff(block.indptr))
    by_feature = sparse.csr_matrix((keys, block.indices, block.indptr), shape=block.shape).tocsc()
    # Duplicate entries are cheap to detect only after the conversion to CSC has sorted the indices.
    if not by_feature.has_canonical_format:
        return encode_sort_keys(block.tocoo().tocsr(), groups)
    return SortKeys(by_feature.data, by_feature.indptr)


def compute_xlmhg_parameters(group_sizes: np.ndarray, min_fraction: float, max_ratio: float) -> XlmhgParameters:
    """Compute the XL-mHG parameters X (``min_fraction`` of a group's size) and L (``max_ratio`` times its size)."""
    min_hits = np.floor(min_fraction * group_sizes + 1e-9).astype(np.int64)
    return XlmhgParameters(
        group_sizes.astype(np.int64), min_hits, np.minimum(max_ratio * group_sizes, group_sizes.sum()).astype(np.int64)
    )


def compute_marker_statistics(
    blocks: Sequence[SortKeys], parameters: XlmhgParameters, n_jobs: int | None
) -> MarkerStatistics:
    """Test every feature in every group. ``blocks`` are outputs of :func:`encode_sort_keys` that cover all cells."""
    parts = [statistics for _, statistics in _iter_marker_statistics(blocks, parameters, n_jobs)]
    return MarkerStatistics(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))


def _iter_marker_statistics(
    blocks: Sequence[SortKeys], parameters: XlmhgParameters, n_jobs: int | None
) -> Iterator[tuple[int, MarkerStatistics]]:
    """Yield the first feature's index and the statistics for consecutive ranges of features."""
    n_cells, n_features = int(parameters.group_size.sum()), len(blocks[0].indptr) - 1
    log_factorials = compute_log_factorials(n_cells)
    indptr = sum((block.indptr for block in blocks), np.zeros(n_features + 1, np.int64))
    group_count = len(parameters.group_size)

    def test_features(feature_slice: slice) -> tuple[int, MarkerStatistics]:
        offsets = indptr[feature_slice.start : feature_slice.stop + 1] - indptr[feature_slice.start]
        keys, write_offsets = np.empty(offsets[-1], np.uint64), offsets[:-1].copy()
        for block in blocks:
            _append_keys(block.data, block.indptr[feature_slice.start : feature_slice.stop + 1], keys, write_offsets)
        for start, stop in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
            keys[start:stop].sort()
        log_stat, sums = np.zeros((2, len(offsets) - 1, group_count))
        _test_sorted_features(keys, offsets, parameters, log_factorials, log_stat, sums)
        mean_outside = np.maximum(sums.sum(axis=1) - sums.T, 0) / (n_cells - parameters.group_size)[:, None]
        return feature_slice.start, MarkerStatistics(log_stat.T, sums.T / parameters.group_size[:, None], mean_outside)

    task_boundaries = np.union1d(
        np.searchsorted(indptr, np.arange(0, indptr[-1], _VALUES_PER_TASK)),
        [*range(0, n_features, max(_TESTS_PER_TASK // group_count, 1)), n_features],
    )
    return map_in_threads(test_features, map(slice, task_boundaries[:-1], task_boundaries[1:], strict=True), n_jobs)


def find_marker_candidates(
    blocks: Sequence[SortKeys], parameters: XlmhgParameters, n_jobs: int | None
) -> list[CandidateBlock]:
    """Return the up-regulated features of all groups, without allocating any groups x features array."""
    candidate_blocks = []
    for first_feature, statistics in _iter_marker_statistics(blocks, parameters, n_jobs):
        mask = statistics.log_stat < 0
        tested = MarkerStatistics(*(values[mask] for values in statistics))
        fold_change = tested.log2_fold_change
        mask[mask.nonzero()] = is_up_regulated = fold_change > 1e-9
        candidates = MarkerCandidates(
            mask.nonzero()[1].astype(np.uint16),
            tested.log_stat[is_up_regulated],
            fold_change[is_up_regulated].astype(np.float32),
        )
        candidate_blocks.append(CandidateBlock(int(first_feature), compute_offsets(mask.sum(axis=1)), candidates))
    return candidate_blocks


def get_group_candidates(blocks: Sequence[CandidateBlock], group: int) -> MarkerCandidates:
    """Return the candidates of ``group``, with absolute feature indices."""
    parts = []
    for first_feature, offsets, candidates in blocks:
        features, *statistics = (values[offsets[group] : offsets[group + 1]] for values in candidates)
        parts.append((features.astype(np.int64) + first_feature, *statistics))
    return MarkerCandidates(*map(np.concatenate, zip(*parts, strict=True)))


def rank_candidates(candidates: MarkerCandidates) -> np.ndarray:
    """Return the order of ``candidates`` by the mean of their ranks in statistic and in fold change."""
    from scipy.stats import rankdata

    return np.lexsort((candidates.log_stat, rankdata(candidates.log_stat) + rankdata(-candidates.log2_fold_change)))


@jit_kernel
def _append_keys(source: np.ndarray, indptr: np.ndarray, keys: np.ndarray, write_offsets: np.ndarray) -> None:
    for feature in range(len(write_offsets)):
        feature_keys, target = source[indptr[feature] : indptr[feature + 1]], keys[write_offsets[feature] :]
        for position in range(len(feature_keys)):
            key = np.uint64(feature_keys[position])
            target[position] = key if source.itemsize == 8 else key >> np.uint64(16) << np.uint64(48) | np.uint16(key)
        write_offsets[feature] += len(feature_keys)


@jit_kernel
def _test_sorted_features(
    keys: np.ndarray,
    offsets: np.ndarray,
    parameters: XlmhgParameters,
    log_factorials: np.ndarray,
    log_stat: np.ndarray,
    sums: np.ndarray,
) -> None:
    bits, groups = np.empty(len(log_factorials), np.uint32), np.empty(len(log_factorials), np.uint32)
    values = bits.view(np.float32)
    for feature in range(len(offsets) - 1):
        descending_keys = keys[offsets[feature] : offsets[feature + 1]][::-1]
        for index, key in enumerate(descending_keys):
            bits[index], groups[index] = key >> np.uint64(32), key & np.uint64(0xFFFFFFFF)
        # Summing in sorted order makes the means bitwise independent of the cell order.
        for index in range(len(descending_keys)):
            sums[feature, groups[index]] += values[index]
        log_stat[feature] = compute_log_statistics(
            values[: len(descending_keys)], groups[: len(descending_keys)], parameters, log_factorials
        )
