"""Input files shared by the speed benchmarks. Each is generated in a subprocess and cached."""

from pathlib import Path
from typing import NamedTuple

import anndata
import h5py
import numpy as np
import pandas as pd
from measure import call_in_subprocess, get_simulated_file

RNA_GENES, RNA_COUNTS_PER_CELL, MARKERS_PER_TYPE = 20_000, 5000, 20


class ReferencePaths(NamedTuple):
    """Paths of the RNA, bulk, mean expression and marker references derived from one ATAC reference."""

    rna: Path
    bulk: Path
    means: Path
    markers: Path


def get_large_pair(directory: Path, n_cells: int = 10_000) -> tuple[Path, Path]:
    """Return the paths of a simulated reference and query."""
    reference_path = get_simulated_file(directory, "matrix", cells=n_cells, depth=7000)
    return reference_path, get_simulated_file(directory, "matrix", cells=n_cells, depth=5000, seed=2)


def get_blood_query(directory: Path) -> Path:
    """Return the path of 10,000 simulated cells that the model "human" can label."""
    return get_simulated_file(directory, "matrix", cells=10_000, blood=1)


def get_small_files(directory: Path) -> tuple[Path, ...]:
    """Return the paths of Buenrostro 2018 in full, its reference half and its query half."""
    paths = tuple(directory / f"buenrostro-{part}.h5ad" for part in ("whole", "reference", "query"))
    if not paths[-1].exists():
        directory.mkdir(parents=True, exist_ok=True)
        call_in_subprocess(write_small_files, *paths)
    return paths


def write_small_files(full_path: str, reference_path: str, query_path: str) -> None:
    import svmatac as sv

    cells = sv.datasets.buenrostro2018()
    for path, subset in ((full_path, cells), (reference_path, cells[::2]), (query_path, cells[1::2])):
        subset.write_h5ad(path)


def get_cell_ranger_directory(matrix_path: Path) -> Path:
    """Return an `outs` directory with the matrix at `matrix_path` as `filtered_peak_bc_matrix.h5`."""
    path = matrix_path.with_suffix(".outs") / "filtered_peak_bc_matrix.h5"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        call_in_subprocess(write_cell_ranger_matrix, matrix_path, path)
    return path.parent


def write_cell_ranger_matrix(matrix_path: str, output_path: str) -> None:
    """Write the dtypes, chunks and filters of Cell Ranger ATAC."""
    cells = anndata.read_h5ad(matrix_path)
    peaks = cells.var_names.to_numpy("S")
    arrays = {
        "barcodes": cells.obs_names.to_numpy("S"),
        "data": cells.X.data.astype(np.int32),
        "indices": cells.X.indices.astype(np.int64),
        "indptr": cells.X.indptr.astype(np.int64),
        "shape": np.array(cells.shape[::-1], np.int32),
        "features/id": peaks,
        "features/name": peaks,
        "features/feature_type": np.full(len(peaks), b"Peaks"),
        "features/genome": np.full(len(peaks), cells.uns.get("genome", "GRCh38").encode()),
        "features/_all_tag_keys": np.array([b"genome"]),
    }
    with h5py.File(output_path, "w") as file:
        for name, values in arrays.items():
            chunks = (min(len(values), 80_000),)
            file.create_dataset(f"matrix/{name}", data=values, chunks=chunks, compression="gzip", shuffle=True)


def load_ensembl_genes(build: str) -> pd.DataFrame:
    from svmatac._genome.builds import get_named_genome
    from svmatac._genome.genes import load_genes

    return load_genes(None, get_named_genome(build))


def compute_long_gene_activity(atac_path: Path | str) -> anndata.AnnData:
    """Compute the activity of the `RNA_GENES` longest genes, a proxy for the protein-coding ones."""
    import svmatac as sv

    cells = anndata.read_h5ad(atac_path)
    genes = load_ensembl_genes(cells.uns.get("genome", "hg38"))
    return sv.pp.gene_activity(cells, genes=genes.loc[(genes["end"] - genes["start"]).nlargest(RNA_GENES).index])


def get_derived_references(atac_path: Path) -> ReferencePaths:
    paths = ReferencePaths(*map(atac_path.with_suffix, (".rna.h5ad", ".bulk.tsv", ".means.tsv", ".markers.csv")))
    if not paths.markers.exists():
        call_in_subprocess(write_derived_references, atac_path, *paths)
    return paths


def write_derived_references(atac_path: str, rna_path: str, bulk_path: str, means_path: str, markers_path: str) -> None:
    """Write the files of `ReferencePaths`. RNA counts are Poisson draws from the cells' gene activity."""
    import scanpy as sc

    cells = compute_long_gene_activity(atac_path)
    rates = cells.X.data * (RNA_COUNTS_PER_CELL * cells.n_obs / cells.X.sum())
    cells.X.data = np.random.default_rng(0).poisson(rates).astype(np.float32)
    cells.X.eliminate_zeros()
    cells.write_h5ad(rna_path)
    sc.get.aggregate(anndata.read_h5ad(atac_path), "cell_type", "sum").to_df("sum").T.to_csv(
        bulk_path, sep="\t", index_label="peak"
    )
    mean_expression = sc.get.aggregate(cells, "cell_type", "mean").to_df("mean").T
    mean_expression.to_csv(means_path, sep="\t", index_label="gene")
    log_fold_changes = np.log1p(mean_expression).sub(np.log1p(mean_expression).mean(axis=1), axis=0)
    top_genes = pd.DataFrame(
        {name: log_fold_changes[name].nlargest(MARKERS_PER_TYPE).index for name in log_fold_changes}
    )
    top_genes.melt(var_name="cell_type", value_name="gene").to_csv(markers_path, index=False)
