"""Reading of AnnData and MuData objects from HDF5 files and zarr stores."""

import warnings
from pathlib import Path
from typing import Any

import anndata
import h5py

from .._base.extras import import_optional
from .hdf5_chunks import get_filter_ids
from .tenx import read_10x_h5

_BUILT_IN_FILTERS = {*range(1, 7), h5py.h5z.FILTER_LZF}
_IN_MEMORY_FIELDS = ("obs", "var", "uns", "obsm", "varm", "obsp", "varp", "layers")


def read_hdf5(path: Path, n_jobs: int | None, *, backed: bool) -> Any:
    """Read an h5ad, h5mu or 10x file, detecting the format from its top-level groups."""
    try:
        with h5py.File(path) as file:
            groups = set(file)
            if file.visititems(_requires_filter_plugin):
                import_optional("hdf5plugin", "snapatac2")
            if "mod" in groups and not all("encoding-type" in mod.attrs for mod in file["mod"].values()):
                return _read_legacy_h5mu(file)
            if "matrix" in groups and groups.isdisjoint({"mod", "obs"}):
                return read_10x_h5(file["matrix"], n_jobs)
        if "mod" in groups:
            return import_optional("mudata", "mudata").read_h5mu(path, backed="r" if backed else None)
        if "obs" in groups:
            return anndata.read_h5ad(path, backed="r" if backed else None)
    except PermissionError:
        raise
    except OSError as error:
        raise OSError(f"Cannot read {path}, which may be truncated, corrupt or open for writing: {error}") from error
    group_names = ", ".join(sorted(groups)) or "nothing"
    raise ValueError(f"{path} is not an AnnData, MuData or 10x matrix: it contains {group_names}.")


def _read_legacy_h5mu(file: h5py.File) -> Any:
    """Read a file from the first versions of muon, which mudata 0.4 cannot read, into memory."""
    with warnings.catch_warnings(action="ignore", category=anndata.OldFormatWarning):
        elements: dict[str, Any] = {key: anndata.io.read_elem(file[key]) for key in file}
    modalities = {name: anndata.AnnData(**fields) for name, fields in elements.pop("mod").items()}
    return import_optional("mudata", "mudata").MuData(modalities, **elements)


def _requires_filter_plugin(_name: str, item: Any) -> bool | None:
    """Return True if ``item`` uses a filter that h5py lacks, otherwise None, so that ``visititems`` continues."""
    return (isinstance(item, h5py.Dataset) and not _BUILT_IN_FILTERS.issuperset(get_filter_ids(item))) or None


def read_zarr(path: Path, *, backed: bool) -> Any:
    """Read an AnnData or MuData store. With ``backed``, an AnnData's ``X`` and ``raw.X`` stay on disk."""
    import zarr

    from .zarr_chunks import check_chunks_complete

    store = zarr.open_group(path, mode="r")
    try:
        check_chunks_complete(store, path)
        if "mod" in store:
            return import_optional("mudata", "mudata").read_zarr(path)
        return anndata.AnnData(**_read_backed_fields(store)) if backed else anndata.read_zarr(path)
    except (KeyError, RuntimeError) as error:
        raise ValueError(f"Cannot read the zarr store {path}, which may be incomplete or corrupt: {error}") from error


def _read_backed_fields(group: Any) -> dict[str, Any]:
    """Return the AnnData fields of a zarr ``group``, with ``X`` left on disk."""
    fields: dict[str, Any] = {key: anndata.io.read_elem(group[key]) for key in _IN_MEMORY_FIELDS if key in group}
    if "X" in group:
        is_sparse = "shape" in group["X"].attrs
        fields["X"] = anndata.io.sparse_dataset(group["X"]) if is_sparse else group["X"]
    if "raw/X" in group:
        fields["raw"] = _read_backed_fields(group["raw"])
    return fields
