"""Detection of empty droplets: low-depth barcodes whose reads follow the pooled (ambient) profile."""

import numpy as np
from scipy.special import logsumexp

from .._base.binary_csr import BinaryCsr
from .._base.k_means import fit_bisecting_k_means
from .query_graph import QueryGraph

# Below this variance on every axis, high-depth cells differ in quality rather than type, and nothing is flagged.
# Single types give false positives up to about this value; a mixture of ten cell lines has 0.015 to 0.02.
_MIN_VARIANCE = 0.01
_MAX_CLUSTERS = 20
_DEGREES_OF_FREEDOM = 20
_VARIANCE_PRIOR_COUNT = 10
# Relative to the N50 (read-weighted median) depth. The cell components are fitted on barcodes at or above the N50.
_MAX_AMBIENT_DEPTH_RATIO = 0.8
_BROAD_COMPONENT_WEIGHT = 0.3
_PRIOR_AMBIENT_FRACTION, _PRIOR_BARCODE_COUNT = 0.02, 5
_DEPTH_STRATUM_COUNT = 10
_ITERATION_COUNT = 30


class AmbientClassifier:
    """A Student's t mixture of the ambient profile and cell clusters, with an ambient prior per depth stratum.

    If the query has one cell type, that type equals the ambient profile and no barcode is flagged.
    """

    def __init__(self, graph: QueryGraph) -> None:
        self._graph, self._max_depth = graph, 0.0
        if not graph.is_signal.any():
            return
        depths, sorted_depths = graph.depths, np.sort(graph.depths)
        n50_depth = sorted_depths[np.searchsorted(sorted_depths.cumsum(), sorted_depths.sum() / 2)]
        points, is_deep = graph.whiten_embedding(graph.embedding), depths >= n50_depth
        max_variance = np.linalg.eigvalsh(np.atleast_2d(np.cov(points[is_deep].T, ddof=0)))[-1]
        if max_variance - np.mean(1 / depths[is_deep]) < _MIN_VARIANCE:
            return
        self._max_depth = _MAX_AMBIENT_DEPTH_RATIO * n50_depth
        total_variance = np.maximum(points.var(axis=0) - np.mean(1 / depths), 0)
        self._fit_cell_components(points[is_deep], depths[is_deep], total_variance)
        self._depth_edges = np.quantile(depths, np.arange(1, _DEPTH_STRATUM_COUNT) / _DEPTH_STRATUM_COUNT)
        self._ambient_fractions = np.full(_DEPTH_STRATUM_COUNT, _PRIOR_AMBIENT_FRACTION)
        ratios, strata = self._compute_likelihood_ratios(points, depths), np.searchsorted(self._depth_edges, depths)
        smoothed_sizes = 1.05 * np.bincount(strata, minlength=_DEPTH_STRATUM_COUNT) + _PRIOR_BARCODE_COUNT
        for _ in range(_ITERATION_COUNT):
            ambient_counts = np.bincount(strata, self._compute_posterior(ratios, depths), _DEPTH_STRATUM_COUNT)
            self._ambient_fractions = (ambient_counts + _PRIOR_AMBIENT_FRACTION * _PRIOR_BARCODE_COUNT) / smoothed_sizes

    def __call__(self, _: slice, cells: BinaryCsr) -> np.ndarray:
        """Return a mask (n_rows,) of the barcodes in ``cells`` that are empty droplets."""
        is_ambient = (cells.depths > 0) & (cells.depths < self._max_depth)
        if is_ambient.any():
            candidates = cells.take(np.flatnonzero(is_ambient))
            points = self._graph.whiten_embedding(self._graph.transform(candidates)[1])
            ratios = self._compute_likelihood_ratios(points, candidates.depths)
            is_ambient[is_ambient] = self._compute_posterior(ratios, candidates.depths) > 0.5
        return is_ambient

    def _fit_cell_components(self, points: np.ndarray, depths: np.ndarray, total_variance: np.ndarray) -> None:
        """Fit one component per cluster of high-depth cells, plus a broad component for types with only low depth."""
        weights = np.minimum(depths / np.median(depths), 3)
        cluster_count = int(np.clip(np.sqrt(len(points)) / 1.5, 2, _MAX_CLUSTERS))
        clusters = fit_bisecting_k_means(points, weights, 1 / depths, cluster_count)
        membership = np.eye(clusters.max() + 1)[clusters].T * weights
        sizes = membership.sum(axis=1)[:, None]
        centres = membership @ points / sizes
        excess_variance = membership @ ((points - centres[clusters]) ** 2 - 1 / depths[:, None])
        pooled_variance = np.maximum(excess_variance.sum(axis=0) / sizes.sum(), 0)
        variance_sums = np.maximum(excess_variance, 0) + _VARIANCE_PRIOR_COUNT * pooled_variance
        self._centres = np.vstack([centres, 0 * pooled_variance])
        self._variances = np.vstack([variance_sums / (sizes + _VARIANCE_PRIOR_COUNT), 2 * total_variance])
        self._mixture_weights = np.append(
            np.bincount(clusters) / len(clusters) * (1 - _BROAD_COMPONENT_WEIGHT), _BROAD_COMPONENT_WEIGHT
        )
        self._ambient_variance = pooled_variance / 10

    def _compute_likelihood_ratios(self, points: np.ndarray, depths: np.ndarray) -> np.ndarray:
        def compute_log_density(centre: np.ndarray | float, component_variance: np.ndarray) -> np.ndarray:
            variances = component_variance + 1 / depths[:, None]
            log_kernel = np.log1p(((points - centre) ** 2 / variances).sum(axis=1) / _DEGREES_OF_FREEDOM)
            return -(np.log(variances).sum(axis=1) + (_DEGREES_OF_FREEDOM + len(component_variance)) * log_kernel) / 2

        cell_log_density = logsumexp(
            list(map(compute_log_density, self._centres, self._variances, strict=True)),
            axis=0,
            b=self._mixture_weights[:, None],
        )
        return np.exp((compute_log_density(0, self._ambient_variance) - cell_log_density).clip(-30, 30))

    def _compute_posterior(self, ratios: np.ndarray, depths: np.ndarray) -> np.ndarray:
        prior = self._ambient_fractions[np.searchsorted(self._depth_edges, depths)]
        return prior * ratios / (prior * ratios + 1 - prior) * (depths < self._max_depth)
