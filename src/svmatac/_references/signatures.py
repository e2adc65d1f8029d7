"""A reference projected onto the bins of a query: the common form of every kind of reference."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from .._features.overlap import BinOverlap

type ReferenceKind = Literal["atac_cells", "bulk_profiles", "rna", "marker_genes", "marker_regions"]


class Contrasts(NamedTuple):
    """Differences from the average type. A cell's score is their weighted mean over its open bins."""

    values: np.ndarray
    """Types x bins."""
    weights: np.ndarray
    """The weight of each bin."""
    covariance: np.ndarray
    """Types x types: the covariance of the scores of one read."""
    expected: np.ndarray
    """Types x types: row ``k`` is the expected score of a cell of type ``k``."""

    def compute_type_similarity(self) -> np.ndarray:
        """Return the correlation of the contrasts (types x types), without the reference's sampling noise."""
        norms = np.sqrt(np.maximum(np.diag(self.expected), 1e-60))
        return (self.expected + self.expected.T) / 2 / np.outer(norms, norms)


class TypeSignatures(NamedTuple):
    """What distinguishes each type, on the query bins that the reference is informative about."""

    bins: np.ndarray
    """Indices of those query bins. All other arrays have one column for each."""
    contrasts: Contrasts
    enrichment: np.ndarray | sparse.csr_array
    """Types x bins, uncentred: high where the type is more accessible than the background."""
    background: list[np.ndarray]
    """Covariates of accessibility that are common to all types, such as the mean level or gene density."""


class Projection(NamedTuple):
    """The relation of one reference to one query."""

    kind: ReferenceKind
    build_signatures: Callable[[], TypeSignatures]
    coverage: float
    """The fraction of the reference's signal, or of its genes, that the query's bins measure."""
    overlap: BinOverlap | None = None
    """The matched bins, for a reference of accessibility."""
    distance: float = np.inf
    """For a reference of cells, the chi-square distance from the pooled query to the nearest mixture of its types."""

    @property
    def is_sensitive(self) -> bool:
        """Whether a type that the reference does not find is probably absent. A few genes often go unmeasured."""
        return self.kind != "marker_genes"
