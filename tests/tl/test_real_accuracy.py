"""Regression thresholds for the default method on real data."""

import importlib

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from assertions import compute_accuracy, compute_agreement
from scipy import sparse

import svmatac as sv


@pytest.fixture(scope="module")
def schep_model(read_dataset):
    return sv.tl.train(read_dataset("atac/schep2017_celllines"), "cell_type")


@pytest.fixture
def import_tool(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "tools")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return importlib.import_module


def get_labels_of_type(adata, cell_type):
    return adata.obs.loc[adata.obs["cell_type"] == cell_type, "svmatac_label"]


def test_benchmark_meets_accuracy_calibration_and_novelty_thresholds(shared, import_tool):
    transfer, novelty = import_tool("score").score(import_tool("tasks"), shared / "tools/peers.tsv")
    assert transfer["accuracy"].mean() >= 0.79
    assert transfer["macro_f1"].mean() >= 0.70
    assert (transfer["accuracy"] >= transfer["best peer on task"] - 0.02).all()
    assert transfer["ece"].median() <= 0.06
    assert novelty["auroc"].mean() >= 0.97
    assert novelty["caught"].mean() >= 0.8
    assert pd.concat([transfer, novelty])["rejected"].mean() <= 0.03


def test_small_and_single_type_queries_match_full_query(schep_halves):
    model, full = sv.tl.train(schep_halves[0].copy(), "cell_type"), schep_halves[1].copy()
    sv.tl.classify(full, model)
    shuffled = np.random.default_rng(0).permutation(full.n_obs)
    by_type = list(full.obs.groupby("cell_type", observed=True).indices.values())
    for subsets in (shuffled[:30].reshape(-1, 1), shuffled[:96].reshape(-1, 12), by_type):
        agreements = []
        for rows in subsets:
            subset = full[rows].copy()
            sv.tl.classify(subset, model)
            agreements.append(compute_agreement(subset, full[rows]))
        assert np.mean(agreements) >= 0.95


def test_low_depth_cells_get_low_confidence_and_few_false_names(schep_halves):
    query = schep_halves[1].copy()
    is_low_depth = np.arange(query.n_obs) % 5 == 0
    keep_probabilities = np.repeat(np.where(is_low_depth, 0.01, 1), np.diff(query.X.indptr))
    query.X.data = np.random.default_rng(0).binomial(query.X.data, keep_probabilities)
    sv.tl.classify(query, sv.tl.train(schep_halves[0].copy(), "cell_type"))
    low_depth_cells = query[is_low_depth & (query.X.sum(axis=1).A1 > 0)]
    assert low_depth_cells.obs["svmatac_confidence"].mean() == pytest.approx(
        compute_accuracy(low_depth_cells), abs=0.15
    )
    assert low_depth_cells.obs["svmatac_confidence"].mean() < 0.6
    assert (
        np.mean(low_depth_cells.obs["svmatac_label"] == "unknown") + compute_accuracy(low_depth_cells, "svmatac_label")
        >= 0.8
    )


def test_rare_type_of_ten_cells_is_recalled(read_dataset):
    cells = read_dataset("atac/granja2019_bmmc")
    reference = cells[cells.obs["batch"] == "BMMC_D6T1"]
    train_mask = (reference.obs["cell_type"] != "B") | (
        reference.obs.groupby("cell_type", observed=True).cumcount() < 10
    )
    query = cells[cells.obs["batch"] == "BMMC_D5T1"].copy()
    sv.tl.classify(query, sv.tl.train(reference[train_mask.to_numpy()], "cell_type"))
    assert compute_accuracy(query[query.obs["cell_type"] == "B"]) > 0.75


def test_batch_key_in_train_and_classify_preserves_accuracy(read_dataset):
    cells = read_dataset("atac/granja2019_bmmc")
    model = sv.tl.train(cells[::3], "cell_type", batch_key="batch")
    pooled, by_batch = cells[1::3].copy(), cells[1::3].copy()
    sv.tl.classify(pooled, model)
    sv.tl.classify(by_batch, model, batch_key="batch")
    assert min(compute_accuracy(by_batch), compute_accuracy(pooled)) > 0.78
    assert not np.allclose(pooled.obs["svmatac_novelty"], by_batch.obs["svmatac_novelty"], atol=0.01)


def test_fragments_from_other_experiments_are_classified(shared, schep_model):
    cells = {}
    for name in ("buenrostro2015_gm_k562", "cusanovich2015_gm_hek"):
        stem = shared / "data/fragments" / name
        cells[name] = sv.pp.bin_fragments(f"{stem}.fragments.tsv.gz", genome="hg19", barcodes=f"{stem}.labels.tsv")
        sv.tl.classify(cells[name], schep_model)
    assert compute_accuracy(cells["buenrostro2015_gm_k562"], "svmatac_label") >= 17 / 19
    assert np.mean(get_labels_of_type(cells["cusanovich2015_gm_hek"], "GM12878") == "GM12878") >= 0.9
    assert np.mean(get_labels_of_type(cells["cusanovich2015_gm_hek"], "HEK293T") == "unknown") > 0.5


def test_lifted_query_is_classified(shared, read_dataset, schep_model):
    query = read_dataset("atac/snareseq_h1_hg38")
    sv.tl.classify(query, schep_model, chain=shared / "data/genomes/hg38ToHg19.over.chain.gz")
    assert np.mean(get_labels_of_type(query, "H1") == "H1") >= 0.75


def test_auto_cutoffs_outperform_defaults_on_low_depth_query(schep_halves):
    reference, query = (adata.copy() for adata in schep_halves)
    query.X.data = np.random.default_rng(0).binomial(query.X.data, 0.3)
    for key, cutoff in (("fixed", "default"), ("auto", "auto")):
        model = sv.tl.train(reference, "cell_type", method="published", enhance_cutoff=cutoff, impute_cutoff=cutoff)
        sv.tl.classify(query, model, key_added=key)
    assert compute_accuracy(query, "auto_best") > compute_accuracy(query, "fixed_best") + 0.05


def test_novelty_detection_is_robust_to_batch_effect(schep_halves):
    reference, query = schep_halves[0], schep_halves[1].copy()
    rng = np.random.default_rng(0)
    keep_probabilities = 1 / (1 + rng.lognormal(-0.7, 1, query.n_vars))
    query.X.data = rng.binomial(1, keep_probabilities[query.X.indices])
    sv.tl.classify(query, sv.tl.train(reference[reference.obs["cell_type"] != "BJ"], "cell_type"))
    assert compute_accuracy(query[query.obs["cell_type"] != "BJ"], "svmatac_label") > 0.88
    assert np.mean(get_labels_of_type(query, "BJ") == "unknown") > 0.8


@pytest.mark.parametrize(
    ("suite", "min_label_accuracy", "min_best_accuracy"),
    [
        ("studies", 0.79, 0.8),
        ("designs", 0.84, 0.85),
        ("bulk", 0.85, 0.92),
        ("rna", 0.74, 0.75),
        ("markers", 0.58, 0.63),
    ],
)
def test_cross_study_references_meet_accuracy_thresholds(import_tool, suite, min_label_accuracy, min_best_accuracy):
    outside, rows = import_tool("outside"), []
    for task in outside.SUITES[suite]():
        obs = import_tool("score_outside").labelled(task, 0)
        columns = obs["svmatac_best"], obs["svmatac_label"] == "unknown", obs["svmatac_confidence"]
        rows.append(outside.measure(task, *(column.to_numpy() for column in columns)))
    means = pd.DataFrame(rows).mean()
    assert means["right"] >= min_label_accuracy
    assert means["best"] >= min_best_accuracy
    assert means["sure_wrong"] <= 0.13


def test_droplets_doublets_and_concatenation_meet_thresholds(import_tool):
    means = import_tool("score_messy").table(import_tool("score_messy").cases()).mean(axis=1)
    assert means["empty droplets flagged"] >= 0.9
    assert means["doublets flagged"] >= 0.55
    assert means["clean cells flagged"] <= 0.04
    assert means[["lost beside empty droplets", "lost by joining samples"]].max() <= 0.02


@pytest.mark.parametrize("seed", range(3))
def test_ambient_droplets_are_flagged_among_similar_types_and_doublets(schep_halves, seed):
    (reference, cells), rng = schep_halves, np.random.default_rng(seed)
    first_rows, second_rows = rng.permutation(reference.n_obs)[:30].reshape(2, -1)
    pooled = np.asarray(cells.X.sum(axis=0), float).ravel()
    droplets = rng.multinomial(np.median(cells.X.sum(axis=1).A1) // 6, pooled / pooled.sum(), 150)
    counts = sparse.vstack(
        [cells.X, reference.X[first_rows] + reference.X[second_rows], sparse.csr_matrix(droplets)], "csr"
    )
    sv.tl.classify(query := AnnData(counts, var=cells.var), sv.tl.train(reference.copy(), "cell_type"))
    is_ambient = (query.obs["svmatac_quality"] == "ambient").to_numpy()
    assert is_ambient[-150:].mean() > 0.85
    assert is_ambient[:-150].mean() < 0.02


def create_bulk_model(import_tool):
    return sv.tl.train_profiles(import_tool("outside").bulk("ulirsch2019_blood"), "cell_type")


def test_rare_types_beside_large_clusters_are_recalled_from_bulk_profiles(read_dataset, import_tool):
    cells = read_dataset("atac/buenrostro2018_bm0828")
    types = cells.obs["cell_type"].astype(str)
    query = cells[(~types.isin(["CLP", "MEP"]) | (types.groupby(types).cumcount() < 6)).to_numpy()].copy()
    sv.tl.classify(query, create_bulk_model(import_tool))
    rare_cells = query.obs.astype(str)[query.obs["cell_type"].isin(["CLP", "MEP"])]
    assert (rare_cells["svmatac_best"] == rare_cells["cell_type"].replace("MEP", "Ery")).mean() >= 0.5


def test_doublets_are_flagged_with_bulk_profiles(read_dataset, import_tool):
    cells, rng = read_dataset("atac/granja2019_bmmc")[::3], np.random.default_rng(0)
    parents = [rng.choice(np.flatnonzero(cells.obs["cell_type"] == name), 150) for name in ("CD4.M", "CD14.Mono.2")]
    singlets = np.delete(np.arange(cells.n_obs), np.concatenate(parents))
    counts = sparse.vstack([cells.X[singlets], cells.X[parents[0]] + cells.X[parents[1]]], "csr")
    sv.tl.classify(query := AnnData(counts, var=cells.var, uns={"genome": "hg19"}), create_bulk_model(import_tool))
    is_doublet = (query.obs["svmatac_quality"] == "doublet").to_numpy()
    assert is_doublet[-150:].mean() > 0.3
    assert is_doublet[:-150].mean() < 0.03


def test_other_study_counted_on_the_same_bins_is_named_by_its_signatures(read_dataset):
    sides = [sv.pp.bin_peaks(read_dataset(f"atac/{name}")) for name in ("granja2019_bmmc", "buenrostro2018_bm0828")]
    reference, query = (cells[:, sides[0].var_names.intersection(sides[1].var_names)].copy() for cells in sides)
    sv.tl.classify(query, sv.tl.train(reference, "cell_type"))
    assert (query.obs["svmatac_best"][query.obs["cell_type"].isin(["HSC", "MPP"])] == "HSC").mean() > 0.85
