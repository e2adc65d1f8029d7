"""A reference of marker regions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._base.binary_csr import BinaryCsr
from .._base.log import format_values
from .._features.bins import Bins
from .._features.overlap import BinOverlap
from .._features.query import Query
from .._genome.builds import Genome
from .._genome.grid import assign_bins
from .._genome.regions import parse_regions
from .arrays import (
    Arrays,
    check_shape,
    pack_binary_csr,
    pack_bins,
    pack_json,
    unpack_binary_csr,
    unpack_bins,
    unpack_json,
)
from .by_type import scale_by_column_max, select_top_features
from .labelled import check_classes
from .projection import project_markers
from .signatures import Projection


@dataclass(frozen=True, eq=False)
class MarkerRegions:
    """Bins that are specifically open, or closed, in each type."""

    name: ClassVar[str] = "marker_regions"
    unit: ClassVar[str] = "region markers"
    sample: ClassVar[None] = None

    classes: list[str]
    features: Bins
    weights: sparse.csr_array
    """Types x bins, float32; negative where the type is closed."""
    params: dict[str, Any]
    """``is_catalogue`` is true if the bins cover the whole genome's regulatory regions, and so are the background."""

    @property
    def sizes(self) -> np.ndarray:
        """The number of marker bins of each type."""
        return np.diff(self.weights.indptr)

    @classmethod
    def from_table(cls, markers: pd.DataFrame, genome: Genome, bin_size: int) -> Self:
        """Build from rows of ``cell_type``, ``region`` and ``weight``. The weights within a bin are summed."""
        types, classes = pd.factorize(markers["cell_type"].to_numpy(object))
        bins, targets = assign_bins(parse_regions(markers["region"]), genome, bin_size)
        region_weights = sparse.csr_array((markers["weight"].to_numpy(np.float32), (types, np.arange(len(types)))))
        weights = sparse.csr_array(region_weights @ targets.to_csr())
        if len(empty_types := classes[np.diff(weights.indptr) == 0]):
            raise ValueError(f"No marker region of {format_values(empty_types)} has a weight and lies on {genome}.")
        return cls(check_classes(classes.tolist()), Bins(bins, bin_size, genome), weights, {"is_catalogue": False})

    def project(self, query: Query) -> Projection:
        """Match the bins by position."""
        overlap = BinOverlap.from_query(self.features, abs(self.weights).sum(axis=0), query)
        is_shared = overlap.positions >= 0
        bins = np.flatnonzero(is_shared | (not self.params["is_catalogue"]))
        markers = sparse.csr_array(self.weights[:, overlap.positions[bins]].multiply(is_shared[bins]))
        background = [markers.sum(axis=0)] if self.params["is_catalogue"] else []
        build = partial(project_markers, markers, bins, background, query.bin_counts)
        return Projection("marker_regions", build, overlap.coverage, overlap)

    def rank_markers(self, n_markers: int, weights: np.ndarray | None = None) -> pd.DataFrame:
        """Rank the positive markers by weight, divided among the types that share a bin."""
        positive = sparse.csr_array(self.weights.maximum(0))
        scores = sparse.csr_array(positive.power(2).multiply(1 / np.maximum(positive.sum(axis=0), 1e-30)))
        tables = [
            select_top_features([name], self.features, scores[[code]].toarray(), n_markers)
            for code, name in enumerate(self.classes)
        ]
        return pd.concat(tables)

    def get_relative_levels(self, indices: np.ndarray) -> np.ndarray:
        """Return the weights (types x ``indices``) relative to the highest type's."""
        return scale_by_column_max(self.weights[:, indices].toarray())

    def merge_classes(self, classes: list[str], groups: np.ndarray) -> Self:
        """Give a merged type the maximum of its members' weights."""
        rows = [
            self.weights[np.flatnonzero(groups == group)].max(axis=0).reshape(1, -1) for group in range(len(classes))
        ]
        return replace(self, classes=classes, weights=sparse.vstack(rows, format="csr"))

    def to_arrays(self) -> Arrays:
        """Serialize the sparse weights and their bins."""
        weights = self.weights.sorted_indices()
        return {
            "settings": pack_json({"classes": self.classes, "params": self.params}),
            "values": weights.data,
            **pack_binary_csr("markers", BinaryCsr(weights.indptr, weights.indices, weights.shape[1])),
            **pack_bins(self.features),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Deserialize the output of :meth:`to_arrays`."""
        settings, bins = unpack_json(arrays["settings"]), unpack_bins(arrays)
        pattern, values = (
            unpack_binary_csr("markers", arrays, len(bins.table)),
            np.asarray(arrays["values"], np.float32),
        )
        check_shape("markers", (pattern.n_rows,), n_types=len(settings["classes"]))
        check_shape("values", values.shape, nnz=len(pattern.indices))
        weights = sparse.csr_array((values, pattern.indices, pattern.indptr), (pattern.n_rows, pattern.n_columns))
        return cls(settings["classes"], bins, weights, settings["params"])
