"""The misfit of a cell and its neighbours to the reference."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...._base.neighbours import Neighbours, find_nearest_neighbours, normalize_rows
from ..embedded_cells import EmbeddedCells
from .batch_effect import BatchEffect, estimate_batch_effect
from .distributions import CrossValidatedFit, TypeDistributions

NOVEL_MISFIT = 0.33
"""About 1 % of the cells of known types exceed this."""
_TYPICAL_NEIGHBOURS, _MAX_NEIGHBOURS, _SMOOTHING_NEIGHBOURS = 10, 40, 15
_DIFFUSION_STEPS = 5
_TYPE_SIZE_PSEUDOCOUNT = 5
# The ratio of neighbour distances finds novel types better than the Mahalanobis distance, but is noisier.
_NEIGHBOUR_RATIO_WEIGHT = 0.7
# A few populations may all be novel, so their misfit is attributed to the batch only in part.
_HALF_WEIGHT_POPULATIONS = 1.5


class _RawMisfit(NamedTuple):
    values: np.ndarray
    neighbours: np.ndarray
    is_close: np.ndarray

    def diffuse_values(self) -> np.ndarray:
        """Average the sample's values repeatedly over mutual neighbours, which keeps a small population apart."""
        n_cells, n_neighbours = self.neighbours.shape
        csr_arrays = self.is_close.ravel() * 1.0, self.neighbours.ravel(), np.arange(n_cells + 1) * n_neighbours
        adjacency = sparse.csr_array(csr_arrays, (n_cells, n_cells))
        adjacency, values = adjacency.minimum(adjacency.T) + sparse.eye_array(n_cells), self.values
        for _ in range(_DIFFUSION_STEPS):
            values = adjacency @ values / adjacency.sum(axis=1)
        return values

    def smooth(self, sample_values: np.ndarray) -> np.ndarray:
        """Average over each cell, its close neighbours, and one pseudo-neighbour at 0 that damps isolated cells."""
        return (self.values + (sample_values[self.neighbours] * self.is_close).sum(axis=1)) / (
            self.is_close.sum(axis=1) + 2
        )


@dataclass(frozen=True)
class MisfitScorer:
    """Cells of a missing type are closer to each other than to the reference, and outside its distributions.

    A batch effect does the same to every type. So each batch's shift is removed first, and the misfit of its
    best-fitting type is subtracted afterwards.
    """

    distributions: TypeDistributions
    median_distance: float
    reference_directions: np.ndarray
    sample_directions: np.ndarray
    size_ratios: np.ndarray
    """For each type, the reference's cells per query cell."""
    shifts: np.ndarray
    sample_misfit: np.ndarray
    baselines: np.ndarray

    def compute_directions(self, embedding: np.ndarray, batches: np.ndarray) -> np.ndarray:
        """Return the unit rows of ``embedding`` without the batch shifts."""
        return normalize_rows(embedding - self.shifts[batches])

    def score(self, cells: EmbeddedCells) -> np.ndarray:
        """Return the misfit of cells that are not in the sample."""
        return (
            self.compute_raw_misfit(cells, 1, is_sample=False).smooth(self.sample_misfit)
            - self.baselines[cells.batches]
        )

    def compute_raw_misfit(self, cells: EmbeddedCells, n_jobs: int | None, *, is_sample: bool) -> _RawMisfit:
        """Return each cell's own misfit and its neighbours in the sample."""
        directions = self.compute_directions(cells.embedding, cells.batches)
        in_reference = find_nearest_neighbours(directions, self.reference_directions, _MAX_NEIGHBOURS, n_jobs)
        in_query = find_nearest_neighbours(directions, self.sample_directions, _MAX_NEIGHBOURS + 1, n_jobs)
        if is_sample:
            in_query = Neighbours(in_query.index[:, 1:], in_query.distance[:, 1:])
        log_ratios = np.zeros(len(cells.types))
        if in_query.index.shape[1]:
            # The side with more cells of the type contributes more neighbours, so that abundance is not novelty.
            ratios = self.size_ratios[cells.types]
            counts = np.round(_TYPICAL_NEIGHBOURS * np.sqrt(ratios)).clip(1, in_reference.index.shape[1])
            log_ratios = np.log(
                _compute_mean_distance(in_reference, counts) / _compute_mean_distance(in_query, counts / ratios)
            )
        distances = self.distributions.evaluate(cells.embedding - self.shifts[cells.batches], cells.depths, n_jobs)[1]
        log_distances = np.log((distances.min(axis=1) + 1e-6) / (self.median_distance + 1e-6))
        radius = in_reference.distance[:, :_SMOOTHING_NEIGHBOURS][:, -1:]
        neighbours, neighbour_distances = (values[:, : _SMOOTHING_NEIGHBOURS - 1] for values in in_query)
        values = _NEIGHBOUR_RATIO_WEIGHT * log_ratios + (1 - _NEIGHBOUR_RATIO_WEIGHT) * log_distances
        return _RawMisfit(values, neighbours, neighbour_distances <= radius)


def fit_misfit_scorer(
    reference: np.ndarray,
    reference_types: np.ndarray,
    fit: CrossValidatedFit,
    sample: EmbeddedCells,
    n_batches: int,
    n_jobs: int | None,
) -> tuple[MisfitScorer, np.ndarray]:
    """Fit to the embeddings of the ``reference`` and the query's ``sample``. Also return the sample's misfit."""
    n_types = len(fit.distributions.centres)
    reference_sizes, query_sizes = (
        np.bincount(types, minlength=n_types) + _TYPE_SIZE_PSEUDOCOUNT for types in (reference_types, sample.types)
    )
    batch_rows = [np.flatnonzero(sample.batches == batch) for batch in range(n_batches)]
    effects = [
        estimate_batch_effect(sample.embedding[rows], sample.types[rows], reference, reference_types, n_jobs)
        for rows in batch_rows
    ]
    shifts = np.array([effect.shift for effect in effects])
    scorer = MisfitScorer(
        fit.distributions,
        np.median(fit.distances.min(axis=1)),
        normalize_rows(reference),
        normalize_rows(sample.embedding - shifts[sample.batches]),
        reference_sizes / query_sizes,
        shifts,
        sample_misfit=np.zeros(0),
        baselines=np.zeros(0),
    )
    raw_misfit = scorer.compute_raw_misfit(sample, n_jobs, is_sample=True)
    diffused = raw_misfit.diffuse_values()
    misfit = raw_misfit.smooth(diffused)
    baselines = np.array(
        [
            _compute_baseline(misfit[rows], sample.types[rows], effect)
            for rows, effect in zip(batch_rows, effects, strict=True)
        ]
    )
    return replace(scorer, sample_misfit=diffused, baselines=baselines), misfit - baselines[sample.batches]


def _compute_mean_distance(neighbours: Neighbours, counts: np.ndarray) -> np.ndarray:
    counts = np.round(counts).clip(1, neighbours.index.shape[1]).astype(np.int64)
    return neighbours.distance.cumsum(axis=1)[np.arange(len(counts)), counts - 1] / counts + 1e-4


def _compute_baseline(misfit: np.ndarray, types: np.ndarray, effect: BatchEffect) -> float:
    """Return the misfit of the best-fitting population, shrunk toward 0 if there are few populations."""
    medians = np.array([np.median(misfit[types == code]) for code in effect.types])
    min_misfit = min(medians + (1 - effect.weights) * NOVEL_MISFIT, default=0)
    return max(min_misfit, 0) * effect.weights.sum() / (effect.weights.sum() + _HALF_WEIGHT_POPULATIONS)
