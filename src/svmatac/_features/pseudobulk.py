"""Pseudobulk profiles of small clusters of the query."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from .._base.binary_csr import BinaryCsr
from .._base.k_means import fit_bisecting_k_means
from .query_graph import QueryGraph

_MAX_CLUSTERS = 64
# The squared bandwidth of the density estimate, as a fraction of the mean squared distance between clusters.
_DENSITY_BANDWIDTH = 0.25


class SmoothedProfiles(NamedTuple):
    """The accessibility of each cluster together with its neighbouring clusters, on some of the bins."""

    values: np.ndarray
    """Clusters x bins, float32. Each row has a mean of 1."""
    smoothing: np.ndarray
    """Clusters x clusters: the linear map from counts to ``values``."""
    count_variances: np.ndarray
    """Clusters x bins: the sampling variance of the counts."""
    weights: np.ndarray
    read_counts: np.ndarray
    """The effective number of reads behind each row of ``values``."""


class Pseudobulks(NamedTuple):
    """Clusters that are finer than cell types, so that a rare type has its own."""

    counts: np.ndarray
    """Clusters x bins, float32: the number of cells in which the bin is open."""
    sizes: np.ndarray
    membership: sparse.csr_array
    """Fitted cells of the graph x clusters, one-hot."""
    adjacency: np.ndarray
    """Clusters x clusters: the probability that two steps on the graph lead from one to the other."""
    weights: np.ndarray
    """Inverse density of each cluster, summing to 1, so that a population's weight does not follow its abundance."""

    def smooth_profiles(self, bins: np.ndarray) -> SmoothedProfiles:
        """Return the profiles on ``bins``."""
        counts, sizes = self.counts.take(bins, axis=1), self.sizes[:, None].astype(np.float32)
        mean_counts = counts.mean(axis=1) + 1e-9
        # Dividing by sizes averages per-cell means, so a large neighbouring cluster does not dominate a small one.
        smoothing = self.adjacency / self.sizes
        smoothing = (smoothing / (smoothing @ mean_counts)[:, None]).astype(np.float32)
        count_variances = counts * (sizes - counts) / np.maximum(sizes - 1, 1)
        read_counts = len(bins) / (smoothing.astype(np.float64) ** 2 @ mean_counts)
        return SmoothedProfiles(
            smoothing @ counts, smoothing, count_variances, self.weights.astype(np.float32), read_counts
        )


def compute_pseudobulks(sample: BinaryCsr, graph: QueryGraph, n_jobs: int | None) -> Pseudobulks:
    """Cluster the cells of ``sample`` that ``graph`` was fitted on, and sum each cluster."""
    n_cells = len(graph.rows)
    points = (graph.graph @ (graph.graph @ graph.normalize_embedding(graph.embedding))).astype(np.float32)
    cluster_count = int(np.clip(np.sqrt(n_cells), 2, _MAX_CLUSTERS))
    clusters = fit_bisecting_k_means(points, np.ones(n_cells), np.zeros(n_cells), cluster_count)
    sizes, sample_clusters = np.bincount(clusters), np.full(sample.n_rows, -1)
    sample_clusters[graph.rows] = clusters
    membership = sparse.csr_array((np.ones(n_cells), clusters, np.arange(n_cells + 1)))
    adjacency = (membership.T @ graph.graph @ (graph.graph @ membership)).toarray() / sizes[:, None]
    centres = adjacency @ (membership.T @ (graph.embedding * np.sqrt(graph.reliability)) / sizes[:, None])
    distances = cdist(centres, centres, "sqeuclidean")
    weights = 1 / np.exp(-distances / (_DENSITY_BANDWIDTH * distances.mean() + 1e-9)).sum(axis=1)
    counts = sample.count_by_group(sample_clusters, len(sizes), n_jobs).astype(np.float32)
    return Pseudobulks(counts, sizes, membership, adjacency, weights / weights.sum())
