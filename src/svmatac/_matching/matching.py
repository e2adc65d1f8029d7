"""Cluster matching between two experiments, by the Bray-Curtis dissimilarity of their marker lists."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._base.threads import jit_kernel, map_in_threads
from .marker_lists import MarkerLists

type FeatureTransform = Callable[[sparse.csr_matrix], sparse.csr_matrix]

MIN_Z_SCORE = 3
_N_PERMUTATIONS = 32
_N_STRATA = 4
_MIN_AGREEMENT = 0.4
_MIN_FRACTION_OF_MEDIAN = 0.75
_MIN_LENGTH_FRACTION = 0.2
_REPLACEMENT_RATE = 0.05
_MAX_DROPOUT_RATE = 0.5


class MatchResult(NamedTuple):
    """Matrices are clusters of a x clusters of b, unless noted."""

    joint_dissimilarity: np.ndarray
    """Square, over the clusters of a and then of b."""
    agreement: np.ndarray
    matched: np.ndarray
    support: np.ndarray


def compute_bray_curtis(first: Any, second: Any) -> np.ndarray:
    """Return the dissimilarity (rows of ``first`` x rows of ``second``) of two abundance matrices; 1 for two zero rows.

    >>> compute_bray_curtis([[6, 7, 4]], [[10, 0, 6]]).round(3).tolist()
    [[0.394]]
    """
    rows, columns = sparse.csr_matrix(first, dtype=float), sparse.csc_matrix(second, dtype=float)
    minima_sums = np.zeros((rows.shape[0], columns.shape[0]))
    _accumulate_minima(rows.indptr, rows.indices, rows.data, columns.indptr, columns.indices, columns.data, minima_sums)
    totals = np.add.outer(rows @ np.ones(rows.shape[1]), np.bincount(columns.indices, columns.data, columns.shape[0]))
    return np.maximum(1 - 2 * minima_sums / np.maximum(totals, np.finfo(float).tiny), 0)


@jit_kernel
def _accumulate_minima(
    indptr: np.ndarray,
    features: np.ndarray,
    abundances: np.ndarray,
    other_indptr: np.ndarray,
    other_rows: np.ndarray,
    other_abundances: np.ndarray,
    minima_sums: np.ndarray,
) -> None:
    for row in range(len(minima_sums)):
        for entry in range(indptr[row], indptr[row + 1]):
            for other_entry in range(other_indptr[features[entry]], other_indptr[features[entry] + 1]):
                minima_sums[row, other_rows[other_entry]] += min(abundances[entry], other_abundances[other_entry])


def match_clusters(
    markers_a: MarkerLists,
    markers_b: MarkerLists,
    feature_fractions: np.ndarray,
    transform: FeatureTransform | None,
    n_repeats: int,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> MatchResult:
    """Match the clusters of two experiments, and estimate support from ``n_repeats`` perturbations of the lists.

    ``feature_fractions`` has each feature's overall abundance. ``transform`` maps a clusters x features matrix to
    another feature space, such as gene sets.
    """
    marker_lists = MarkerLists(*(np.concatenate(pair, axis=1) for pair in zip(markers_a, markers_b, strict=True)))
    cross_block = np.s_[: markers_a.features.shape[1], markers_a.features.shape[1] :]
    permutations = _draw_stratified_permutations(feature_fractions, rng)

    def build_matrix(features: np.ndarray, abundances: np.ndarray) -> sparse.csr_matrix:
        return build_abundance_matrix(features, abundances, len(feature_fractions), transform)

    abundance_matrix = build_matrix(marker_lists.features[0], marker_lists.abundances[0])
    dissimilarity = compute_bray_curtis(abundance_matrix, abundance_matrix)
    np.fill_diagonal(dissimilarity, 0)
    null_dissimilarities = [
        compute_bray_curtis(
            abundance_matrix, build_matrix(permutation[marker_lists.features[0]], marker_lists.abundances[0])
        )
        for permutation in permutations
    ]
    null_std = np.std(null_dissimilarities, axis=0)
    is_significant = (dissimilarity < np.mean(null_dissimilarities, axis=0) - MIN_Z_SCORE * null_std - 1e-9)[
        cross_block
    ]

    def compute_agreement(features: np.ndarray, abundances: np.ndarray) -> np.ndarray:
        split_similarities = []
        for half, permutation in zip(range(1, len(features), 2), permutations, strict=False):
            first_half, second_half = (
                build_matrix(features[half], abundances[half]),
                (features[half + 1], abundances[half + 1]),
            )
            split_similarities.append(
                compute_bray_curtis(first_half, build_matrix(permutation[second_half[0]], second_half[1]))
                - compute_bray_curtis(first_half, build_matrix(*second_half))
            )
        excess_similarity = np.mean(split_similarities, axis=0)
        # The lower bound keeps the denominator from being noise when a cluster's two halves barely agree.
        self_similarity = np.maximum(excess_similarity.diagonal(), MIN_Z_SCORE * null_std.diagonal() + 0.01)
        return ((excess_similarity + excess_similarity.T) / 2 / np.sqrt(np.outer(self_similarity, self_similarity)))[
            cross_block
        ]

    def match_perturbed(seed: int) -> np.ndarray:
        return select_matches(
            compute_agreement(*perturb_marker_lists(marker_lists, len(feature_fractions), np.random.default_rng(seed))),
            is_significant,
        )

    agreement = compute_agreement(*marker_lists)
    support = sum(
        map_in_threads(match_perturbed, rng.integers(2**63, size=n_repeats), n_jobs), np.zeros(is_significant.shape)
    )
    return MatchResult(dissimilarity, agreement, select_matches(agreement, is_significant), support / n_repeats)


def select_matches(
    agreement: np.ndarray, is_significant: np.ndarray, min_agreement: float = _MIN_AGREEMENT
) -> np.ndarray:
    """Return the match mask (... x clusters of a x clusters of b), with at most one match per row."""
    is_row_maximum = np.arange(agreement.shape[-1]) == agreement.argmax(axis=-1, keepdims=True)
    candidates = is_row_maximum & is_significant & (agreement >= min_agreement)
    is_mutual_row = (candidates & find_mutual_best(agreement)).any(axis=-1)
    # Mutual best pairs estimate the agreement of a true match under the batch effect between these two experiments.
    sorted_agreement = np.sort(np.where(is_mutual_row, np.minimum(agreement.max(axis=-1), 1), np.inf))
    middle_indices = (is_mutual_row.sum(axis=-1, keepdims=True) - np.array([1, 0])) // 2
    median_agreement = np.take_along_axis(sorted_agreement, middle_indices, -1).mean(axis=-1)[..., None, None]
    return candidates & (agreement >= _MIN_FRACTION_OF_MEDIAN * median_agreement)


def find_mutual_best(agreement: np.ndarray) -> np.ndarray:
    """Return a mask of the entries that are the maximum of both their row and their column."""
    return (agreement == agreement.max(axis=-2, keepdims=True)) & (agreement == agreement.max(axis=-1, keepdims=True))


def perturb_marker_lists(marker_lists: MarkerLists, n_features: int, rng: np.random.Generator) -> MarkerLists:
    """Truncate the lists, drop a random subset of the features, and replace some markers with random features."""
    length = int(np.ceil(rng.uniform(_MIN_LENGTH_FRACTION, 1) * marker_lists.features.shape[2]))
    features, abundances = marker_lists.features[..., :length].copy(), marker_lists.abundances[..., :length]
    is_retained = rng.random(n_features) >= rng.uniform(0, _MAX_DROPOUT_RATE)
    is_replaced = rng.random(features.shape) < _REPLACEMENT_RATE
    features[is_replaced] = rng.integers(n_features, size=is_replaced.sum())
    return MarkerLists(features, abundances * is_retained[features])


def _draw_stratified_permutations(feature_fractions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw permutations (permutations x features) within strata of abundance.

    Stratification is needed because abundant features are more often markers by chance.
    """
    permutations = np.empty((_N_PERMUTATIONS, len(feature_fractions)), np.int32)
    for stratum in np.array_split(
        np.argsort(feature_fractions, kind="stable"), np.clip(len(feature_fractions) // 50, 1, _N_STRATA)
    ):
        permutations[:, stratum] = rng.permuted(np.tile(stratum, (_N_PERMUTATIONS, 1)), axis=1)
    return permutations


def build_abundance_matrix(
    features: np.ndarray, abundances: np.ndarray, n_features: int, transform: FeatureTransform | None
) -> sparse.csr_matrix:
    """Return abundances (clusters x features) with rows normalised to 1, since Bray-Curtis assumes equal totals."""
    is_present = abundances > 0
    entries = abundances[is_present], (np.nonzero(is_present)[0], features[is_present])
    matrix = sparse.csr_matrix(entries, shape=(len(features), n_features))
    if transform is not None:
        matrix = transform(matrix)
    matrix.data /= np.repeat(matrix @ np.ones(matrix.shape[1]), np.diff(matrix.indptr))
    return matrix
