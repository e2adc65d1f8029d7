"""From raw scores to probabilities. ``python -m benchmarks.calibration`` fits the parameters in calibration.json."""

import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..stacking import softmax
from .raw_scores import CellScores, SignatureScores

type Features = dict[str, np.ndarray]
type Coefficients = dict[str, float]

# Libraries of one study are about this far apart, so smaller distances do not differ in meaning.
MIN_DISTANCE = 0.01
# The standard deviation of a fit between studies, in units of its kind's scale.
_FIT_DEVIATION = 0.25
# Beyond this value, a difference in the misfit carries no further information.
_MAX_MISFIT = 0.6


class Calibration(NamedTuple):
    """Coefficients by feature name, and parameters by kind of reference."""

    scale: Coefficients
    """For each kind, the typical ``absolute_fit`` of a cell to its own type."""
    signature_type: dict[str, Coefficients]
    """For each kind."""
    signature_novelty: Coefficients
    cell_novelty: Coefficients
    signature_weight: Coefficients

    def calibrate_signature_scores(self, scores: SignatureScores, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """Return P(type | known), cells x types, and P(unknown)."""
        proba = softmax(apply_coefficients(self.signature_type[kind], compute_type_features(scores)))
        features = compute_novelty_features(scores, proba, self.scale[kind])
        return proba, expit(apply_coefficients(self.signature_novelty, features))

    def calibrate_cell_scores(self, scores: CellScores, distance: float) -> tuple[np.ndarray, np.ndarray]:
        """Return P(type | known) and P(unknown). The log-likelihoods were already calibrated on the reference."""
        features = compute_cell_novelty_features(scores.misfit, np.array(distance))
        return softmax(scores.log_likelihood), expit(apply_coefficients(self.cell_novelty, features))

    def compute_signature_weight(self, distance: float, *, same_peaks: bool) -> float:
        """Return the weight of the signature scorer against the cell scorer."""
        features = compute_weight_features(np.array(distance), np.array(same_peaks))
        return float(expit(apply_coefficients(self.signature_weight, features)))


@cache
def load_calibration() -> Calibration:
    """Return the parameters that ship with the package."""
    return Calibration(**json.loads((files(__package__) / "calibration.json").read_text(encoding="utf-8")))


def apply_coefficients(coefficients: Coefficients, features: Features) -> np.ndarray:
    """Return the linear combination of ``features``."""
    return np.asarray(sum(value * features[name] for name, value in coefficients.items()))


def compute_type_features(scores: SignatureScores) -> Features:
    """Return the predictors (cells x types) of the type."""
    z_scale = np.sqrt(scores.n_bins)[:, None] / 4
    return {
        "log_likelihood": np.arcsinh(scores.log_likelihood),
        "absolute_fit": np.arcsinh(scores.absolute_fit * z_scale),
        "partial_fit": np.arcsinh(scores.partial_fit * z_scale),
        "pattern_evidence": scores.pattern_evidence,
    }


def compute_novelty_features(scores: SignatureScores, proba: np.ndarray, scale: float | np.ndarray) -> Features:
    """Return the predictors of an unknown type: the fits of the cell to its probable types, in units of ``scale``.

    A correlation over n bins has a sampling variance of 1 / n, so the evidence of few bins shrinks toward the prior.
    """
    absolute_fit, partial_fit, marker_fit = (
        (proba * fits).sum(axis=1) / scale for fits in (scores.absolute_fit, scores.partial_fit, scores.marker_fit)
    )
    evidence = {
        "reliability": 1,
        "absolute_fit": absolute_fit,
        "heterogeneity": scores.heterogeneity,
        "query_heterogeneity": scores.query_heterogeneity,
        "partial_fit": partial_fit * scores.heterogeneity,
        "marker_fit": marker_fit * scores.heterogeneity,
        "log_fold_enrichment": (proba * scores.log_fold_enrichment).sum(axis=1) * scores.heterogeneity,
    }
    reliability = 1 / (1 + 1 / (scores.n_bins * (_FIT_DEVIATION * scale) ** 2))
    return {"intercept": np.ones_like(reliability)} | {name: reliability * values for name, values in evidence.items()}


def compute_cell_novelty_features(misfit: np.ndarray, distance: np.ndarray) -> Features:
    """Return the cell scorer's predictors of an unknown type."""
    return {
        "intercept": np.ones_like(misfit),
        "misfit": np.minimum(misfit, _MAX_MISFIT),
        "distance": distance,
    }


def compute_weight_features(distance: np.ndarray, same_peaks: np.ndarray) -> Features:
    """Return the predictors of the signature scorer's weight.

    On one peak set, novel types explain a large distance as well as another study does.
    """
    return {
        "intercept": np.ones_like(distance),
        "log_distance": np.log(distance + MIN_DISTANCE),
        "same_peaks": same_peaks * 1.0,
    }
