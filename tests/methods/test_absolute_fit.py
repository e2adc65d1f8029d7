from unittest.mock import patch

import numpy as np
import pytest
import simulated_tissue
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from synthetic_cells import N_PEAKS, simulate_cells, simulate_profiles

import svmatac as sv
from svmatac._features.pseudobulk import Pseudobulks
from svmatac._methods.adaptive import absolute_fit
from svmatac._methods.adaptive.calibration import Calibration
from svmatac._references.signatures import TypeSignatures

N_CLUSTERS, N_TYPES, N_BINS = 5, 4, 600


def compute_residuals(rows, covariates):
    return rows - np.linalg.lstsq(covariates.T, rows.T)[0].T @ covariates


@given(st.integers(0, 2**32), st.sampled_from([np.asarray, sparse.csr_array]))
def test_absolute_fit_and_fold_enrichment_match_dense_least_squares(seed, convert):
    rng = np.random.default_rng(seed)
    enrichment = (rng.random((N_TYPES, N_BINS)) < 0.2) * rng.random((N_TYPES, N_BINS), np.float32)
    base_levels, sizes = rng.lognormal(-3, 0.7, N_BINS), rng.integers(20, 80, N_CLUSTERS)
    rates = (base_levels * (1 + 3 * enrichment[np.arange(N_CLUSTERS) % N_TYPES])).clip(max=1)
    counts = rng.binomial(sizes[:, None], rates).astype(np.float32)
    adjacency = 0.8 * np.eye(N_CLUSTERS) + 0.2 * rng.dirichlet(np.ones(N_CLUSTERS), N_CLUSTERS)
    weights, bins = rng.dirichlet(np.ones(N_CLUSTERS)), np.flatnonzero(rng.random(N_BINS) < 0.8)
    # The last covariate is collinear with the first and the intercept.
    background = [base_levels[bins], np.log(base_levels[bins]), 2 * base_levels[bins] + 1]

    fits = absolute_fit.compute_cluster_fits(
        TypeSignatures(bins, None, convert(enrichment[:, bins]), background),
        Pseudobulks(counts, sizes, None, adjacency, weights).smooth_profiles(bins),
    )

    counts = counts[:, bins].astype(float)
    smoothing = adjacency / sizes
    smoothing /= (smoothing @ counts).mean(axis=1, keepdims=True)
    bin_variances = weights @ smoothing @ counts + absolute_fit._PSEUDOCOUNT
    covariates = np.array([np.ones(len(bins)), *background])
    cluster_residuals = compute_residuals(smoothing @ counts / np.sqrt(bin_variances), covariates)
    type_residuals = compute_residuals(enrichment[:, bins], covariates)
    binomial_variances = counts * (sizes[:, None] - counts) / (sizes[:, None] - 1)
    noise_fractions = (smoothing**2 @ binomial_variances / bin_variances).sum(axis=1) / (cluster_residuals**2).sum(
        axis=1
    )
    attenuation = np.sqrt(1 - np.minimum(noise_fractions, absolute_fit._MAX_NOISE_FRACTION))
    expected = np.corrcoef(cluster_residuals, type_residuals)[:N_CLUSTERS, N_CLUSTERS:] / attenuation[:, None]
    np.testing.assert_allclose(fits.absolute_fit, expected, atol=2e-3)

    profiles, type_weights = smoothing @ counts, enrichment[:, bins] ** 2
    observed, fitted = (
        values @ type_weights.T / type_weights.sum(axis=1) + absolute_fit._PSEUDOCOUNT
        for values in (profiles, profiles - compute_residuals(profiles, covariates))
    )
    np.testing.assert_allclose(fits.log_fold_enrichment, np.log(observed / fitted), atol=2e-3)


def compute_mean_fits(query, model, cell_type):
    """Return {reference type: mean absolute fit of the cells of `cell_type`}, for a query of one block."""
    calibrate = Calibration.calibrate_signature_scores
    with patch.object(Calibration, "calibrate_signature_scores", autospec=True, side_effect=calibrate) as spy:
        sv.tl.classify(query := query.copy(), model, genes=simulated_tissue.create_genes(), check_genome=False)
    fits = spy.call_args.args[1].absolute_fit[(query.obs["cell_type"] == cell_type).to_numpy()]
    return dict(zip(model.classes, fits.mean(axis=0), strict=True))


@pytest.mark.parametrize("kind", ["bulk", "rna", "markers", "marker regions"])
@pytest.mark.parametrize("side", ["query", "sorted query", "reference"])
def test_absolute_fit_is_stable_when_other_types_are_removed(kind, side):
    query, model, removed_types = simulated_tissue.create_query(), simulated_tissue.train_model(kind, None), ["B", "NK"]
    fits = compute_mean_fits(query, model, "Monocyte")
    if side == "reference":
        model = simulated_tissue.train_model(kind, None, removed_types)
    else:
        cell_types = query.obs["cell_type"]
        query = query[cell_types == "Monocyte" if side == "sorted query" else ~cell_types.isin(removed_types)]
    reduced_fits = compute_mean_fits(query, model, "Monocyte")
    assert max(reduced_fits, key=reduced_fits.get) == "Monocyte"
    assert reduced_fits["Monocyte"] == pytest.approx(fits["Monocyte"], rel=0.4 if side == "sorted query" else 0.25)


def test_absolute_fit_is_low_for_foreign_type_and_corrected_for_depth():
    rng = np.random.default_rng(0)
    profiles = simulate_profiles(rng, 7, share=0.3)
    model = sv.tl.train_profiles(simulate_cells(rng, profiles[:6], 3, 50 * N_PEAKS), "cell_type", logged=False)
    deep, shallow = (simulate_cells(rng, profiles, 80, depth) for depth in (600, 150))
    own_fit = compute_mean_fits(deep, model, "0")["0"]
    assert max(compute_mean_fits(deep, model, "6").values()) < 0.25 * own_fit
    assert compute_mean_fits(shallow, model, "0")["0"] == pytest.approx(own_fit, rel=0.2)
