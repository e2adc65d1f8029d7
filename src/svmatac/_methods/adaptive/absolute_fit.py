"""Correlation of pseudobulk profiles with type signatures, without any batch offset."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._features.pseudobulk import SmoothedProfiles
from ..._references.projection import compute_bin_weights
from ..._references.signatures import TypeSignatures

# Accessibility levels have a mean of 1. The pseudocount keeps single reads in weak bins from dominating.
_PSEUDOCOUNT = 0.2
# Keeps the small difference between two sibling types from being amplified without bound.
_RIDGE = 0.1
# Chi-square distances of a cluster from the query: typical within one type, and between closely related types.
_WITHIN_TYPE_DISTANCE, _BETWEEN_TYPE_DISTANCE = 0.03, 0.05
# The noise variance is itself an estimate, so at most this fraction of it is subtracted.
_MAX_NOISE_FRACTION = 0.9


class ClusterFits(NamedTuple):
    """The fields of ``SignatureScores`` with the same names, with one row per cluster."""

    absolute_fit: np.ndarray
    partial_fit: np.ndarray
    marker_fit: np.ndarray
    log_fold_enrichment: np.ndarray
    heterogeneity: np.ndarray
    query_heterogeneity: np.ndarray


def compute_cluster_fits(signatures: TypeSignatures, smoothed: SmoothedProfiles) -> ClusterFits:
    """Correlate each smoothed cluster with each type, correcting for sampling noise."""
    profiles, smoothing, count_variances, weights, _ = smoothed
    n_bins, levels = profiles.shape[1], weights @ profiles
    background = [np.ones(n_bins, np.float32), *signatures.background]

    # Dividing by the root of the level stabilises the variance: for a query of one type, it takes the root.
    scales = (levels + _PSEUDOCOUNT) ** -0.5
    basis = _orthonormalize(background)
    response = _remove_components(profiles * scales, basis)
    squares = np.einsum("ij,ij->i", response, response)
    noise = np.minimum(smoothing**2 @ (count_variances @ scales**2), _MAX_NOISE_FRACTION * squares)
    products, correlations = _project_onto_types(response, signatures.enrichment, basis)
    absolute_fit = products / np.sqrt(squares - noise + 1e-9)[:, None]
    precision = np.linalg.inv(correlations + _RIDGE * np.eye(len(correlations)))
    partial_fit = absolute_fit @ precision / np.sqrt(np.diag(precision @ correlations @ precision) + 1e-9)
    log_fold_enrichment = _compute_log_fold_enrichment(profiles, signatures.enrichment, basis)

    scales *= np.sqrt(compute_bin_weights(levels))
    signature_scales = scales * (levels + _PSEUDOCOUNT)
    basis = _orthonormalize([column * signature_scales for column in [*background, np.log(levels + _PSEUDOCOUNT)]])
    response = _remove_components((profiles - levels) * scales, basis)
    noise = (smoothing - weights @ smoothing) ** 2 @ (count_variances @ scales**2) / n_bins
    distances = np.maximum(np.einsum("ij,ij->i", response, response) / n_bins - noise, 0)
    response = _remove_components(np.maximum(response, 0), basis)
    products = _project_onto_types(response, signatures.enrichment * signature_scales, basis)[0]
    variances = distances + _WITHIN_TYPE_DISTANCE + (1 - _MAX_NOISE_FRACTION) * noise
    marker_fit = products / np.sqrt(variances * n_bins)[:, None]
    heterogeneity = distances / (distances + _BETWEEN_TYPE_DISTANCE)
    query_heterogeneity = np.full(len(weights), weights @ heterogeneity)
    return ClusterFits(absolute_fit, partial_fit, marker_fit, log_fold_enrichment, heterogeneity, query_heterogeneity)


def _compute_log_fold_enrichment(
    profiles: np.ndarray, enrichment: np.ndarray | sparse.csr_array, basis: np.ndarray
) -> np.ndarray:
    """Return the log ratio of the level in each type's most enriched bins to its least-squares fit from ``basis``."""
    weights = enrichment * enrichment * (enrichment > 0)
    observed, expected = (weights @ profiles.T).T, profiles @ basis.T @ (weights @ basis.T).T
    pseudocounts = _PSEUDOCOUNT * weights.sum(axis=1) + 1e-12
    return np.log((observed + pseudocounts) / (np.maximum(expected, 0) + pseudocounts))


def _orthonormalize(rows: list[np.ndarray]) -> np.ndarray:
    """Return an orthonormal basis (rank x bins) of ``rows``."""
    matrix = np.array(rows, np.float64)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-30
    eigenvalues, eigenvectors = np.linalg.eigh(matrix @ matrix.T)
    is_kept = eigenvalues > 1e-8
    return ((eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T @ matrix).astype(np.float32)


def _remove_components(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    rows -= rows @ basis.T @ basis
    return rows


def _project_onto_types(
    response: np.ndarray, enrichment: np.ndarray | sparse.csr_array, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the products of ``response`` with each type's unit residual from ``basis``, and their correlations.

    ``response`` is orthogonal to ``basis``, so the dense residuals of a sparse ``enrichment`` are never formed.
    """
    gram, components = enrichment @ enrichment.T, (enrichment @ basis.T).astype(np.float64)
    gram = gram.toarray() if isinstance(gram, sparse.sparray) else gram
    residual_gram = gram - components @ components.T
    norms = np.sqrt(np.maximum(np.diag(residual_gram), 1e-4 * np.diag(gram)) + 1e-12)
    return (enrichment @ response.T).T / norms, residual_gram / np.outer(norms, norms)
