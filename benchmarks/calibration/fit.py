"""Penalized maximum-likelihood fit of the calibration to cached raw scores."""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from svmatac._methods.adaptive.calibration import (
    Calibration,
    Coefficients,
    Features,
    apply_coefficients,
    compute_cell_novelty_features,
    compute_novelty_features,
    compute_type_features,
    compute_weight_features,
)
from svmatac._methods.adaptive.raw_scores import SignatureScores
from svmatac._methods.posterior import NOVEL_PRIOR
from svmatac._methods.stacking import softmax

from .raw_scores import Table

# Two studies are seldom counted on one peak set.
_SHARED_PEAK_SET_WEIGHT = 0.1
_DESIGN_WEIGHTS = {
    "full": 1,
    "missing lineage": 1,
    "sorted": 0.5,
    "sorted, missing": 0.2,
    "ambient": 0.1,
    "foreign": 0.5,
}
# The studies' labels and their mapping contain errors, which must not dominate the likelihood.
_LABEL_NOISE = 0.02
_L2_PENALTY = 1e-5
# Each kind has few independent pairs, so its coefficients stay near the shared ones.
_KIND_PENALTY = 3e-3


def select_rows(table: Table, mask: np.ndarray) -> Table:
    return {name: values[mask] for name, values in table.items()}


def compute_row_weights(table: Table) -> np.ndarray:
    """Weight each pair of query and reference equally, and give the missing types their prior probability."""
    rows = pd.DataFrame({name: table[name] for name in ("pair", "design", "kind", "is_missing", "is_within_study")})
    weights = rows["design"].map(_DESIGN_WEIGHTS) / rows.groupby(["pair", "design"])["pair"].transform("size")
    groups = [rows["kind"], rows["is_within_study"]]
    totals = np.where(rows["is_missing"], NOVEL_PRIOR, 1 - NOVEL_PRIOR) * np.sqrt(
        weights.groupby(groups).transform("sum")
    )
    weights *= totals / weights.groupby([*groups, rows["is_missing"]]).transform("sum")
    return (weights / weights.sum()).to_numpy()


def get_signature_scores(table: Table) -> SignatureScores:
    return SignatureScores(*(table[name] for name in SignatureScores._fields))


def get_kind_values(table: Table, values: Coefficients) -> np.ndarray:
    return pd.Series(table["kind"]).map(values).to_numpy()


def predict_types(table: Table, calibration: Calibration) -> np.ndarray:
    """Return P(type | known) for each row."""
    features = compute_type_features(get_signature_scores(table))
    coefficients = pd.DataFrame(calibration.signature_type)[table["kind"]].T
    logits = sum(coefficients[[name]].to_numpy() * values for name, values in features.items())
    return softmax(np.where(table["is_type"], logits, -np.inf))


def predict_novelty(table: Table, calibration: Calibration, proba: np.ndarray) -> np.ndarray:
    """Return the signature scorer's P(unknown) for each row."""
    features = compute_novelty_features(get_signature_scores(table), proba, get_kind_values(table, calibration.scale))
    return expit(apply_coefficients(calibration.signature_novelty, features))


def _fit_type_coefficients(table: Table, weights: np.ndarray, prior: Coefficients | None) -> Coefficients:
    """Fit a conditional logit to rows of known types, shrunk toward ``prior`` if that is given."""
    features = compute_type_features(get_signature_scores(table))
    design, weights = np.stack(list(features.values())), weights / weights.sum()
    start, penalty = (
        (np.zeros(len(features)), _L2_PENALTY) if prior is None else (np.array([*prior.values()]), _KIND_PENALTY)
    )

    def compute_loss(vector: np.ndarray) -> tuple[float, np.ndarray]:
        proba = softmax(np.where(table["is_type"], np.tensordot(vector, design, 1), -np.inf))
        correct_proba = (proba * table["is_correct"]).sum(axis=1)
        slopes = (
            (weights / (correct_proba + _LABEL_NOISE))[:, None] * proba * (table["is_correct"] - correct_proba[:, None])
        )
        loss = -weights @ np.log(correct_proba + _LABEL_NOISE) + penalty * np.sum((vector - start) ** 2)
        return loss, 2 * penalty * (vector - start) - np.tensordot(design, slopes, 2)

    # A better fit never speaks against a type.
    result = minimize(compute_loss, start, jac=True, bounds=[(0, None)] * len(start), tol=1e-10)
    return dict(zip(features, result.x.round(3).tolist(), strict=True))


def _fit_logistic(features: Features, targets: np.ndarray, weights: np.ndarray) -> Coefficients:
    design = np.stack(list(features.values()), axis=1)
    model = LogisticRegression(alpha=2 * _L2_PENALTY, fit_intercept=False, solver="newton-cholesky", tol=1e-8)
    return dict(
        zip(features, model.fit(design, targets, weights / weights.sum()).coef_[0].round(3).tolist(), strict=True)
    )


def _fit_signature_calibration(table: Table) -> Calibration:
    weights, is_known = compute_row_weights(table), ~table["is_missing"]
    kind_masks = {str(kind): table["kind"] == kind for kind in np.unique(table["kind"])}
    own_fit = np.where(table["is_correct"], table["absolute_fit"], 0).max(axis=1)
    scale = {
        kind: round(float(np.average(own_fit, weights=weights * mask * is_known)), 3)
        for kind, mask in kind_masks.items()
    }
    shared = _fit_type_coefficients(select_rows(table, is_known), weights[is_known], None)
    signature_type = {
        kind: _fit_type_coefficients(select_rows(table, mask & is_known), weights[mask & is_known], shared)
        for kind, mask in kind_masks.items()
    }
    calibration = Calibration(scale, signature_type, {}, {}, {})
    features = compute_novelty_features(
        get_signature_scores(table), predict_types(table, calibration), get_kind_values(table, scale)
    )
    return calibration._replace(signature_novelty=_fit_logistic(features, ~is_known, weights))


def fit_calibration(table: Table) -> Calibration:
    """Fit the signature scorer across studies, and the cell scorer within studies.

    The weight between the two is the probability that query and reference come from different studies.
    """
    calibration = _fit_signature_calibration(select_rows(table, ~table["is_within_study"]))
    cells = select_rows(table, table["kind"] == "atac_cells")
    weights, is_within_study = compute_row_weights(cells), cells["is_within_study"]
    weight_features = compute_weight_features(cells["distance"], cells["same_peaks"])
    pair_weights = np.where(cells["same_peaks"] & ~is_within_study, _SHARED_PEAK_SET_WEIGHT, 1)
    signature_weight = _fit_logistic(weight_features, ~is_within_study, weights * pair_weights)
    cell_weights = weights * is_within_study * expit(-apply_coefficients(signature_weight, weight_features))
    novelty_features = compute_cell_novelty_features(cells["misfit"], cells["distance"])
    cell_novelty = _fit_logistic(novelty_features, cells["is_missing"], cell_weights)
    return calibration._replace(cell_novelty=cell_novelty, signature_weight=signature_weight)
