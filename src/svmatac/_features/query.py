"""The reference-independent state of a query: its bins, an in-memory sample and its empty droplets."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from threading import Lock
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from .._base.binary_csr import BinaryCsr, build_column_selection
from .._base.sampling import draw_bounded_sample
from .binned import BinnedMatrix
from .cell_sample import sort_cells
from .concatenation import infer_measured_bins
from .droplets import AmbientClassifier
from .gene_names import Genes
from .gene_weights import find_promoter_regions
from .pseudobulk import Pseudobulks, compute_pseudobulks
from .query_graph import QueryGraph

_SAMPLE_CELLS, _SAMPLE_NNZ = 12_000, 30_000_000
# Droplet detection models only the abundant types, so it needs a smaller sample than classification.
_AMBIENT_SAMPLE_CELLS, _AMBIENT_SAMPLE_NNZ = 3000, 2_000_000
# A ratio of mean to median depth this high indicates an unfiltered matrix, in which most barcodes are not cells.
_UNFILTERED_MEAN_MEDIAN_RATIO = 4


@dataclass
class Query:
    """A lazy binned query matrix and an in-memory sample of its cells."""

    cells: BinnedMatrix
    batches: np.ndarray
    ambient_classifier: AmbientClassifier | None
    """None if the sample contained no empty droplets."""
    sample: BinaryCsr
    """Sampled cells x bins, excluding empty droplets and cells without reads."""
    sample_batches: np.ndarray
    bin_counts: np.ndarray
    """The number of sampled cells in which each bin is open."""
    genes: pd.DataFrame | None
    """The gene annotation, if a reference needs one."""
    rng: np.random.Generator
    lock: Lock = field(default_factory=Lock, repr=False)
    """Guards the first use of ``graph`` and ``pseudobulks`` by concurrent references."""

    @classmethod
    def read(
        cls,
        cells: BinnedMatrix,
        batches: np.ndarray,
        genes: pd.DataFrame | None,
        rng: np.random.Generator,
    ) -> Self:
        """Sample ``cells``, drop unmeasured bins and fit the empty-droplet classifier."""
        cells = cells.cache_if_small()
        rows, sample = _draw_sample(cells, batches, rng)
        cells.check_not_all_nonzero(sample.depths, sample.n_columns)
        bin_counts, ambient_classifier = sample.count_columns(cells.n_jobs), None
        if sample.n_rows and not (is_measured := infer_measured_bins(bin_counts)).all():
            cells, sample = cells.select_bins(is_measured), sample.project(build_column_selection(is_measured))
            bin_counts = bin_counts[is_measured]
        if sample.n_rows:
            subsample_mask = draw_bounded_sample(
                np.zeros_like(rows), sample.depths, rng, max_cells=_AMBIENT_SAMPLE_CELLS, max_nnz=_AMBIENT_SAMPLE_NNZ
            )
            classifier = AmbientClassifier(QueryGraph(sample.take(np.flatnonzero(subsample_mask)), rng, cells.n_jobs))
            if (is_ambient := classifier(slice(None), sample)).any():
                ambient_classifier, rows, sample = (
                    classifier,
                    rows[~is_ambient],
                    sample.take(np.flatnonzero(~is_ambient), cells.n_jobs),
                )
                bin_counts = sample.count_columns(cells.n_jobs)
        return cls(cells, batches, ambient_classifier, sample, batches[rows], bin_counts, genes, rng)

    def find_ambient_barcodes(self) -> np.ndarray:
        """Return a mask (n_cells,) of the empty droplets. This requires one pass over the matrix."""
        if self.ambient_classifier is None:
            return np.zeros(self.cells.n_cells, dtype=bool)
        return np.concatenate(list(self.cells.map(self.ambient_classifier, "Finding empty droplets")))

    def compute_gene_weights(self, genes: Genes) -> sparse.csr_matrix:
        """Return the weights (genes x query bins) that ``pp.gene_activity`` uses."""
        weights = genes.compute_weights(self.cells.bins, self.genes)
        if not weights.nnz:
            raise ValueError(f"None of the query's regions lies near any of the model's {genes}.")
        return weights

    @cached_property
    def graph(self) -> QueryGraph:
        """The sample's neighbour graph, which all references share."""
        return QueryGraph(self.sample, self.rng, self.cells.n_jobs)

    @cached_property
    def pseudobulks(self) -> Pseudobulks:
        """The pseudobulk profiles of the graph's clusters."""
        return compute_pseudobulks(self.sample, self.graph, self.cells.n_jobs)

    @cached_property
    def is_promoter(self) -> np.ndarray:
        """A mask of the bins that contain a transcription start site."""
        return find_promoter_regions(self.cells.bins, self.genes)


@dataclass
class QueryBlock:
    """Consecutive cells of a query, which the scorers of all references receive."""

    rows: slice
    cells: BinaryCsr
    _embedded: dict[QueryGraph, tuple[np.ndarray, sparse.csr_matrix]] = field(default_factory=dict)

    def embed_cells(self, graph: QueryGraph) -> tuple[np.ndarray, sparse.csr_matrix]:
        """Return the cells' embedding and their transitions to the fitted cells, both computed once."""
        if graph not in self._embedded:
            fitted_rows, embedding = graph.transform(self.cells)
            self._embedded[graph] = embedding, graph.build_transition_rows(fitted_rows, embedding)
        return self._embedded[graph]


def _draw_sample(cells: BinnedMatrix, batches: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, BinaryCsr]:
    """Return the row indices and the matrix of a size-bounded sample of non-empty cells, in hash order."""
    order = sort_cells(cells, batches)
    depths, draw_mask = order.depths, partial(draw_bounded_sample, max_cells=_SAMPLE_CELLS, max_nnz=_SAMPLE_NNZ)
    mask = draw_mask(batches[order.rows], depths, rng)
    if not mask[depths > 0].all() and _UNFILTERED_MEAN_MEDIAN_RATIO * np.median(depths) <= depths.mean():
        # The inclusion probability is proportional to depth, and reaches 1 at the depth of a low-depth cell.
        thresholds = rng.random(len(depths)) * np.average(depths, weights=depths) / _UNFILTERED_MEAN_MEDIAN_RATIO
        mask = draw_mask(batches[order.rows], depths * (thresholds < depths), rng)
    if not mask.any():
        return order.rows[mask], BinaryCsr.from_matrix(np.zeros((0, len(cells.bins))))
    return order.rows[mask], cells.read_rows(order.rows[mask])
