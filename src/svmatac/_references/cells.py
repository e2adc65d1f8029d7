"""A reference of labelled scATAC-seq cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from .._base.sampling import draw_bounded_sample, find_top_k_indices
from .._features.binned import BinnedMatrix
from .._features.bins import Bins
from .._features.cell_sample import sort_cells
from .._features.overlap import BinOverlap
from .._features.query import Query
from .._genome.regions import format_region_names
from .arrays import (
    Arrays,
    check_shape,
    downcast_unsigned,
    pack_binary_csr,
    pack_bins,
    pack_json,
    unpack_binary_csr,
    unpack_bins,
    unpack_json,
)
from .by_type import sum_by_group
from .distance import compute_mixture_distance
from .labelled import count_excluded_cells, select_frequent_types
from .projection import project_accessibility
from .reference import Reference, ReferenceSample
from .signatures import Projection

_MAX_SAMPLE_CELLS, _MAX_SAMPLE_NNZ = 12_000, 16_000_000
_PRIOR_READS, _MARKER_PRIOR_READS = 3.0, 5.0


@dataclass(frozen=True, eq=False)
class AtacCells:
    """Per-type counts over all cells, and a bounded sample of the individual cells."""

    name: ClassVar[str] = "cells"
    unit: ClassVar[str] = "cells"

    classes: list[str]
    features: Bins
    params: dict[str, Any]
    n_cells: np.ndarray
    counts: np.ndarray
    """Shape (types x bins): the number of cells in which the bin is accessible."""
    sample: ReferenceSample

    @property
    def sizes(self) -> np.ndarray:
        """The number of cells of each type."""
        return self.n_cells

    def project(self, query: Query) -> Projection:
        """Project the counts onto the bins that both the reference and ``query`` measured."""
        overlap = BinOverlap.from_query(self.features, self.counts.sum(axis=0), query)
        build = partial(project_accessibility, self.counts, _PRIOR_READS, self.n_cells, overlap, query.bin_counts)
        distance = compute_mixture_distance(self.counts, overlap, query.bin_counts)
        return Projection("atac_cells", build, overlap.coverage, overlap, distance)

    def get_relative_levels(self, indices: np.ndarray) -> np.ndarray:
        """Return the fraction of each type's cells in which the bins at ``indices`` are accessible."""
        return self.counts[:, indices] / self.n_cells[:, None]

    def merge_classes(self, classes: list[str], groups: np.ndarray) -> Self:
        """Pool the cells of the types in each group."""
        n_cells, counts = sum_by_group(self.n_cells, groups), sum_by_group(self.counts, groups)
        rows = np.flatnonzero(groups[self.sample.types] >= 0)
        sample = ReferenceSample(self.sample.cells.take(rows), groups[self.sample.types[rows]])
        return replace(self, classes=classes, n_cells=n_cells, counts=counts, sample=sample)

    def rank_markers(self, n_markers: int, weights: np.ndarray | None = None) -> pd.DataFrame:
        """Rank bins by their excess accessibility in the type, multiplied by ``weights`` or the log enrichment."""
        bin_totals = self.counts.sum(axis=0, dtype=np.float64)
        tables = []
        for code, (name, counts, size) in enumerate(zip(self.classes, self.counts, self.n_cells, strict=True)):
            type_fractions, rest_fractions = counts / size, (bin_totals - counts) / (self.n_cells.sum() - size)
            expected = (bin_totals - counts) * counts.sum() / (bin_totals.sum() - counts.sum())
            enrichment = np.log((counts + _MARKER_PRIOR_READS) / (expected + _MARKER_PRIOR_READS))
            scores = np.maximum(counts - expected, 0) / size * (enrichment if weights is None else weights[:, code])
            top_indices = find_top_k_indices(scores, n_markers)
            table = self.features.table.iloc[top_indices].assign(
                score=scores[top_indices],
                share_in_type=type_fractions[top_indices],
                share_in_rest=rest_fractions[top_indices],
            )
            table.insert(0, "region", format_region_names(table))
            table.insert(0, "cell_type", name)
            tables.append(table.set_axis(top_indices))
        return pd.concat(tables)

    def to_arrays(self) -> Arrays:
        """Serialize the counts, the sample and the bins. Barcodes are not stored."""
        return {
            "settings": pack_json({"classes": self.classes, "params": self.params}),
            "n_cells": downcast_unsigned(self.n_cells),
            "counts": downcast_unsigned(self.counts),
            "sample_types": downcast_unsigned(self.sample.types),
            **pack_binary_csr("sample", self.sample.cells),
            **pack_bins(self.features),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Deserialize the output of :meth:`to_arrays`."""
        settings, bins = unpack_json(arrays["settings"]), unpack_bins(arrays)
        n_types, n_bins = len(settings["classes"]), len(bins.table)
        n_cells, counts = np.asarray(arrays["n_cells"], np.int64), np.asarray(arrays["counts"], np.int32)
        cells, types = unpack_binary_csr("sample", arrays, n_bins), np.asarray(arrays["sample_types"], np.int64)
        check_shape("counts", counts.shape, n_types=n_types, n_bins=n_bins)
        check_shape("n_cells", n_cells.shape, n_types=n_types)
        check_shape("sample_types", types.shape, n_sampled_cells=cells.n_rows)
        if not 0 <= types.min() <= types.max() < n_types:
            raise ValueError(f"Array 'sample_types' spans {types.min()} to {types.max()}; expected 0 to {n_types - 1}")
        return cls(settings["classes"], bins, settings["params"], n_cells, counts, ReferenceSample(cells, types))


def get_single_atac_reference(references: Sequence[Reference]) -> AtacCells:
    """Return the only element of ``references``, which must be a reference of labelled scATAC-seq cells."""
    if len(references) != 1 or not isinstance(references[0], AtacCells):
        raise ValueError("This needs a model of one reference of labelled scATAC-seq cells.")
    return references[0]


class TrainingData(NamedTuple):
    """A reference and the full matrix from which it was computed."""

    reference: AtacCells
    cells: BinnedMatrix
    types: np.ndarray
    """Each cell's index in ``classes``, or -1 if the cell is excluded."""
    depths: np.ndarray


def count_cells(
    cells: BinnedMatrix,
    cell_types: pd.Categorical,
    batches: np.ndarray,
    labels: str,
    min_cells: int,
    rng: np.random.Generator,
) -> TrainingData:
    """Count and sample the cells of each type with ``min_cells`` non-empty cells. ``labels`` names the obs column."""
    types = cell_types.set_categories(select_frequent_types(cell_types, labels, min_cells))
    cells = cells.cache_if_small()
    counts, depths = cells.count_by_group(types.codes, len(types.categories))
    cells.check_not_all_nonzero(depths, len(cells.bins))
    non_empty_types = types.copy()
    non_empty_types[depths == 0] = None
    classes = select_frequent_types(non_empty_types, labels, min_cells)
    if len(classes) < len(counts):
        counts = counts[types.categories.get_indexer(classes)]
    codes = non_empty_types.set_categories(classes).codes.astype(int)
    sizes = np.bincount(codes[codes >= 0])
    order = sort_cells(cells, codes)
    mask = draw_bounded_sample(
        codes[order.rows],
        order.depths,
        rng,
        max_cells=_MAX_SAMPLE_CELLS,
        max_nnz=_MAX_SAMPLE_NNZ,
        batches=batches[order.rows],
    )
    params = {
        "labels": labels,
        "min_cells": int(min_cells),
        "steps": ["blacklist"] * cells.blacklisted,
        "left_out": count_excluded_cells(cell_types, classes, n_empty=int(types.isin(classes).sum() - sizes.sum())),
    }
    sample = ReferenceSample(cells.read_rows(order.rows[mask]), codes[order.rows[mask]])
    return TrainingData(AtacCells(classes, cells.features, params, sizes, counts, sample), cells, codes, depths)
