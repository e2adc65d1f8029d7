"""Backed, lazy and Dask matrices give the same results as in-memory matrices."""

import _thread
import itertools
import os
import signal
import time

import anndata
import dask.array
import distributed
import numpy as np
import pytest
import zarr
from assertions import assert_raises_unchanged
from scipy import sparse

import svmatac as sv
from svmatac._base.binary_csr import BinaryCsr, compute_offsets
from svmatac._features import query as query_module
from svmatac._matrix import blocks
from svmatac._methods.adaptive import method as adaptive_method
from svmatac._references import cells as reference_cells


def convert_to_dask(adata, chunk_rows=45):
    chunked = adata.copy()
    chunked.X = dask.array.from_array(adata.X, chunks=(chunk_rows, 700), asarray=False)
    return chunked


def convert_storage(adata, storage, directory):
    path = directory / f"{adata.obs_names[0]}.{'zarr' if 'zarr' in storage else 'h5ad'}"
    stored = adata.copy()
    stored.X = {"csc": adata.X.tocsc(), "dense": adata.X.toarray()}.get(storage.split()[-1], adata.X)
    if storage.startswith("dask"):
        return convert_to_dask(stored)
    stored.write_zarr(path) if "zarr" in storage else stored.write_h5ad(path)
    if storage.startswith("lazy"):
        return anndata.experimental.read_lazy(path)
    if storage == "zarr":
        stored.X = None
        return anndata.AnnData(anndata.io.sparse_dataset(zarr.open(path)["X"]), stored.obs, stored.var)
    return anndata.read_h5ad(path, backed="r")


@pytest.fixture
def small_samples(monkeypatch):
    """Lower the sample and block limits so that the test data take the code paths of large data."""
    monkeypatch.setattr(query_module, "_SAMPLE_CELLS", 80)
    monkeypatch.setattr(reference_cells, "_MAX_SAMPLE_CELLS", 120)
    monkeypatch.setattr(blocks, "_MAX_RANDOM_ACCESS_FRACTION", 0.3)
    monkeypatch.setattr(blocks, "_MAX_ROWS_PER_BLOCK", 64)


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("method", ["adaptive", "published"])
@pytest.mark.parametrize(
    "storage", ["backed", "backed csc", "backed dense", "zarr", "lazy", "lazy zarr", "lazy csc", "dask", "dask dense"]
)
def test_storage_formats_match_in_memory_results(simulated, tmp_path, storage, method):
    stored = [convert_storage(adata, storage, tmp_path) for adata in simulated]
    for reference, query in (simulated, stored):
        sv.tl.train(reference, "cell_type", method=method)
        sv.tl.classify(query, reference, groupby="batch" if method == "adaptive" else None)
        sv.tl.cross_validate(reference, "cell_type", n_folds=2, method=method)
    assert np.allclose(stored[0].obsm["svmatac_cv_proba"], simulated[0].obsm["svmatac_cv_proba"], atol=1e-4)
    assert np.allclose(stored[1].obsm["svmatac_proba"], simulated[1].obsm["svmatac_proba"], atol=1e-4)
    assert list(stored[1].obs["svmatac_label"]) == list(simulated[1].obs["svmatac_label"])
    assert (sv.pp.bin_peaks(stored[1]).X != sv.pp.bin_peaks(simulated[1]).X).nnz == 0


def test_backed_view_is_accepted_by_train_and_rejected_by_classify(simulated, tmp_path):
    view = convert_storage(simulated[0], "backed", tmp_path)[:200]
    model = sv.tl.train(view, "cell_type")
    assert model.references[0].sizes.sum() == 200
    with assert_raises_unchanged(view, "to_memory"):
        sv.tl.classify(view, model)


def test_int64_offsets_and_indices_are_supported():
    depths = np.full(3, 2**30)
    assert compute_offsets(depths)[-1] == 3 * 2**30
    int64_matrix = sparse.csr_matrix(np.eye(3))
    int64_matrix.indices, int64_matrix.indptr = (
        int64_matrix.indices.astype(np.int64),
        int64_matrix.indptr.astype(np.int64),
    )
    assert BinaryCsr.from_matrix(int64_matrix).indices.tolist() == [0, 1, 2]


def test_keyboard_interrupt_cancels_pending_blocks_and_leaves_object_unchanged(simulated, monkeypatch):
    reference, query = simulated
    model, score_block, call_counter = (
        sv.tl.train(reference, "cell_type"),
        adaptive_method._predict_from_cells,
        itertools.count(1),
    )

    def score_with_interrupt(*arguments):
        if next(call_counter) == 3:
            _thread.interrupt_main()
        return score_block(*arguments)

    monkeypatch.setattr(blocks, "_MAX_ROWS_PER_BLOCK", 2)
    monkeypatch.setattr(adaptive_method, "_predict_from_cells", score_with_interrupt)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with assert_raises_unchanged(query, None, KeyboardInterrupt):
        sv.tl.classify(query, model, n_jobs=2)
    signal.signal(signal.SIGINT, previous_handler)
    assert next(call_counter) <= 10


@pytest.mark.usefixtures("downloads")
def test_human_model_on_cluster_matches_in_memory_labels(read_dataset, tmp_path):
    query, model = read_dataset("atac/granja2019_bmmc")[::40].copy(), sv.models.load("human")
    chunked = convert_to_dask(query, chunk_rows=100)
    sv.tl.classify(query, model)
    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster,
        distributed.Client(cluster),
    ):
        sv.tl.classify(chunked, model)
    assert query.obs["svmatac_label"].nunique() > 3
    assert chunked.obs["svmatac_label"].tolist() == query.obs["svmatac_label"].tolist()
    assert np.allclose(chunked.obsm["svmatac_proba"], query.obsm["svmatac_proba"], atol=1e-4)


@pytest.mark.usefixtures("small_samples")
def test_cluster_matches_in_memory_results_after_worker_failure(simulated, tmp_path, monkeypatch):
    reference, query = simulated
    model = sv.tl.train(reference, "cell_type")
    sv.tl.classify(query, model)
    score_block = adaptive_method._predict_from_cells

    def score_with_tracing(scorer, *arguments):
        (tmp_path / f"model {os.getpid()} {id(scorer)}").touch()
        time.sleep(0.03)
        if arguments[-1].rows.start == 120 and (tmp_path / "kill").exists():
            (tmp_path / "kill").unlink()
            os._exit(1)
        return score_block(scorer, *arguments)

    monkeypatch.setattr(adaptive_method, "_predict_from_cells", score_with_tracing)
    monkeypatch.setattr("svmatac._matrix.dask_blocks._BLOCKS_PER_THREAD", 4)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster),
    ):
        assert np.array_equal(
            sv.tl.train(convert_to_dask(reference), "cell_type").references[0].counts, model.references[0].counts
        )
        without_failure, with_failure = convert_to_dask(query, chunk_rows=10), convert_to_dask(query, chunk_rows=10)
        sv.tl.classify(without_failure, model)
        worker_pids = [int(path.name.split()[1]) for path in tmp_path.glob("model *")]
        (tmp_path / "kill").touch()
        sv.tl.classify(with_failure, model)

    assert len(worker_pids) == len(set(worker_pids)) > 0
    assert os.getpid() not in worker_pids
    assert not (tmp_path / "kill").exists()
    for result in (without_failure, with_failure):
        assert np.allclose(result.obsm["svmatac_proba"], query.obsm["svmatac_proba"], atol=1e-4)
        assert list(result.obs["svmatac_label"]) == list(query.obs["svmatac_label"])
