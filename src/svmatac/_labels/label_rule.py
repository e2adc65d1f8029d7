"""The rule that turns probabilities into labels."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from .._matrix.accessor import UNKNOWN
from .._methods.posterior import Posterior, adapt_novelty
from .._model.ontology import Ontology

CONFIDENT_PROBABILITY = 0.75
"""A name of this probability, given a known type, is preferred to a more specific but less probable one."""
_CELLS_PER_CHUNK = 20_000


class Labels(NamedTuple):
    """One row per cell."""

    label: pd.Categorical
    label_confidence: np.ndarray
    """The probability of the label, which is 0 for "unknown"."""
    best_confidence: np.ndarray
    """The probability of the most probable type."""


def assign_labels(
    posterior: Posterior, is_cell: np.ndarray, classes: list[str], ontology: Ontology, max_novelty: float
) -> Labels:
    """Name each cell whose novelty is at most ``max_novelty``.

    A type or ancestor is a candidate if P(known) x P(node | known) reaches ``1 - max_novelty``, with P(known) under
    the query's own fraction of novel cells. The label is the most specific candidate that is also confident, or else
    the most specific candidate. Without any candidate, the best type still serves if it reaches that probability
    together with its close relatives.
    """
    all_nodes, is_descendant = ontology.build_descendant_matrix(classes)
    class_counts = is_descendant.sum(axis=1)
    # An ancestor of only one class is never more specific than that class.
    is_used = (np.arange(len(all_nodes)) < len(classes)) | (class_counts > 1)
    nodes, descendants = np.array(all_nodes, dtype=object)[is_used], is_descendant[is_used].T.astype(np.float32)
    # Of two nodes above the same classes, the one with more ancestors is more specific.
    ancestor_counts = np.array([len(ontology.get_ancestors(name)) for name in nodes])
    generality = np.unique(
        np.c_[class_counts[is_used], -ancestor_counts * (class_counts[is_used] > 1)], axis=0, return_inverse=True
    )[1]
    adapted_known, min_probability = 1 - adapt_novelty(posterior.novelty, is_cell), 1 - max_novelty
    is_nameable = is_cell & (posterior.novelty <= max_novelty)
    codes, confidence = np.empty(len(is_cell), np.int64), np.empty(len(is_cell), np.float32)
    for start in range(0, len(is_cell), _CELLS_PER_CHUNK):
        rows = slice(start, start + _CELLS_PER_CHUNK)
        proba, known = posterior.proba[rows], adapted_known[rows]
        node_proba = np.minimum(proba @ descendants, 1) if ontology.edges else proba
        is_candidate = known[:, None] * node_proba >= min_probability
        is_confident = is_candidate & (node_proba >= CONFIDENT_PROBABILITY)
        is_eligible = np.where(is_confident.any(axis=1, keepdims=True), is_confident, is_candidate)
        has_candidate = is_eligible.any(axis=1)
        most_specific = np.where(is_eligible, generality - node_proba / 2, np.inf).argmin(axis=1)
        chosen = np.where(has_candidate, most_specific, proba.argmax(axis=1))
        is_named = (has_candidate | (known * posterior.related_proba[rows] >= min_probability)) & is_nameable[rows]
        codes[rows] = np.where(is_named, chosen, len(nodes))
        confidence[rows] = is_named * known * node_proba[np.arange(len(chosen)), chosen]
    label = pd.Categorical.from_codes(codes, pd.Index([*nodes, UNKNOWN], dtype=object))
    return Labels(label, confidence, adapted_known * posterior.proba.max(axis=1))
