import shutil
from functools import partial
from itertools import chain
from pathlib import Path

from anndata import AnnData

from ._base.compressed import open_bytes, strip_compression_suffix
from ._base.files.termination import create_temporary_directory
from ._base.paths import PathLike, validate_input_file
from ._features.declared_genome import resolve_genome
from ._fragments.counting import Sample, count_samples
from ._fragments.snapatac2 import count_stored, stored_fragments
from ._matrix.accessor import Data, to_dataframe
from ._matrix.cell_ranger import resolve_cell_ranger_data
from ._matrix.dense_text import is_dense_table, read_dense_table
from ._matrix.orientation import is_transposed
from ._matrix.rds import R_EXPORT_HINT, read_rds_matrix
from ._matrix.scverse import read_hdf5, read_zarr
from ._matrix.tenx import read_10x_directory

_HDF5_SUFFIXES = (".h5ad", ".h5mu", ".h5", ".hdf5")
_UNSUPPORTED_FORMAT_HINTS = {
    (".tar", ".tgz", ".zip"): "Unpack the archive, and pass the extracted file or directory.",
    (".rda", ".rdata", ".robj", ".qs", ".qs2", ".h5seurat"): R_EXPORT_HINT,
    (".arrow",): "Export ArchR's matrix with getMatrixFromProject(), or bin the fragments file that it was made from.",
    (".loom",): "Convert it with anndata.io.read_loom(path).write_h5ad(...).",
}


def is_text(path: Path) -> bool:
    """Return whether the suffix of ``path`` indicates a fragments file or a text table."""
    suffix = strip_compression_suffix(path).suffix.lower()
    is_other_format = suffix in (".mtx", ".rds", *_HDF5_SUFFIXES, *chain(*_UNSUPPORTED_FORMAT_HINTS))
    return suffix in (".tsv", ".csv", ".txt", ".bed", ".fragments") or (
        path != strip_compression_suffix(path) and not is_other_format
    )


def read(path: PathLike, *, backed: bool = False, bin_size: int = 5000, n_jobs: int | None = None) -> Data:
    """Read a matrix as cells x features.

    Parameters
    ----------
    path
        An ``.h5ad`` (also SnapATAC2's), ``.h5mu`` or zarr store; Cell Ranger's ``.h5``, matrix directory or ``outs``
        directory (of a multiome, only the peaks are read); an ``.rds`` with a matrix; or a dense text table. Files may
        be compressed, and may have the regions in rows or in columns.
    backed
        Leave ``X`` on disk, for ``.h5ad``, ``.h5mu`` and an AnnData's zarr store, unless compressed or transposed.
    bin_size
        Bin width in bases, for a SnapATAC2 file with fragments but no tiles. Its ``X`` is then binned from them.
    n_jobs
        Number of threads for that binning and for Cell Ranger's ``.h5``; all cores by default.

    Returns
    -------
    An AnnData, or a MuData if the file contains one.

    Examples
    --------
    >>> import anndata, numpy as np, tempfile, svmatac as sv
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     anndata.AnnData(np.eye(2)).write_h5ad(f"{directory}/peaks.h5ad")
    ...     sv.read(f"{directory}/peaks.h5ad").shape
    (2, 2)
    """
    path = resolve_cell_ranger_data(Path(path).expanduser())
    suffix = strip_compression_suffix(path).suffix.lower()
    if any((path / marker).is_file() for marker in (".zgroup", "zarr.json")):
        data = read_zarr(path, backed=backed)
    elif path.is_dir() or (validate_input_file(path) and suffix == ".mtx"):
        return read_10x_directory(path)
    elif suffix == ".rds":
        return read_rds_matrix(path)
    elif suffix in _HDF5_SUFFIXES:
        is_compressed = path != strip_compression_suffix(path)
        data = _read_compressed_hdf5(path, n_jobs) if is_compressed else read_hdf5(path, n_jobs, backed=backed)
    elif is_text(path) and is_dense_table(path):
        return read_dense_table(path)
    else:
        default_hint = "Fragments and BAM files are read by pp.bin_fragments and pp.bin_bam."
        raise ValueError(
            f"{path} is not an .h5ad, .h5mu, .zarr, .h5 or .rds file, a count table or a Cell Ranger matrix directory. "
            + next((hint for suffixes, hint in _UNSUPPORTED_FORMAT_HINTS.items() if suffix in suffixes), default_hint)
        )
    if isinstance(data, AnnData) and is_transposed(data):
        return data.to_memory().T
    if isinstance(data, AnnData) and data.n_vars == 0 and stored_fragments(data):
        return _bin_stored_fragments(data, str(path), bin_size, n_jobs)
    return data


def _read_compressed_hdf5(path: Path, n_jobs: int | None) -> Data:
    with create_temporary_directory() as directory:
        temporary_path = directory / strip_compression_suffix(path).name
        with open_bytes(path) as content, temporary_path.open("wb") as file:
            shutil.copyfileobj(content, file)
        return read_hdf5(temporary_path, n_jobs, backed=False)


def _bin_stored_fragments(adata: AnnData, description: str, bin_size: int, n_jobs: int | None) -> AnnData:
    binned = count_samples(
        {"": Sample(description, partial(count_stored, adata))},
        genome=resolve_genome(adata, None),
        barcodes=range(adata.n_obs),
        bin_size=bin_size,
        n_jobs=n_jobs,
    )
    obs = to_dataframe(adata.obs).assign(n_fragments=binned.obs["n_fragments"].to_numpy())
    uns = dict(binned.uns) | dict(adata.uns)
    return AnnData(binned.X, obs=obs, var=binned.var, uns=uns, obsm=dict(adata.obsm), obsp=dict(adata.obsp))
