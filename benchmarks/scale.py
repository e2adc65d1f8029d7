"""Benchmark backed files of up to a million cells. The files take 14 GB, and are deleted afterwards.

With --human, only the model "human" is measured, on blood cells.
"""

import argparse
import tempfile
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from inputs import get_blood_query, get_large_pair
from measure import DIRECTORY_HELP, call_in_subprocess, measure_call_with_cpu

import svmatac as sv

CELLS_PER_BLOCK = 10_000


def write_large_matrix(path: Path, template_path: Path, n_cells: int, keep_fraction: float) -> int:
    """Write `n_cells` rows as copies of the template matrix, each with different entries dropped. Return the nnz."""
    template, rng = anndata.read_h5ad(template_path), np.random.default_rng(n_cells)
    obs = pd.concat([template.obs] * (n_cells // template.n_obs)).set_axis(np.arange(n_cells).astype(str))
    anndata.AnnData(obs=obs, var=template.var).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        matrix = file.create_group("X")
        matrix.attrs.update(
            {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (n_cells, template.n_vars)}
        )
        arrays = {"indices": template.X.indices, "data": template.X.data.astype(np.uint8).clip(1)}
        for name, values in arrays.items():
            matrix.create_dataset(name, (0,), values.dtype, maxshape=(None,), chunks=(2**16,))
        row_nnz, nnz, keep_mask = [[0]], 0, rng.random(2 * template.X.nnz, np.float32) < keep_fraction
        for start in rng.integers(template.X.nnz, size=n_cells // template.n_obs):
            kept_indices = np.flatnonzero(keep_mask[start : start + template.X.nnz])
            row_nnz.append(np.diff(kept_indices.searchsorted(template.X.indptr)))
            for name, values in arrays.items():
                matrix[name].resize((nnz + len(kept_indices),))
                matrix[name][nnz:] = values[kept_indices]
            nnz += len(kept_indices)
        matrix["indptr"] = np.cumsum(np.concatenate(row_nnz), dtype=np.int64)
    return nnz


def measure_job(job: str, path: str, model_path: str) -> dict[str, float]:
    """Measure opening `path` and running `job`, after a warm-up on a small simulated data set."""
    reference, query = sv.datasets.simulate()
    sv.tl.classify(query, sv.tl.train(reference, "cell_type"))
    result = {}

    def run_job() -> None:
        adata = anndata.experimental.read_lazy(path) if "lazy" in job else anndata.read_h5ad(path, backed="r")
        if job == "train":
            sv.tl.train(adata, "cell_type").save(model_path)
        elif "human" in job:
            sv.tl.classify(adata, "human")
            result["named"] = np.mean(adata.obs["svmatac_label"] != "unknown")
        else:
            sv.tl.classify(adata, model_path)
            result["right"] = np.mean(adata.obs["svmatac_label"].to_numpy(str) == adata.obs["cell_type"].to_numpy(str))

    return measure_call_with_cpu(run_job) | result


def run_benchmark(directory: Path, human_cell_counts: list[int] | None) -> None:
    if human_cell_counts:
        cases = [(["classify, human"], get_blood_query(directory), n_cells, 0.6) for n_cells in human_cell_counts]
    else:
        reference, query = get_large_pair(directory, CELLS_PER_BLOCK)
        cases = [
            (["train"], reference, 200_000, 0.9),
            (["classify", "classify, lazy"], query, 100_000, 0.9),
            (["classify"], query, 100_000, 0.6),
            (["classify"], query, 1_000_000, 0.6),
        ]
    rows = []
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        path, model_path = Path(temporary_directory, "large.h5ad"), Path(temporary_directory, "model.h5")
        for jobs, template_path, n_cells, keep_fraction in cases:
            nnz = write_large_matrix(path, template_path, n_cells, keep_fraction)
            dimensions = {"cells": n_cells, "billion values": nnz / 1e9}
            rows += [{"job": job} | dimensions | call_in_subprocess(measure_job, job, path, model_path) for job in jobs]
    print(pd.DataFrame(rows).round(3).to_string(index=False), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--human", type=int, nargs="+", metavar="CELLS", help="multiples of 10,000")
    args = parser.parse_args()
    run_benchmark(args.directory, args.human)
