"""The output of every method for a block of cells."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from .._base.binary_csr import concatenate_fields

DEFAULT_MAX_NOVELTY = 0.5
NOVEL_PRIOR = 0.3
"""The prior of a novel type in ``Posterior.novelty``. It is high, so that a rare novel type is still rejected."""
# The cells of a type are not independent evidence, so the prior keeps this weight however many cells there are.
_NOVEL_PRIOR_WEIGHT = 0.1
_PRIOR_ITERATIONS = 30


class Posterior(NamedTuple):
    """One row per cell."""

    proba: np.ndarray
    """Cells x types: P(type | the cell is of a known type)."""
    novelty: np.ndarray
    """P(the cell is of no known type)."""
    related_proba: np.ndarray
    """The sum of ``proba`` over the best type and the types that are closely related to it."""
    embedding: np.ndarray
    is_doublet: np.ndarray
    is_empty: np.ndarray
    """Whether the barcode has no reads that the method can use."""

    @classmethod
    def from_probabilities(cls, proba: np.ndarray, embedding: np.ndarray, is_empty: np.ndarray) -> Self:
        """Build the posterior of a method that detects neither novel types nor doublets."""
        return cls(proba, np.zeros(len(proba)), proba.max(axis=1), embedding, np.zeros_like(is_empty), is_empty)

    @classmethod
    def create_empty(cls, n_cells: int, n_types: int) -> Posterior:
        """Build the posterior of cells that are all empty."""
        zeros = np.zeros((n_cells, n_types))
        return cls.from_probabilities(zeros, zeros, np.ones(n_cells, dtype=bool)).mask_empty_cells()

    @classmethod
    def stack(cls, parts: Iterable[Posterior], n_cells: int) -> Self:
        """Concatenate the rows of ``parts``."""
        return cls(*concatenate_fields(parts, n_cells))

    def take(self, rows: np.ndarray) -> Posterior:
        """Select ``rows``."""
        return Posterior(*(field[rows] for field in self))

    def mask_empty_cells(self) -> Posterior:
        """Convert to float32, and give empty cells a uniform distribution and a novelty of 1."""
        return Posterior(
            np.where(self.is_empty[:, None], 1 / self.proba.shape[1], self.proba).astype(np.float32),
            np.where(self.is_empty, 1, self.novelty).astype(np.float32),
            self.related_proba.astype(np.float32),
            np.where(self.is_empty[:, None], 0, self.embedding).astype(np.float32),
            self.is_doublet & ~self.is_empty,
            self.is_empty,
        )


def adapt_novelty(novelty: np.ndarray, is_cell: np.ndarray) -> np.ndarray:
    """Return ``novelty`` under the query's own fraction of novel cells, where that is below ``NOVEL_PRIOR``.

    The fraction is estimated by expectation maximization (Saerens et al. 2002).
    """
    adapted = novelty
    for _ in range(_PRIOR_ITERATIONS if is_cell.any() else 0):
        mean = adapted.mean(where=is_cell, dtype=np.float64)
        prior = min(NOVEL_PRIOR, _NOVEL_PRIOR_WEIGHT * NOVEL_PRIOR + (1 - _NOVEL_PRIOR_WEIGHT) * float(mean))
        novel = novelty * (prior / NOVEL_PRIOR)
        adapted = novel / (novel + (1 - novelty) * ((1 - prior) / (1 - NOVEL_PRIOR)))
    return adapted


def average_posteriors(posteriors: Sequence[Posterior], weights: np.ndarray) -> Posterior:
    """Return the mixture with ``weights`` (posteriors x cells, or x 1), whose columns sum to 1.

    The weights of ``proba`` are also multiplied by ``1 - novelty``. The embedding is that of the posterior with the
    highest mean weight.
    """
    if len(posteriors) == 1:
        return posteriors[0]
    proba, novelty, related_proba, embeddings, is_doublet, is_empty = zip(*posteriors, strict=True)
    known_weights = weights * (1 + 1e-6 - np.array(novelty, np.float64))
    known_weights /= known_weights.sum(axis=0)
    return Posterior(
        np.asarray(sum(weight[:, None] * values for weight, values in zip(known_weights, proba, strict=True))),
        (weights * novelty).sum(axis=0),
        (known_weights * related_proba).sum(axis=0),
        embeddings[weights.mean(axis=1).argmax()],
        (weights * is_doublet).sum(axis=0) > 0.5,
        np.all(is_empty, axis=0),
    )
