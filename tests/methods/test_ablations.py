"""Ablation tests: each component of the default method has a scenario that fails without it."""

import anndata
import numpy as np
import pytest
from assertions import compute_accuracy
from synthetic_cells import N_PEAKS, simulate_cells, simulate_profiles

import svmatac as sv
from benchmarks.accuracy.ablations import ABLATION_PATCHES


def simulate_many_similar_types(rng):
    profiles = simulate_profiles(rng, 40, share=0.08)
    return simulate_cells(rng, profiles, 25, 800), simulate_cells(rng, profiles, 5, 800)


def simulate_multimodal_type(rng):
    profiles = simulate_profiles(rng, 5, share=0.3)
    profiles /= profiles.sum(axis=1, keepdims=True)
    profiles = np.vstack([profiles, profiles[:4].mean(axis=0)])
    return [simulate_cells(rng, profiles, [40] * 5 + [160], 700, names="aaaabc") for _ in range(2)]


def simulate_low_depth_query(rng):
    profiles = simulate_profiles(rng, 6)
    return simulate_cells(rng, profiles, 60, 3000), simulate_cells(rng, profiles, 30, 80)


def simulate_small_reference(rng):
    profiles = simulate_profiles(rng, 40, share=0.1)
    return simulate_cells(rng, profiles, 10, 700), simulate_cells(rng, profiles, 40, 700)


def simulate_cross_study_query(rng):
    profiles = simulate_profiles(rng, 5)
    return simulate_cells(rng, profiles, 60, 600), simulate_cells(
        rng, profiles * rng.lognormal(0, 1.6, N_PEAKS), 60, 600
    )


def simulate_shallow_sorted_study(rng):
    profiles = simulate_profiles(rng, 8, share=0.2)
    reference = simulate_cells(rng, profiles, 60, 600)[:, :1700].copy()
    return reference, simulate_cells(rng, profiles * rng.lognormal(0, 1.2, N_PEAKS), [200] + [0] * 7, 15)


def simulate_type_biased_study(rng):
    profiles = simulate_profiles(rng, 4, share=0.3)
    bias = rng.lognormal(0, 1, N_PEAKS) * (profiles[0] / profiles[1:].mean(axis=0)) ** 1.2
    return simulate_cells(rng, profiles, 60, 800)[:, :1700].copy(), simulate_cells(rng, profiles * bias, 60, 800)


def simulate_sorted_study(rng):
    profiles = simulate_profiles(rng, 5, share=0.1)
    query = simulate_cells(rng, profiles * rng.lognormal(0, 1, N_PEAKS), [0, 0, 200, 0, 0], 600)
    return simulate_cells(rng, profiles, 60, 600)[:, :1700].copy(), query


SCENARIOS = {
    "profile features": simulate_many_similar_types,
    "embedding features": simulate_multimodal_type,
    "downsampling": simulate_low_depth_query,
    "pseudo-labels": simulate_small_reference,
    "cell scorer": simulate_small_reference,
    "signature scorer": simulate_cross_study_query,
    "smoothing": simulate_shallow_sorted_study,
    "batch offset": simulate_type_biased_study,
    "absolute fit": simulate_sorted_study,
}


@pytest.mark.parametrize("component", ABLATION_PATCHES)
def test_disabling_component_lowers_accuracy(component):
    reference, query = SCENARIOS[component](np.random.default_rng(0))
    model = sv.tl.train(reference, "cell_type")
    sv.tl.classify(query, model, key_added="with", check_genome=False)
    with ABLATION_PATCHES[component]():
        sv.tl.classify(query, model, key_added="without", check_genome=False)
    column = "best" if component in ("downsampling", "signature scorer") else "label"
    accuracy, ablated_accuracy = (compute_accuracy(query, f"{key}_{column}") for key in ("with", "without"))
    assert accuracy > max(ablated_accuracy + 0.04, 0.6)


def test_batch_key_fits_offset_per_batch():
    rng = np.random.default_rng(0)
    profiles = simulate_profiles(rng, 4, share=0.3)
    biases = [rng.lognormal(0, 1, N_PEAKS) * (profiles[0] / profiles[1]) ** power for power in (0.56, -0.56)]
    query = anndata.concat(
        [simulate_cells(rng, profiles * bias, 60, 800) for bias in biases], label="batch", index_unique="-"
    )
    model = sv.tl.train(simulate_cells(rng, profiles, 60, 800)[:, :1700].copy(), "cell_type")
    sv.tl.classify(query, model, key_added="pooled", check_genome=False)
    sv.tl.classify(query, model, batch_key="batch", check_genome=False)
    assert compute_accuracy(query) > max(compute_accuracy(query, "pooled_best") + 0.1, 0.85)
