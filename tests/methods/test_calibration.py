from typing import get_args

import numpy as np
import pandas as pd
import pytest

from benchmarks.calibration.fit import fit_calibration
from benchmarks.calibration.raw_scores import read_cache
from svmatac._methods.adaptive.calibration import load_calibration
from svmatac._methods.adaptive.raw_scores import SignatureScores
from svmatac._methods.posterior import NOVEL_PRIOR
from svmatac._references.signatures import ReferenceKind


def test_stored_calibration_matches_refit_from_raw_scores():
    stored, refitted = (
        pd.json_normalize(calibration._asdict()).iloc[0].to_dict()
        for calibration in (load_calibration(), fit_calibration(read_cache()))
    )
    # The optimizer's last iterations depend on the BLAS library.
    assert stored == pytest.approx(refitted, rel=0.02, abs=0.02)


@pytest.mark.parametrize("group", ["scale", "signature_type"])
def test_every_reference_kind_is_calibrated(group):
    assert getattr(load_calibration(), group).keys() == set(get_args(ReferenceKind.__value__))


def test_novelty_of_a_poor_fit_approaches_the_prior_as_bins_decrease():
    n_bins = np.array([100_000, 1000, 10.0])
    scores = SignatureScores(*np.zeros((6, 3, 2)), *np.full((2, 3), 0.7), n_bins)
    novelty = load_calibration().calibrate_signature_scores(scores, "rna")[1]
    assert novelty[0] > novelty[1] > novelty[2]
    assert novelty[0] > 0.8
    assert novelty[2] == pytest.approx(NOVEL_PRIOR, abs=0.08)
