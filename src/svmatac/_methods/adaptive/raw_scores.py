"""The uncalibrated output of the two scorers."""

from typing import NamedTuple

import numpy as np


class SignatureScores(NamedTuple):
    """Scores against type signatures. The first six fields are cells x types; the others are per cell."""

    log_likelihood: np.ndarray
    """Of the contrasts, after removing the batch offset."""
    pattern_evidence: np.ndarray
    """Log of the evidence that the scores for all types follow the pattern expected of this type."""
    absolute_fit: np.ndarray
    """Correlation of the type's enrichment with the cluster's accessibility, given the background."""
    partial_fit: np.ndarray
    """The same, given the enrichment of all other types."""
    marker_fit: np.ndarray
    """Correlation of the type's enrichment with the bins that are more open in the cluster than in the query."""
    log_fold_enrichment: np.ndarray
    """Of the cluster's accessibility in the type's most enriched bins, over the background's prediction."""
    heterogeneity: np.ndarray
    """From 0 to 1, how much the cluster differs from the rest of the query."""
    query_heterogeneity: np.ndarray
    """The mean of ``heterogeneity`` over the query's populations."""
    n_bins: np.ndarray
    """The number of bins that the fits are computed on."""


class CellScores(NamedTuple):
    """Scores against labelled cells."""

    log_likelihood: np.ndarray
    """Cells x types, including the type prior."""
    misfit: np.ndarray
    """Log ratio of the distance to the reference over the distance expected of a known type."""


class ScoredBlock[Scores](NamedTuple):
    """A scorer's output for a block of cells."""

    scores: Scores
    embedding: np.ndarray
    is_doublet: np.ndarray
    is_empty: np.ndarray
