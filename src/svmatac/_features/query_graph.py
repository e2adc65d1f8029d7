"""A reference-independent spectral embedding and neighbour graph of the query."""

from functools import cached_property

import numpy as np
from scipy import sparse

from .._base.binary_csr import BinaryCsr
from .._base.neighbours import find_nearest_neighbours, normalize_rows
from .._base.spectral import MAX_COMPONENTS, SpectralEmbedding
from .._base.unique_cells import UniqueCellIndex

_CELLS_PER_COMPONENT = 4
_MIN_NEIGHBOURS, _MAX_NEIGHBOURS = 4, 15
# Limits the neighbour count so that a small query can still form this many clusters.
_MIN_CLUSTERS = 15
# Keeps distances defined when no component exceeds the noise level.
_MIN_COMPONENT_WEIGHT = 0.03
_MIN_SIGNAL_EIGENVALUE_RATIO = 1.3


class QueryGraph:
    """A spectral embedding and k-nearest-neighbour graph of unique cells, with out-of-sample extension."""

    def __init__(self, cells: BinaryCsr, rng: np.random.Generator, n_jobs: int | None) -> None:
        (self._cell_index, cells), self._n_jobs = UniqueCellIndex.from_cells(cells), n_jobs
        n_components = int(np.clip(cells.n_rows // _CELLS_PER_COMPONENT, 2, MAX_COMPONENTS))
        self.spectral = SpectralEmbedding(cells, n_components, rng, n_jobs)
        eigenvalues = self.spectral.values
        self.eigenvalue_ratios = np.maximum(eigenvalues / max(eigenvalues[-1], 1e-3 * abs(eigenvalues[0]), 1e-30), 1)
        """Each eigenvalue divided by the smallest, which estimates the noise level."""
        is_fitted = self.spectral.has_weight
        self.rows = np.unique(self._cell_index.reference_rows, return_index=True)[1][is_fitted]
        """The row index in the input of each fitted cell."""
        self._fitted_rows = np.append(np.where(is_fitted, is_fitted.cumsum() - 1, -1), -1)
        self.depths = cells.depths[is_fitted]
        self.embedding = self.spectral.transform(cells, np.arange(cells.n_rows), n_jobs)[is_fitted]
        self.is_signal = self.eigenvalue_ratios > _MIN_SIGNAL_EIGENVALUE_RATIO
        """A mask of the components that clearly exceed the noise level."""
        bin_counts = cells.count_columns(n_jobs)
        self._pooled_mean, covariance = self.spectral.compute_read_moments(bin_counts / bin_counts.sum())
        covariance = covariance[np.ix_(self.is_signal, self.is_signal)]
        self._whitening = np.linalg.inv(np.linalg.cholesky(covariance + 1e-4 * np.diag(np.diag(covariance) + 1e-9))).T

    @property
    def reliability(self) -> np.ndarray:
        """Return the signal fraction of each component (n_components,) under the spiked covariance model."""
        return 1 - (self.eigenvalue_ratios + np.sqrt(self.eigenvalue_ratios**2 - 1)) ** -2

    def transform(self, cells: BinaryCsr) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's index among the fitted cells, or -1, and the embedding (cells x components)."""
        fitted_rows = self._fitted_rows[self._cell_index.find(cells)]
        embedding, new_cells = self.embedding[fitted_rows], np.flatnonzero(fitted_rows < 0)
        embedding[new_cells] = self.spectral.transform(cells.take(new_cells), fitted_rows[new_cells], 1)
        return fitted_rows, embedding

    def normalize_embedding(self, embedding: np.ndarray) -> np.ndarray:
        """Down-weight noisy and dominant components of ``embedding``, then scale its rows to unit length."""
        return normalize_rows(embedding * (self.reliability + _MIN_COMPONENT_WEIGHT) / self.eigenvalue_ratios**0.25)

    def whiten_embedding(self, embedding: np.ndarray) -> np.ndarray:
        """Centre the signal components on the pooled reads, and scale them to a sampling variance of 1 / depth."""
        return (embedding - self._pooled_mean)[:, self.is_signal] @ self._whitening

    @cached_property
    def graph(self) -> sparse.csr_matrix:
        """Return the row-stochastic transition matrix (fitted cells x fitted cells).

        Edges are symmetrised and high-degree nodes down-weighted, so that smoothing preserves rare types.
        """
        adjacency = self._build_adjacency(self.embedding, self._n_jobs)
        adjacency = adjacency + adjacency.T
        return _normalize_row_sums(adjacency.multiply(1 / np.sqrt(np.asarray(adjacency.sum(axis=0)))))

    def build_transition_rows(self, fitted_rows: np.ndarray, embedding: np.ndarray) -> sparse.csr_matrix:
        """Return transition probabilities (cells x fitted cells) for the output of :meth:`transform`."""
        new_cells = np.flatnonzero(fitted_rows < 0)
        rows = fitted_rows.copy()
        rows[new_cells] = self.graph.shape[0] + np.arange(len(new_cells))
        return sparse.vstack(
            [self.graph, _normalize_row_sums(self._build_adjacency(embedding[new_cells], 1))], format="csr"
        )[rows]

    @cached_property
    def _normalized_embedding(self) -> np.ndarray:
        return self.normalize_embedding(self.embedding)

    def _build_adjacency(self, embedding: np.ndarray, n_jobs: int | None) -> sparse.csr_matrix:
        neighbour_count = int(np.clip(len(self.embedding) // _MIN_CLUSTERS, _MIN_NEIGHBOURS, _MAX_NEIGHBOURS))
        neighbour_count = min(neighbour_count, max(len(self.embedding) // _MIN_NEIGHBOURS, 1))
        neighbours = find_nearest_neighbours(
            self.normalize_embedding(embedding), self._normalized_embedding, neighbour_count, n_jobs
        ).index
        csr_arrays = np.ones(neighbours.size), neighbours.ravel(), np.arange(len(neighbours) + 1) * neighbour_count
        return sparse.csr_matrix(csr_arrays, shape=(len(neighbours), len(self.embedding)))


def _normalize_row_sums(adjacency: sparse.spmatrix) -> sparse.csr_matrix:
    return sparse.csr_matrix(adjacency.multiply(1 / np.asarray(adjacency.sum(axis=1))))
