"""Patches that each substitute one stage function of the default method, to measure what the stage contributes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

from svmatac._base.binary_csr import BinaryCsr
from svmatac._features.pseudobulk import Pseudobulks, SmoothedProfiles
from svmatac._methods.adaptive import calibration, contrast_model
from svmatac._methods.adaptive.cell_scorer import scorer as cell_scorer
from svmatac._methods.stacking import StackingWeights, fit_stacking_weights

type Patch = AbstractContextManager[Any]


def _select_feature_spaces(*, profiles: bool, embedding: bool) -> Patch:
    mask = np.array([profiles, embedding])

    def fit_masked_weights(scores: np.ndarray, *args: Any) -> StackingWeights:
        stacking = fit_stacking_weights(scores * mask[:, None, None], *args)
        return stacking._replace(weights=stacking.weights * mask)

    return patch.object(cell_scorer, "fit_stacking_weights", fit_masked_weights)


def _disable_downsampling() -> Patch:
    return patch.object(cell_scorer, "downsample_to_depths", lambda cells, *_: (cells, np.arange(cells.n_rows)))


def _disable_pseudo_labels() -> Patch:
    build_profiles = cell_scorer._build_profiles

    def build_reference_profiles(reference: Any, sample: BinaryCsr, pseudo_labels: np.ndarray, *args: Any) -> Any:
        return build_profiles(reference, sample, np.full_like(pseudo_labels, -1), *args)

    return patch.object(cell_scorer, "_build_profiles", build_reference_profiles)


def _set_signature_weight(weight: float) -> Patch:
    return patch.object(calibration.Calibration, "compute_signature_weight", return_value=weight)


def _disable_smoothing() -> Patch:
    """Use each cluster's own counts, without those of its neighbours."""
    smooth_profiles = Pseudobulks.smooth_profiles

    def use_own_counts(pseudobulks: Pseudobulks, bins: np.ndarray) -> SmoothedProfiles:
        return smooth_profiles(pseudobulks._replace(adjacency=np.eye(len(pseudobulks.sizes))), bins)

    return patch.object(Pseudobulks, "smooth_profiles", use_own_counts)


def _disable_batch_offset() -> Patch:
    return patch.multiple(contrast_model, _INITIAL_OFFSET_FRACTION=0, _OFFSET_FRACTION=0)


def _disable_absolute_fit() -> Patch:
    """Remove the cluster fits from the predictors of the type. The predictors of novelty are unchanged."""
    compute_features = calibration.compute_type_features

    def compute_relative_features(*args: Any) -> calibration.Features:
        return compute_features(*args) | dict.fromkeys(("absolute_fit", "partial_fit"), np.zeros(1))

    return patch.object(calibration, "compute_type_features", compute_relative_features)


ABLATION_PATCHES: dict[str, Callable[[], Patch]] = {
    "profile features": partial(_select_feature_spaces, profiles=False, embedding=True),
    "embedding features": partial(_select_feature_spaces, profiles=True, embedding=False),
    "downsampling": _disable_downsampling,
    "pseudo-labels": _disable_pseudo_labels,
    "cell scorer": partial(_set_signature_weight, 1.0),
    "signature scorer": partial(_set_signature_weight, 0.0),
    "smoothing": _disable_smoothing,
    "batch offset": _disable_batch_offset,
    "absolute fit": _disable_absolute_fit,
}
