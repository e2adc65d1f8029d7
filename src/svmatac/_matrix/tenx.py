"""Reading of Cell Ranger matrices from HDF5 files and Matrix Market directories."""

import re
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import io, sparse

from .._base.compressed import open_bytes, strip_compression_suffix
from .._base.log import format_values, logger
from .._genome.bed import BED_ROW, POSITION_VALUE, parse_coordinates, starts_with_contig
from .._genome.regions import COORDINATE_ROLES, REGION_FIELD, format_region_names
from .._tables.reader import Schema, TableKind, read_table
from .._tables.values import ENSEMBL_ID
from .barcode_tables import read_barcodes
from .hdf5_chunks import read_vector

# Keywords in the names of a matrix's sidecar files, in order of preference.
_BARCODE_KEYWORDS = ("barcode", "cell", "cellname", "colname")
_FEATURE_KEYWORDS = ("feature", "peak", "gene", "region", "bin", "tile", "rowname")
_SIDECAR_SUFFIXES = (".tsv", ".bed", ".txt", ".csv")
_VAR_COLUMN_NAMES = {"name": "name", "id": "gene_ids", "feature_type": "feature_types"}
_H5_DATASETS = ("data", "indices", "indptr", "shape", "barcodes", *(f"features/{name}" for name in _VAR_COLUMN_NAMES))
_ID_COLUMNS = ("x", "(gene_|feature_)?ids?", "names?", *(f"{keyword}s?" for keyword in _FEATURE_KEYWORDS), "")
_FEATURES = TableKind(
    "features",
    (
        Schema("Cell Ranger", {}, r"[^\t]+\t[^\t]*\t(?:Gene Expression|Peaks)", ("id",), priority=5),
        Schema("coordinate columns", COORDINATE_ROLES, priority=4),
        Schema("region names", {}, REGION_FIELD, ("id",), priority=3),
        Schema("BED", {}, BED_ROW, tuple(COORDINATE_ROLES), starts_with_contig, priority=2),
        Schema("id column", {"id": _ID_COLUMNS}, priority=1),
        Schema("ids first", positions=("id",)),
    ),
    "Each row needs a feature id, or a contig, a start and an end.",
    value_pattern=rf"{POSITION_VALUE}|{ENSEMBL_ID}.*",
)


def read_10x_h5(group: h5py.Group, n_jobs: int | None) -> AnnData:
    """Read the peak features of the ``matrix`` group of a ``peak_bc_matrix.h5`` or ``feature_bc_matrix.h5``.

    The result equals that of scanpy's reader, which is slow to import and inflates on one thread.
    """
    if missing_names := [name for name in _H5_DATASETS if name not in group]:
        raise ValueError(f"{group.file.filename} is not a 10x matrix: it lacks {format_values(missing_names)}.")
    var = pd.DataFrame(
        {
            _VAR_COLUMN_NAMES.get(name, name): dataset[()].astype(bool if dataset.dtype == bool else str)
            for name in dict.fromkeys([*_VAR_COLUMN_NAMES, *group["features"]])
            if isinstance(dataset := group["features"][name], h5py.Dataset) and name != "_all_tag_keys"
        }
    )
    values = read_vector(group["data"], np.float32 if group["data"].dtype == np.int32 else group["data"].dtype, n_jobs)
    csr_arrays = values, read_vector(group["indices"], np.int32, n_jobs), group["indptr"][()]
    matrix = sparse.csr_matrix(csr_arrays, shape=tuple(group["shape"][()][::-1]))
    obs = pd.DataFrame(index=group["barcodes"][()].astype(str))
    with warnings.catch_warnings():
        # The duplicate names are gene symbols, which _select_peaks drops.
        warnings.filterwarnings("ignore", "Variable names are not unique")
        return _select_peaks(AnnData(matrix, obs=obs, var=var.set_index("name").rename_axis(None)))


def find_matrix_files(directory: Path) -> list[Path]:
    """Return the Matrix Market files in ``directory``, sorted by name."""
    return [file for file in sorted(directory.glob("[!.]*")) if strip_compression_suffix(file).suffix.lower() == ".mtx"]


def read_10x_directory(path: Path) -> AnnData:
    """Read the peak features of a matrix directory or ``.mtx`` file, with Cell Ranger or GEO file names.

    scanpy's reader does not support ``peaks.bed``.
    """
    matrix_files = [path] if path.is_file() else find_matrix_files(path)
    if len(matrix_files) != 1:
        file_names = format_values([file.name for file in matrix_files]) or "none"
        raise ValueError(
            f"Expected one matrix (.mtx) in {path}, and found {file_names}. Pass the path of one .mtx file."
        )
    matrix_file = matrix_files[0]
    features_file, barcodes_file = (
        _find_sidecar_file(matrix_file, _FEATURE_KEYWORDS),
        _find_sidecar_file(matrix_file, _BARCODE_KEYWORDS),
    )
    var, uns = _read_features(features_file)
    barcodes = read_barcodes(barcodes_file)[0].to_numpy()
    with open_bytes(matrix_file) as content:
        try:
            matrix = io.mmread(content, spmatrix=False)
        except ValueError as error:
            raise ValueError(f"{matrix_file} is truncated or corrupt: {error}") from error
    if matrix.shape == (len(var), len(barcodes)):
        matrix = matrix.T
    elif matrix.shape != (len(barcodes), len(var)):
        raise ValueError(
            f"{matrix_file} is {matrix.shape[0]:,} x {matrix.shape[1]:,}, but {features_file.name} and "
            f"{barcodes_file.name} list {len(var):,} features and {len(barcodes):,} barcodes."
        )
    obs = pd.DataFrame(index=barcodes)
    return _select_peaks(AnnData(sparse.csr_matrix(matrix, dtype="float32"), obs=obs, var=var, uns=uns))


def _tokenize_file_name(file: Path) -> list[str]:
    return [token.removesuffix("s") for token in re.findall(r"[a-z0-9]+", strip_compression_suffix(file).stem.lower())]


def _find_sidecar_file(matrix_file: Path, keywords: tuple[str, ...]) -> Path:
    """Return the file with one of ``keywords`` in its name that best matches the name of ``matrix_file``.

    Files that match another matrix better are excluded. Several matrices may share one file.
    """
    candidates = []
    matrix_tokens = {
        file: set(_tokenize_file_name(file)) for file in (matrix_file, *find_matrix_files(matrix_file.parent))
    }
    for file in sorted(matrix_file.parent.glob("[!.]*")):
        tokens = _tokenize_file_name(file)
        keyword = next((token for token in reversed(tokens) if token in _BARCODE_KEYWORDS + _FEATURE_KEYWORDS), "")
        if keyword in keywords and strip_compression_suffix(file).suffix.lower() in _SIDECAR_SUFFIXES:
            mismatch_counts = [len(set(tokens) - {keyword, *other_tokens}) for other_tokens in matrix_tokens.values()]
            if mismatch_counts[0] == min(mismatch_counts):
                candidates.append(((mismatch_counts[0], -len(tokens), keywords.index(keyword)), file))
    if not candidates:
        raise FileNotFoundError(
            f"The directory of {matrix_file} has no matching file with {keywords[0]}s or {keywords[1]}s in its name."
        )
    best_files = [file for rank, file in candidates if rank == min(candidates)[0]]
    if len({strip_compression_suffix(file).stem for file in best_files}) > 1:
        names = format_values([file.name for file in best_files])
        raise ValueError(f"Any of {names} may belong to {matrix_file}. Give the correct file the matrix's prefix.")
    return best_files[0]


def _read_features(path: Path) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return ``var`` and ``uns`` from a table of ids, names and types or of coordinates, detected by content."""
    table = read_table(path, _FEATURES)
    if "chrom" in table.indices:
        regions = parse_coordinates(table)
        uns = {"genome": regions.attrs["prefix"]} if regions.attrs else {}
        return pd.DataFrame(index=format_region_names(regions)), uns
    ids = table.get_column("id").str.strip().to_numpy()
    var = pd.DataFrame({"gene_ids": ids}, index=ids)
    if table.data.shape[1] > 2:
        var["feature_types"] = table.data.iloc[:, 2].to_numpy()
    return var, {}


def _select_peaks(adata: AnnData) -> AnnData:
    """Drop the non-peak features of a multiome matrix. A matrix without peaks is returned unchanged."""
    if "feature_types" not in adata.var:
        return adata
    is_peak = np.asarray(adata.var["feature_types"] == "Peaks", dtype=bool)
    if is_peak.all() or not is_peak.any():
        return adata
    logger.warning(f"Left out {(~is_peak).sum():,} features that are not peaks.")
    return adata[:, is_peak].copy()
