import bz2
import gzip
import re
import shutil
import subprocess
import sys
from io import BytesIO
from pathlib import Path

import anndata
import h5py
import hdf5plugin  # noqa: F401
import mudata
import numpy as np
import pandas as pd
import pytest
import rdata
from scipy import io, sparse

import svmatac as sv
from svmatac._matrix.hdf5_chunks import read_vector

DATA_DIRECTORY = Path(__file__).parent / "data"
CELLS, PEAKS = ["AAAC-1", "TTTG-1"], ["chr1:100-600", "chr1:7000-7500", "chr2:100-600"]
COUNTS = np.array([[2, 0, 1], [0, 4, 0]])


def create_adata():
    return anndata.AnnData(sparse.csr_matrix(COUNTS), obs=pd.DataFrame(index=CELLS), var=pd.DataFrame(index=PEAKS))


def assert_matches_example(adata, counts=COUNTS):
    assert list(adata.obs_names) == CELLS
    assert [name.replace(":", "-") for name in adata.var_names] == [name.replace(":", "-") for name in PEAKS]
    assert np.array_equal(adata.X[:].toarray(), counts)
    assert np.array_equal(sv.pp.bin_peaks(adata).X.toarray(), COUNTS > 0)


@pytest.mark.parametrize("backed", [False, True])
@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_reads_anndata(tmp_path, suffix, backed):
    getattr(create_adata(), f"write_{suffix}")(tmp_path / f"a.{suffix}")
    adata = sv.read(tmp_path / f"a.{suffix}", backed=backed)
    assert sparse.issparse(adata.X) != backed
    assert_matches_example(adata)


@pytest.mark.parametrize("suffix", ["h5mu", "zarr"])
def test_reads_mudata(tmp_path, suffix):
    getattr(mudata.MuData({"atac": create_adata()}), f"write_{suffix}")(tmp_path / f"a.{suffix}")
    assert_matches_example(sv.read(tmp_path / f"a.{suffix}")["atac"])


def create_10x_features(n_genes):
    matrix = sparse.csc_matrix(np.c_[np.ones((2, n_genes), int), COUNTS].T)
    ids = [f"ENSG{gene}" for gene in range(n_genes)] + PEAKS
    return matrix, {
        "id": ids,
        "name": ["TBCE"] * n_genes + PEAKS,
        "feature_type": ["Gene Expression"] * n_genes + ["Peaks"] * 3,
    }


@pytest.mark.parametrize("n_genes", [0, 2])
def test_reads_10x_h5(tmp_path, n_genes):
    matrix, features = create_10x_features(n_genes)
    with h5py.File(tmp_path / "matrix.h5", "w") as file:
        for field in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{field}"] = np.array(getattr(matrix, field), np.int32)
        file["matrix/barcodes"] = np.array(CELLS, "S")
        for name, column in (features | {"genome": ["GRCh38"] * matrix.shape[0], "_all_tag_keys": ["genome"]}).items():
            file[f"matrix/features/{name}"] = np.array(column, "S")
    assert_matches_example(adata := sv.read(tmp_path / "matrix.h5"))
    assert sv.pp.bin_peaks(adata).uns["genome"] == "hg38"


@pytest.mark.parametrize(
    "filters", [{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}]
)
def test_read_vector_matches_h5py(tmp_path, filters):
    values = np.random.default_rng(0).integers(2**31, size=1003)
    with h5py.File(tmp_path / "vectors.h5", "w") as file:
        complete = file.create_dataset("complete", data=values.astype(">i8"), chunks=(100,), **filters)
        if complete.compression == "gzip":
            complete.id.write_direct_chunk((100,), values[100:200].astype(">i8").tobytes(), filter_mask=0b11)
        partial = file.create_dataset("partial", (1003,), np.int32, chunks=(100,), fillvalue=7, **filters)
        partial[:200] = values[:200]
        assert np.array_equal(read_vector(complete, np.int32, 2), values)
        assert np.array_equal(read_vector(partial, np.int32, 2), np.r_[values[:200], np.full(803, 7)])


def test_rejects_incomplete_and_corrupt_10x_h5(tmp_path):
    with h5py.File(path := tmp_path / "matrix.h5", "w") as file:
        dataset = file.create_dataset("matrix/data", data=np.arange(100), chunks=(100,), compression="gzip")
        dataset.id.write_direct_chunk((0,), b"corrupt")
        with pytest.raises(OSError, match="/matrix/data cannot be inflated"):
            read_vector(dataset, np.int32, 1)
    with pytest.raises(ValueError, match="not a 10x matrix: it lacks 'indices'"):
        sv.read(path)


def write_10x_directory(directory, n_genes, prefix="", suffix=""):
    matrix, features = create_10x_features(n_genes)
    io.mmwrite(directory / "matrix.mtx", matrix)
    (directory / "barcodes.tsv").write_text("\n".join(CELLS))
    if n_genes:
        pd.DataFrame(features).to_csv(directory / "features.tsv", sep="\t", header=False, index=False)
    else:
        (directory / "peaks.bed").write_text("\n".join(PEAKS).replace(":", "\t").replace("-", "\t"))
    for path in list(directory.iterdir()):
        content = path.read_bytes()
        path.unlink()
        (directory / f"{prefix}{path.name}{suffix}").write_bytes(gzip.compress(content) if suffix else content)


@pytest.mark.parametrize(("n_genes", "prefix", "suffix"), [(0, "", ""), (2, "", ".gz"), (0, "GSM1_", ".gz")])
def test_reads_10x_directory(tmp_path, n_genes, prefix, suffix):
    write_10x_directory(tmp_path, n_genes, prefix, suffix)
    assert_matches_example(sv.read(tmp_path))
    assert_matches_example(sv.read(tmp_path / f"{prefix}matrix.mtx{suffix}"))


@pytest.mark.parametrize(
    ("name", "expected_message"), [("matrix.mtx", "truncated"), ("barcodes.tsv", "and 1 barcodes")]
)
def test_rejects_truncated_10x_files(tmp_path, name, expected_message):
    write_10x_directory(tmp_path, 0)
    (tmp_path / name).write_text("".join((tmp_path / name).read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(ValueError, match=expected_message):
        sv.read(tmp_path)


@pytest.mark.parametrize(
    "name", ["peaks_by_cells", "cells_by_peaks", "triplets", "by_row", "named_sides", "logical", "pattern"]
)
def test_reads_rds_sparse_matrix(name):
    assert_matches_example(
        sv.read(DATA_DIRECTORY / f"{name}.rds"), COUNTS > 0 if name in ("logical", "pattern") else COUNTS
    )


def test_reads_rds_with_equal_dimnames_names(tmp_path):
    content = gzip.decompress((DATA_DIRECTORY / "named_sides.rds").read_bytes())
    (tmp_path / "a.rds.gz").write_bytes(gzip.compress(gzip.compress(content.replace(b"peak", b"cell"))))
    assert_matches_example(sv.read(tmp_path / "a.rds.gz"))


def test_reads_rds_data_frame(tmp_path):
    rdata.write_rds(
        tmp_path / "a.rds", pd.DataFrame(COUNTS.T.astype(float), *(pd.Index(n, object) for n in (PEAKS, CELLS)))
    )
    assert_matches_example(sv.read(tmp_path / "a.rds"))


def test_reads_rds_without_cell_names():
    assert np.array_equal(sv.read(DATA_DIRECTORY / "no_cell_names.rds").X.toarray(), COUNTS)


@pytest.mark.parametrize(
    ("name", "expected_message"), [("list", "(?s)not a dgCMatrix.*saveRDS"), ("no_names", "no names for its regions")]
)
def test_rejects_unsupported_rds(name, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        sv.read(DATA_DIRECTORY / f"{name}.rds")


def test_snapatac2_filter_plugin_is_imported_automatically(shared):
    code = "import sys, svmatac; assert svmatac.read(sys.argv[1]).X.nnz == 26034"
    subprocess.run([sys.executable, "-c", code, shared / "data/other/snapatac2_PBSmall.h5ad"], check=True)


def test_binned_snapatac2_fragments_match_its_tile_matrix(shared, tmp_path):
    tiles = sv.read(shared / "data/other/snapatac2_PBSmall.h5ad")
    shutil.copyfile(shared / "data/other/snapatac2_PBSmall.h5ad", tmp_path / "fragments.h5ad")
    with h5py.File(tmp_path / "fragments.h5ad", "a") as file:
        del file["X"], file["var"]
    result = sv.read(tmp_path / "fragments.h5ad")
    assert (list(result.obs_names), list(result.var_names)) == (list(tiles.obs_names), list(tiles.var_names))
    assert ((tiles.X > 0) != result.X).nnz == 0


def test_rejects_missing_corrupt_and_unsupported_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="no file"):
        sv.read(tmp_path / "absent.h5ad")
    with pytest.raises(ValueError, match="Expected one matrix"):
        sv.read(tmp_path)
    create_adata().write_h5ad(tmp_path / "complete.h5ad")
    for name, expected_message in [
        ("a.h5ad", "truncated"),
        ("a.rds", "damaged"),
        ("a.tsv.gz", "bin_fragments"),
        ("a.tar.gz", "Unpack"),
    ]:
        (tmp_path / name).write_bytes((tmp_path / "complete.h5ad").read_bytes()[:900])
        with pytest.raises((OSError, ValueError), match=expected_message):
            sv.read(tmp_path / name)


@pytest.mark.parametrize(
    "sidecar_files",
    [
        {"GSM1_a.cells.txt": CELLS, "GSE2_peaks.txt": ["ranges", *PEAKS], "GSM3_b.cells.txt": CELLS[::-1]},
        {"GSM1_a_barcodes.csv": ["barcode", *CELLS], "features.tsv": [re.sub("[:-]", "\t", peak) for peak in PEAKS]},
        {"barcodes.tsv": CELLS, "GSM1_a_peaks.csv": ['"","x"', *(f'"{n}","{peak}"' for n, peak in enumerate(PEAKS))]},
    ],
)
@pytest.mark.parametrize("matrix", [COUNTS, COUNTS.T])
def test_finds_sidecar_files_with_geo_names(tmp_path, sidecar_files, matrix):
    for name, lines in sidecar_files.items():
        (tmp_path / name).write_text("\n".join(lines))
    io.mmwrite(content := BytesIO(), sparse.coo_matrix(matrix))
    (tmp_path / "GSM1_a.counts.mtx.bz2").write_bytes(bz2.compress(content.getvalue()))
    assert_matches_example(sv.read(tmp_path))


def test_ignores_barcodes_file_of_another_matrix(tmp_path):
    write_10x_directory(tmp_path, 0, "a_")
    shutil.copy(tmp_path / "a_matrix.mtx", tmp_path / "b_matrix.mtx")
    shutil.copy(tmp_path / "a_peaks.bed", tmp_path / "b_peaks.bed")
    with pytest.raises(FileNotFoundError, match="no matching file with barcodes"):
        sv.read(tmp_path / "b_matrix.mtx")


@pytest.mark.parametrize("transposed", [False, True])
def test_reads_compressed_transposed_and_dense_files(tmp_path, transposed):
    adata = create_adata().T if transposed else create_adata()
    adata.write_h5ad(tmp_path / "a.h5ad")
    (tmp_path / "a.h5ad.gz").write_bytes(gzip.compress((tmp_path / "a.h5ad").read_bytes()))
    adata.to_df().to_csv(tmp_path / "a.csv.xz")
    adata.to_df().to_csv(tmp_path / "a.txt", sep=" ", index_label=False, quoting=2)
    for path in tmp_path.iterdir():
        assert_matches_example(sv.read(path, backed=True))


def test_reads_dense_table_with_coordinates_comments_and_padding(tmp_path):
    rows = ["1,100,600,2,0", "1,7000,7500,0,4", "2,100,600,1,0"]
    lines = ["# counts", "chr,start,end,AAAC-1,TTTG-1,c,d,e,", *(f"{row},0,0,0," for row in rows), "," * 8]
    (tmp_path / "a.csv").write_bytes("\r\n".join(lines).encode())
    assert_matches_example(sv.read(tmp_path / "a.csv")[:2].copy())


def test_rejects_truncated_dense_table(tmp_path):
    (tmp_path / "a.csv").write_text(create_adata().to_df().T.to_csv()[:-3])
    with pytest.raises(ValueError, match="row 'chr2:100-600' has a missing value"):
        sv.read(tmp_path / "a.csv")


def test_backed_dense_zarr_stays_on_disk(tmp_path):
    anndata.AnnData(COUNTS, var=create_adata().var).write_zarr(tmp_path / "a.zarr")
    adata = sv.read(tmp_path / "a.zarr", backed=True)
    assert type(adata.X).__module__.startswith("zarr")
    assert np.array_equal(sv.pp.bin_peaks(adata).X.toarray(), COUNTS > 0)


def test_snapatac2_reference_sequences_are_preserved(tmp_path):
    contigs = pd.DataFrame({"reference_seq_name": ["1", "MT"], "reference_seq_length": np.uint64([9000, 50])})
    fragments = sparse.csr_matrix(([40], ([0], [6000])), (1, 9050))
    adata = anndata.AnnData(obsm={"fragment_paired": fragments}, uns={"reference_sequences": contigs})
    adata.write_h5ad(tmp_path / "a.h5ad")
    result = sv.read(tmp_path / "a.h5ad")
    pd.testing.assert_frame_equal(
        result.uns["reference_sequences"], anndata.read_h5ad(tmp_path / "a.h5ad").uns["reference_sequences"]
    )
    assert result.X.toarray().tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("removed_bytes", [3, 20, 60])
def test_rejects_truncated_gzip_matrix(tmp_path, removed_bytes):
    write_10x_directory(tmp_path, 0, suffix=".gz")
    (tmp_path / "matrix.mtx.gz").write_bytes((tmp_path / "matrix.mtx.gz").read_bytes()[:-removed_bytes])
    with pytest.raises(ValueError, match="truncated"):
        sv.read(tmp_path)
