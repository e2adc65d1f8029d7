"""Row selection: top-k indices, rows by group, and stratified samples and folds."""

from collections.abc import Iterator

import numpy as np

from .binary_csr import compute_offsets

_TARGET_HELD_OUT_CELLS = 400
_MIN_CELLS_PER_GROUP = 10


def _rank_within_groups(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the 0-based rank of each row within its group, in ascending order of ``keys``."""
    order = np.lexsort((keys, groups))
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def index_rows_by_group(groups: np.ndarray) -> dict[int, np.ndarray]:
    """Map each value in ``groups`` to its row indices."""
    order = np.argsort(groups, kind="stable")
    unique_groups, starts = np.unique(groups[order], return_index=True)
    return dict(zip(unique_groups.tolist(), np.split(order, starts)[1:], strict=True))


def find_top_k_indices(scores: np.ndarray, n: int) -> np.ndarray:
    """Return the indices of the ``n`` largest ``scores`` in stable descending order, without a full sort."""
    # Most scores are often 0, and np.partition is slow with many ties.
    partitioned_scores = positive if len(positive := scores[~(scores <= 0)]) >= n else scores
    threshold = np.partition(partitioned_scores, -n)[-n] if 0 < n < len(scores) else -np.inf
    candidates = np.flatnonzero(~(scores < threshold))
    return candidates[np.argsort(-scores[candidates], kind="stable")[:n]]


def draw_random_ranks(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the rank of each row in a random permutation of its group."""
    return _rank_within_groups(groups, rng.random(len(groups)))


def assign_stratified_folds(groups: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Assign each row a random fold, with each group distributed evenly over the ``n_folds`` folds."""
    return (draw_random_ranks(groups, rng) + compute_offsets(np.bincount(groups))[groups]) % n_folds


def assign_depth_balanced_folds(groups: np.ndarray, depths: np.ndarray, n_folds: int) -> np.ndarray:
    """Assign each row a fold deterministically, stratified by both ``groups`` and ``depths``."""
    return (_rank_within_groups(groups, depths) + compute_offsets(np.bincount(groups))[groups]) % n_folds


def encode_group_batch_pairs(groups: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Return a consecutive integer code for each row's (group, batch) pair, or -1 for rows of group -1."""
    codes, has_group = np.full(len(groups), -1), groups >= 0
    pairs = groups.astype(np.int64) * (batches.max(initial=0) + 1) + batches
    codes[has_group] = np.unique(pairs[has_group], return_inverse=True)[1]
    return codes


def draw_bounded_sample(
    groups: np.ndarray,
    depths: np.ndarray,
    rng: np.random.Generator,
    *,
    max_cells: int,
    max_nnz: int,
    batches: np.ndarray | None = None,
) -> np.ndarray:
    """Sample cells up to ``max_cells`` and a total depth of ``max_nnz``, and return a mask of shape (n_cells,).

    Cells of group -1 or depth 0 are excluded. Each group (within each batch) is sampled in proportion to the square
    root of its size, and keeps ``_MIN_CELLS_PER_GROUP`` cells regardless of the limits.
    """
    eligible_rows = np.flatnonzero((groups >= 0) & (depths > 0))
    groups = groups[eligible_rows]
    strata = groups if batches is None else encode_group_batch_pairs(groups, batches[eligible_rows])
    priorities = draw_random_ranks(strata, rng) / np.sqrt(np.bincount(strata))[strata]
    ordered_rows = eligible_rows[priorities.argsort(kind="stable")][:max_cells]
    mask = np.zeros(len(depths), dtype=bool)
    mask[ordered_rows[np.cumsum(depths[ordered_rows]) - depths[ordered_rows] < max_nnz]] = True
    mask[eligible_rows[_rank_within_groups(groups, priorities) < _MIN_CELLS_PER_GROUP]] = True
    return mask


def iter_validation_splits(
    types: np.ndarray, depths: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (train, test) row indices for up to three stratified folds of a bounded sample.

    Iteration stops once about ``_TARGET_HELD_OUT_CELLS`` cells have been held out.
    """
    rows = np.flatnonzero(draw_bounded_sample(types, depths, rng, max_cells=4000, max_nnz=8_000_000))
    folds = assign_stratified_folds(types[rows], 3, rng)
    folds[np.bincount(types[rows])[types[rows]] < 2] = -1
    for fold in range(min(3, 1 + 3 * _TARGET_HELD_OUT_CELLS // len(rows))):
        if (folds == fold).any():
            yield rows[folds != fold], rows[folds == fold]
