"""Query cells with provisional types, as the input of novelty and doublet detection."""

from typing import NamedTuple

import numpy as np

MIN_POPULATION_CELLS = 5


class EmbeddedCells(NamedTuple):
    """One row per cell."""

    embedding: np.ndarray
    depths: np.ndarray
    types: np.ndarray
    batches: np.ndarray
