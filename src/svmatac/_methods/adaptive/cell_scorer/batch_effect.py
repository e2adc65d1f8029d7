"""Estimation of the shift that all types of a batch share, without assuming the batch's composition."""

from typing import NamedTuple

import numpy as np

from ...._base.neighbours import find_nearest_neighbours, normalize_rows
from ..embedded_cells import MIN_POPULATION_CELLS

_MIN_POPULATION_FRACTION = 0.01
_MEDIAN_ITERATIONS = 30
_PURITY_NEIGHBOURS = 5
# A type with a lower fraction of neighbours of the same type consists of misclassified cells of other types.
_MIN_NEIGHBOUR_PURITY = 0.4
_HALF_WEIGHT_CELLS = 10
# More than the weight of one type, so that a single novel type is never taken for a batch effect.
_ZERO_SHIFT_WEIGHT = 1.55


class BatchEffect(NamedTuple):
    """The shift, the types that it was estimated from, and their weights from 0 to 1."""

    shift: np.ndarray
    types: np.ndarray
    weights: np.ndarray


def estimate_batch_effect(
    embedding: np.ndarray, types: np.ndarray, reference: np.ndarray, reference_types: np.ndarray, n_jobs: int | None
) -> BatchEffect:
    """Return the geometric median of the types' shifts and of the zero vector.

    A novel type is also far from its nearest known type, but in a direction of its own, which the median ignores.
    """
    weights = _compute_population_weights(embedding, types, n_jobs)
    codes = np.intersect1d(np.flatnonzero(weights), reference_types)
    shifts = [embedding[types == code].mean(axis=0) - reference[reference_types == code].mean(axis=0) for code in codes]
    sizes = np.bincount(types)[codes]
    shift_weights = np.append(weights[codes] * sizes / (sizes + _HALF_WEIGHT_CELLS), _ZERO_SHIFT_WEIGHT)
    shift = compute_geometric_median(np.array([*shifts, np.zeros(embedding.shape[1])]), shift_weights)
    return BatchEffect(shift, codes, weights[codes])


def _compute_population_weights(embedding: np.ndarray, types: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Weight each type by its neighbour purity. A hard threshold would let a few cells flip the shift."""
    sizes = np.bincount(types)
    is_population = sizes >= max(MIN_POPULATION_CELLS, _MIN_POPULATION_FRACTION * len(types))
    if not is_population.any():
        return np.zeros(len(sizes))
    directions = normalize_rows(embedding)
    neighbours = find_nearest_neighbours(directions, directions, _PURITY_NEIGHBOURS + 1, n_jobs).index[:, 1:]
    purity = np.bincount(types, (types[neighbours] == types[:, None]).mean(axis=1)) / np.maximum(sizes, 1)
    weights = np.interp(purity, [_MIN_NEIGHBOUR_PURITY, 1 - _MIN_NEIGHBOUR_PURITY / 2], [0, 1]) * is_population
    return np.where(sizes == sizes.max(), 1, weights)


def compute_geometric_median(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the point that minimizes the weighted sum of distances, by Weiszfeld's iteration."""
    median = np.average(points, axis=0, weights=weights)
    for _ in range(_MEDIAN_ITERATIONS):
        median = np.average(points, axis=0, weights=weights / (np.linalg.norm(points - median, axis=1) + 1e-9))
    return median
