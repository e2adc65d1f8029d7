"""A spectral embedding of the reference's and the query's samples together."""

from typing import NamedTuple

import numpy as np

from ...._base.binary_csr import BinaryCsr
from ...._base.spectral import MAX_COMPONENTS, SpectralEmbedding
from ...._base.unique_cells import UniqueCellIndex

# The embedding dominates the run time, and thousands of deep cells determine its axes.
_MAX_FITTED_NNZ = 20_000_000
# With fewer cells, the covariances of the types are noise.
_CELLS_PER_COMPONENT = 5


class JointEmbedding(NamedTuple):
    """Embeds a cell without its own contribution to the axes."""

    spectral: SpectralEmbedding
    fitted_rows: np.ndarray
    """For each unique cell, and last for any other cell, its row among the fitted cells or -1."""

    def transform(self, cells: BinaryCsr, unique_rows: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """Return cells x components. ``unique_rows`` is the unique cell that each cell is a copy of, or -1."""
        return self.spectral.transform(cells, self.fitted_rows[unique_rows], n_jobs)


def choose_component_count(n_cells: int) -> int:
    """Return the number of components that ``n_cells`` cells support."""
    return int(np.clip(n_cells // _CELLS_PER_COMPONENT, 2, MAX_COMPONENTS))


def fit_joint_embedding(
    index: UniqueCellIndex, reference: BinaryCsr, query: BinaryCsr, rng: np.random.Generator, n_jobs: int | None
) -> JointEmbedding:
    """Fit to all unique cells, or to evenly spaced ones if they exceed ``_MAX_FITTED_NNZ``."""
    n_unique = len(index.depths)
    n_fitted = min(n_unique, max(int(n_unique * _MAX_FITTED_NNZ / index.depths.sum()), 2))
    rows, fitted_rows = np.linspace(0, n_unique - 1, n_fitted).round().astype(np.int64), np.full(n_unique + 1, -1)
    fitted_rows[rows] = np.arange(n_fitted)
    cells = index.take(reference, query, rows, n_jobs)
    return JointEmbedding(SpectralEmbedding(cells, choose_component_count(n_fitted), rng, n_jobs), fitted_rows)
