import re

import anndata
import numpy as np
import pytest
from assertions import compute_accuracy
from synthetic_cells import N_PEAKS, simulate_cells, simulate_profiles

import svmatac as sv


@pytest.fixture
def profiles():
    return simulate_profiles(np.random.default_rng(0), 7, share=0.3)


@pytest.mark.parametrize(
    ("sizes", "depth", "verdict", "reason_pattern"),
    [
        ([40, 40, 40, 40, 0, 0, 0], 600, "good", "^$"),
        ([40, 40, 40, 40, 110, 0, 0], 600, "doubtful", "No reference type fits (39|4[0-2])%"),
        ([40, 40, 40, 40, 30, 0, 0], 600, "good", "^No reference type fits 1[4-7]%"),
        ([0, 0, 0, 0, 50, 50, 50], 600, "poor", "No reference type fits (9[7-9]|100)%"),
        ([40, 40, 40, 40, 0, 0, 0], 2, "poor", "no single type is probable"),
    ],
)
def test_verdict_and_reasons_are_stored_and_logged(profiles, sizes, depth, verdict, reason_pattern, caplog):
    rng = np.random.default_rng(1)
    query = simulate_cells(rng, profiles, sizes, depth)
    with caplog.at_level("INFO", "svmatac"):
        sv.tl.classify(query, sv.tl.train(simulate_cells(rng, profiles[:4], 60, 600), "cell_type"))
    assert query.uns["svmatac"]["verdict"] == verdict
    assert re.search(reason_pattern, " ".join(query.uns["svmatac"]["reasons"]))
    assert f"Verdict: {verdict}." in caplog.text


def test_confidence_decreases_with_distance_from_reference(profiles):
    rng, mean_confidences = np.random.default_rng(1), []
    model = sv.tl.train(simulate_cells(rng, profiles, 60, 600)[:, :1700].copy(), "cell_type")
    for distance in (0, 1, 2):
        query = simulate_cells(
            rng, profiles ** (1 - 0.3 * distance) * rng.lognormal(0, 0.7 * distance, N_PEAKS), 40, 400
        )
        sv.tl.classify(query, model, check_genome=False)
        mean_confidences.append(query.obs["svmatac_confidence"].mean())
        assert query.obs["svmatac_label_confidence"].mean() < compute_accuracy(query, "svmatac_label") + 0.05
    assert min(mean_confidences[:2]) > mean_confidences[2] + 0.3


def test_empty_reasons_round_trip_through_h5ad_and_zarr(profiles, tmp_path):
    rng = np.random.default_rng(1)
    query = simulate_cells(rng, profiles, 20, 600)
    sv.tl.classify(query, sv.tl.train(simulate_cells(rng, profiles, 30, 600), "cell_type", method="plain"))
    query.write_h5ad(tmp_path / "query.h5ad")
    query.write_zarr(tmp_path / "query.zarr")
    for loaded in (anndata.read_h5ad(tmp_path / "query.h5ad"), anndata.read_zarr(tmp_path / "query.zarr")):
        assert (loaded.uns["svmatac"]["verdict"], list(loaded.uns["svmatac"]["reasons"])) == ("good", [])


@pytest.mark.parametrize(("depth", "n_novel_cells"), [(600, 0), (600, 100), (30, 0), (10, 0)])
def test_expected_accuracy_estimates_fraction_of_correct_labels(profiles, depth, n_novel_cells):
    rng = np.random.default_rng(2)
    query = simulate_cells(rng, profiles[:5], [100] * 4 + [n_novel_cells], depth)
    sv.tl.classify(query, sv.tl.train(simulate_cells(rng, profiles[:4], 100, 600), "cell_type"))
    cells = query[query.obs["svmatac_quality"].isin(["ok", "doublet"])]
    assert query.uns["svmatac"]["expected_accuracy"] == pytest.approx(compute_accuracy(cells, "svmatac_label"), abs=0.1)


def test_poor_batch_is_named_and_prevents_good_verdict(profiles):
    rng = np.random.default_rng(1)
    query = simulate_cells(rng, profiles[:5], [70] * 4 + [40], 600)
    query.obs["sample"] = np.where(query.obs["cell_type"] == "4", "foreign", "matched")
    sv.tl.classify(query, sv.tl.train(simulate_cells(rng, profiles[:4], 60, 600), "cell_type"), batch_key="sample")
    record = query.uns["svmatac"]
    assert (record["verdict"], record["batch_verdicts"]) == ("doubtful", {"foreign": "poor", "matched": "good"})
    assert "'poor' for the samples 'foreign'" in record["reasons"][0]


def test_coverage_is_reported_for_each_reference(profiles):
    rng = np.random.default_rng(1)
    full, partial = simulate_cells(rng, profiles, 40, 600), simulate_cells(rng, profiles, 30, 600)
    partial.var_names = [
        name if index % 20 == 0 else name.replace("chr1", "chr2") for index, name in enumerate(partial.var_names)
    ]
    model = sv.tl.combine([sv.tl.train(cells, "cell_type") for cells in (full, partial)])
    sv.tl.classify(query := simulate_cells(rng, profiles, 20, 600), model, check_genome=False)
    record, counts = query.uns["svmatac"], partial.X.getnnz(axis=0)
    assert record["reference_coverage"] == pytest.approx(
        {"280 cells": 1, "210 cells": counts[::20].sum() / counts.sum()}, abs=0.01
    )
    assert record["coverage"] == pytest.approx(1, abs=0.01)
    (reason,) = (reason for reason in record["reasons"] if "cover only" in reason)
    assert "in its reference of 210 cells" in reason
