"""Cluster matching between two ATAC-seq experiments, by the correlation of centred enrichment profiles.

Short marker lists overlap too little between studies that differ in peak set, depth and cell type composition.
"""

import numpy as np

from .._base.binary_csr import BinaryCsr
from .._base.sampling import draw_random_ranks
from .matching import (
    MIN_Z_SCORE,
    MatchResult,
    build_abundance_matrix,
    compute_bray_curtis,
    find_mutual_best,
    select_matches,
)

_N_STRATA = 20
_N_BIN_BLOCKS = 16
# Contrasts of related types agree more than their marker lists do, so this threshold exceeds the one for lists.
_MIN_AGREEMENT = 0.5
# This lower bound keeps the denominator from being noise when a cluster's two halves are barely correlated.
_MIN_SIGNAL_FRACTION = 0.1
_EPSILON = 1e-30
_GRAM_ENTRIES_PER_CHUNK = 100_000


def match_contrasts(
    matrices: list[BinaryCsr], groups: list[np.ndarray], n_markers: int, n_repeats: int, rng: np.random.Generator
) -> MatchResult:
    """Match the clusters of two ``matrices`` (cells x bins), and estimate support by bootstrapping blocks of bins."""
    n_clusters_a = int(groups[0].max()) + 1
    profiles, noise_squares = _compute_enrichment_profiles(
        [_compute_split_half_fractions(*experiment, rng) for experiment in zip(matrices, groups, strict=True)]
    )
    n_bins = profiles.shape[1]
    # The comparison needs only the Gram matrix of the profiles. One per block of bins makes bootstrapping cheap.
    blocks = (np.ascontiguousarray(profiles[:, block::_N_BIN_BLOCKS]) for block in range(_N_BIN_BLOCKS))
    block_grams = np.array([block @ block.T for block in blocks])

    def compare_weighted_blocks(block_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _compare_profiles(
            np.tensordot(block_weights, block_grams, 1), block_weights @ noise_squares, n_clusters_a, n_bins
        )

    (agreement,), (matched,), (centres,) = compare_weighted_blocks(np.ones((1, _N_BIN_BLOCKS)))
    bootstrap_weights = rng.multinomial(_N_BIN_BLOCKS, np.full(_N_BIN_BLOCKS, 1 / _N_BIN_BLOCKS), n_repeats)
    chunk_count = min(n_repeats * block_grams[0].size // _GRAM_ENTRIES_PER_CHUNK + 1, n_repeats)
    chunks = np.array_split(bootstrap_weights.astype(float), chunk_count)
    support = np.sum([compare_weighted_blocks(chunk)[1].sum(axis=0) for chunk in chunks], axis=0) / n_repeats

    for experiment, centre in zip(
        np.split(profiles, [n_clusters_a]), centres.astype(np.float32) @ profiles, strict=True
    ):
        experiment -= centre
    markers = np.array([np.argpartition(-row, min(n_markers, n_bins) - 1)[:n_markers].copy() for row in profiles])
    abundance_matrix = build_abundance_matrix(
        markers, np.take_along_axis(profiles, markers, axis=1).astype(float), n_bins, None
    )
    dissimilarity = compute_bray_curtis(abundance_matrix, abundance_matrix)
    np.fill_diagonal(dissimilarity, 0)
    return MatchResult(dissimilarity, agreement, matched, support)


def _compute_split_half_fractions(cells: BinaryCsr, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each bin's fraction of the reads in two random halves of each cluster (clusters x 2 x bins)."""
    n_halves = 2 * (int(groups.max()) + 1)
    counts = cells.count_by_group(2 * groups.astype(np.int64) + draw_random_ranks(groups, rng) % 2, n_halves)
    read_fractions = np.divide(counts, np.maximum(counts.sum(axis=1, keepdims=True), 1), dtype=np.float32)
    return read_fractions.reshape(-1, 2, cells.n_columns)


def _compute_enrichment_profiles(experiments: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the log enrichments (clusters x bins) and their noise sums of squares (bin blocks x clusters)."""
    bin_means = np.mean([experiment.mean(axis=(0, 1)) for experiment in experiments], axis=0)
    order = np.argsort(bin_means, kind="stable")[np.count_nonzero(bin_means == 0) :]
    if not len(order):
        raise ValueError("No cell has reads in the bins that both experiments measured.")
    bin_means, block_indices = bin_means[order], np.arange(len(order)) % _N_BIN_BLOCKS
    weights, n_strata = np.sqrt(bin_means), int(np.clip(len(order) // _N_STRATA, 1, _N_STRATA))
    clusters = [halves for experiment in experiments for halves in experiment]
    profiles, noise_squares = (
        np.empty((len(clusters), len(order)), np.float32),
        np.empty((_N_BIN_BLOCKS, len(clusters))),
    )
    for cluster, halves in enumerate(clusters):
        enrichment = np.log(halves.take(order, axis=1) / bin_means + 1)  # np.log1p is not vectorised without AVX-512.
        # Studies differ in the fraction of reads in strong peaks; centring each stratum removes this batch effect.
        for stratum in np.array_split(enrichment, n_strata, axis=1):
            stratum -= stratum.mean(axis=1, keepdims=True)
        first_half, second_half = enrichment * weights / 2
        profiles[cluster], noise_squares[:, cluster] = (
            first_half + second_half,
            np.bincount(block_indices, (first_half - second_half) ** 2, _N_BIN_BLOCKS),
        )
    return profiles, noise_squares


def _compare_profiles(
    gram: np.ndarray, noise_squares: np.ndarray, n_clusters_a: int, n_bins: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the agreement and match mask (clusters of a x clusters of b), and the centres' weights (2 x clusters).

    All arrays have a leading axis of bootstrap samples. The centre of b is the mean of its clusters. The centre of a is
    that mean plus the batch offset.
    """
    is_in_a = np.arange(gram.shape[-1]) < n_clusters_a
    mean_weights_b = ~is_in_a / (~is_in_a).sum()
    # The offset is shrunk for few clusters, whose mean reflects cell type more than batch.
    batch_offset = (is_in_a / n_clusters_a - mean_weights_b) * (1 - 1 / n_clusters_a)
    centres = np.tile([mean_weights_b + batch_offset, mean_weights_b], (len(gram), 1, 1))
    agreement, is_significant = _compute_correlations(gram, noise_squares, centres, n_clusters_a, n_bins)
    mutual_matches = find_mutual_best(agreement) & select_matches(agreement, is_significant, 0)
    # Re-estimating the offset from two or more mutual matches excludes types present in only one experiment. The
    # initial estimate has the weight of one pair.
    mutual_matches[mutual_matches.sum(axis=(1, 2)) < 2] = False
    offset_sums = np.hstack([mutual_matches.sum(axis=2), -mutual_matches.sum(axis=1)]) + batch_offset
    centres[:, 0] = mean_weights_b + offset_sums / (mutual_matches.sum(axis=(1, 2))[:, None] + 1)
    agreement, is_significant = _compute_correlations(gram, noise_squares, centres, n_clusters_a, n_bins)
    return agreement, select_matches(agreement, is_significant, _MIN_AGREEMENT), centres


def _compute_correlations(
    profile_gram: np.ndarray, noise_squares: np.ndarray, centres: np.ndarray, n_clusters_a: int, n_bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the noise-corrected correlations of the centred profiles, and a mask of the significant ones.

    Both are bootstrap samples x clusters of a x clusters of b.
    """
    identity = np.eye(profile_gram.shape[-1])
    experiment_indices = (np.arange(len(identity)) >= n_clusters_a).astype(int)

    def centre_gram(gram: np.ndarray) -> np.ndarray:
        centre_products = centres @ gram
        centre_squares = (centre_products @ centres.mT)[:, experiment_indices[:, None], experiment_indices]
        centre_products = centre_products[:, experiment_indices]
        return gram - centre_products - centre_products.mT + centre_squares

    def multiply_pairs(values: np.ndarray) -> np.ndarray:
        return values[:, :n_clusters_a, None] * values[:, None, n_clusters_a:]

    signal_gram = centre_gram(profile_gram - identity * noise_squares[:, None])
    total_squares = np.maximum(np.linalg.diagonal(centre_gram(profile_gram)), _EPSILON)
    signal_squares = np.maximum(np.linalg.diagonal(signal_gram), _MIN_SIGNAL_FRACTION * total_squares)
    cross_products = signal_gram[:, :n_clusters_a, n_clusters_a:]
    null_std = np.sqrt(multiply_pairs(total_squares) / n_bins)
    return cross_products / np.sqrt(multiply_pairs(signal_squares)), cross_products > MIN_Z_SCORE * null_std
