"""The scorer for every kind of reference: type signatures against the clusters of the query's own neighbour graph."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..._features.pseudobulk import SmoothedProfiles
from ..._features.query import Query, QueryBlock
from ..._features.query_graph import QueryGraph
from ..._references.signatures import Contrasts, TypeSignatures
from .absolute_fit import ClusterFits, compute_cluster_fits
from .contrast_model import ContrastModel, fit_contrast_model
from .doublets import DoubletDetector
from .embedded_cells import EmbeddedCells
from .raw_scores import ScoredBlock, SignatureScores

# Keeps the small difference between two sibling types from being amplified without bound.
_RIDGE = 0.03


@dataclass(frozen=True)
class SignatureScorer:
    """Scores any cell of the query that it was fitted to, as a mean over the clusters of its neighbours."""

    graph: QueryGraph
    cluster_membership: sparse.csr_array
    batches: np.ndarray
    contrast_scores: np.ndarray
    """Clusters x types."""
    read_counts: np.ndarray
    """The number of reads behind each row of ``contrast_scores``."""
    cluster_fits: ClusterFits
    model: ContrastModel
    n_bins: int
    type_similarity: np.ndarray
    doublets: DoubletDetector

    def score(self, block: QueryBlock) -> ScoredBlock[SignatureScores]:
        """Score a block of cells."""
        (embedding, transitions), depths = block.embed_cells(self.graph), block.cells.depths
        membership = transitions @ self.cluster_membership
        contrast_scores = membership @ self.contrast_scores - self.model.offsets[self.batches[block.rows]]
        scores = SignatureScores(
            self.model.compute_log_likelihoods(contrast_scores, membership @ self.read_counts),
            self.model.compute_pattern_evidence(contrast_scores),
            **{name: membership @ values for name, values in self.cluster_fits._asdict().items()},
            n_bins=np.full(len(depths), float(self.n_bins)),
        )
        is_doublet = self.doublets.predict(self.graph.whiten_embedding(embedding), depths)
        return ScoredBlock(scores, self.graph.normalize_embedding(embedding), is_doublet, depths == 0)


def fit_signature_scorer(signatures: TypeSignatures, query: Query) -> SignatureScorer:
    """Score the query's clusters, and fit the batch offsets and the doublet detector to its sample."""
    with query.lock:
        graph, pseudobulks = query.graph, query.pseudobulks
    profiles, contrasts = pseudobulks.smooth_profiles(signatures.bins), signatures.contrasts
    ridge = (_RIDGE * np.diag(contrasts.covariance).mean() + 1e-12) * np.eye(len(contrasts.covariance))
    # Fisher's discriminants discount the part of a small type's contrast that is sampling noise.
    discriminants = np.linalg.solve(contrasts.covariance + ridge, contrasts.expected.T)
    covariance = discriminants.T @ contrasts.covariance @ discriminants + 1e-12 * np.eye(len(discriminants))
    contrast_scores = _compute_mean_contrasts(profiles, contrasts) @ discriminants
    membership, batches = graph.graph @ pseudobulks.membership, query.sample_batches[graph.rows]
    model, types = fit_contrast_model(
        membership @ contrast_scores, batches, query.batches.max() + 1, contrasts.expected @ discriminants, covariance
    )
    return SignatureScorer(
        graph,
        pseudobulks.membership,
        query.batches,
        contrast_scores,
        profiles.read_counts,
        compute_cluster_fits(signatures, profiles),
        model,
        len(signatures.bins),
        contrasts.compute_type_similarity(),
        _fit_doublet_detector(graph, EmbeddedCells(graph.embedding, graph.depths, types, batches)),
    )


def _compute_mean_contrasts(profiles: SmoothedProfiles, contrasts: Contrasts) -> np.ndarray:
    """Return the weighted mean of each type's contrast over each cluster's reads (clusters x types)."""
    weighted = profiles.values * contrasts.weights
    return (contrasts.values @ weighted.T).T / (weighted.sum(axis=1, keepdims=True, dtype=np.float64) + 1e-30)


def _fit_doublet_detector(graph: QueryGraph, sample: EmbeddedCells) -> DoubletDetector:
    """Take the type centres from the query's own cells, since the reference has none from this study."""
    points, types = graph.whiten_embedding(sample.embedding), np.unique(sample.types, return_inverse=True)[1]
    centres = np.array([np.median(points[types == code], axis=0) for code in range(types.max() + 1)])
    spread = np.maximum(((points - centres[types]) ** 2 - 1 / sample.depths[:, None]).mean(axis=0), 0)
    return DoubletDetector(centres, spread, 1, points, sample._replace(types=types), has_pure_centres=False)
