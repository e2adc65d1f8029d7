"""Write and print results."""

import json
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import click
import h5py
import numpy as np
import pandas as pd

import svmatac as sv

from .._base.atomic import write_atomically, write_hdf5
from .._base.binary_csr import compute_offsets
from .._base.extras import import_optional
from .._base.files.ownership import COMMAND_ATTRIBUTE, get_current_command
from .._base.log import logger
from .._base.spreadsheet import write_table
from .._labels.scores import compute_overall_accuracy
from .._labels.stored import StoredPrediction
from .._labels.summary import get_samples, summarise_batches, summarise_prediction
from .._matrix.accessor import UNKNOWN, Data, create_accessor, to_dataframe
from .._matrix.hdf5_chunks import get_filter_ids
from .._matrix.lazy_matrix import LazyBinaryMatrix
from .command import DATA_SUFFIXES, OVERWRITE_KEY

_PREDICTION_FIELDS = (
    "label",
    "label_confidence",
    "ontology_term_id",
    "best",
    "confidence",
    "novelty",
    "quality",
    "group_label",
    "group_share",
    "fold",
    "predicted_label",
)
_CATEGORICAL_FIELDS = ("label", "ontology_term_id", "best", "quality", "group_label")
_VALUES_PER_CHUNK = 2**16
_MAX_PRINTED_LABELS = 30


def is_matrix_output(output: Path | None) -> bool:
    """Return whether ``output`` is an ``.h5ad`` or ``.h5mu`` path; raise ImportError early if it needs mudata."""
    if output is not None and output.suffix.lower() == ".h5mu":
        import_optional("mudata", "mudata")
    return output is not None and output.suffix.lower() in DATA_SUFFIXES


def may_overwrite_fields(output: Path | None) -> bool:
    """Return whether the user's fields may be replaced: with ``--overwrite``, or if the object is not written."""
    return click.get_current_context().meta[OVERWRITE_KEY] or not is_matrix_output(output)


def can_copy_matrix(input_path: Path, output: Path | None) -> bool:
    """Return whether ``X`` can be copied between the files without loading it.

    A compressed ``X`` is excluded: loading decompresses it once, and backed access would do so in every pass.
    """
    if output is None or {input_path.suffix.lower(), output.suffix.lower()} != {".h5ad"}:
        return False
    with suppress(OSError, KeyError), h5py.File(input_path) as file:
        is_csr = file["X"].attrs["encoding-type"] == "csr_matrix" and file.attrs["encoding-type"] == "anndata"
        return is_csr and not get_filter_ids(file["X/indices"])
    return False


def _write_h5ad(adata: anndata.AnnData, path: Path) -> None:
    """Write ``adata``, copying ``X`` and ``raw`` of a backed object without loading them."""
    if not adata.isbacked:
        adata.write_h5ad(path)
        return
    mappings: dict[str, Any] = {name: dict(getattr(adata, name)) for name in ("uns", "obsm", "varm", "obsp", "varp")}
    layers = {name: adata.layers[name] for name in adata.layers if name is not None}
    # Duplicate names were already reported when the file was read.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        anndata.AnnData(obs=adata.obs, var=adata.var, layers=layers, **mappings).write_h5ad(path)
    with h5py.File(adata.filename) as input_file, h5py.File(path, "r+") as output_file:
        for name in {"X", "raw"} & set(input_file):
            output_file.pop(name, None)
            input_file.copy(name, output_file, expand_soft=True, expand_external=True)


def _write_streamed_h5ad(adata: anndata.AnnData, matrix: LazyBinaryMatrix, path: Path) -> None:
    """Write ``adata`` with ``matrix`` as its ``X``, one block of cells at a time."""
    adata.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        group, depths = file["X"], []
        for name in ("data", "indices", "indptr"):
            del group[name]
        options = {"maxshape": (None,), "chunks": (_VALUES_PER_CHUNK,)}
        indices = group.create_dataset("indices", (0,), np.int32, fill_time="never", rdcc_nbytes=0, **options)
        for cells in matrix.map(lambda _rows, cells: cells, "Binning"):
            start = len(indices)
            indices.resize((start + len(cells.indices),))
            indices[start:] = cells.indices
            depths.append(cells.depths)
        # Every value is 1, so HDF5's fill value represents them without storage.
        group.create_dataset("data", indices.shape, np.float32, fillvalue=1, **options)
        indptr = compute_offsets(np.concatenate(depths))
        group["indptr"] = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)


def _write_marked_hdf5(write: Callable[[Path], object], path: Path) -> None:
    """Call ``write(path)``, and mark the file as the current command's output."""
    write(path)
    with h5py.File(path, "r+") as file:
        file.attrs[COMMAND_ATTRIBUTE] = get_current_command()


def write_data(data: Data, path: Path, mod: str, matrix: LazyBinaryMatrix | None = None) -> None:
    """Write ``data``. An ``.h5ad`` stores modality ``mod`` of a MuData; an ``.h5mu`` wraps an AnnData as ``mod``.

    ``matrix`` replaces an AnnData's ``X``, and is streamed to an ``.h5ad``.
    """
    accessor = create_accessor(data, mod)
    with write_atomically(path) as temporary_path, anndata.settings.override(allow_write_nullable_strings=True):
        if path.suffix.lower() == ".h5ad":
            if accessor.mdata is not None:
                logger.warning(f"{path} stores only the modality {mod!r}. Write an .h5mu to keep the others.")
            write = (
                partial(_write_h5ad, accessor.adata)
                if matrix is None
                else partial(_write_streamed_h5ad, accessor.adata, matrix)
            )
        else:
            if matrix is not None:
                accessor.adata.X = matrix.read().to_csr()
            if (mdata := accessor.mdata) is None:
                mdata = import_optional("mudata", "mudata").MuData({mod: data})
            write = mdata.write_h5mu
        write_hdf5(partial(_write_marked_hdf5, write), temporary_path)
    log_written_file(path)


def write_prediction(data: Data, path: Path, key: str, mod: str, *, probabilities: bool) -> None:
    """Write the object with its results, or a table with one row per cell, depending on the suffix of ``path``."""
    if is_matrix_output(path):
        write_data(data, path, mod)
        return
    table = _get_result_columns(data, key, mod, _PREDICTION_FIELDS).rename_axis("barcode")
    if probabilities:
        probability_table = sv.get.probabilities(data, key=key, mod=mod)
        table = pd.concat([table, probability_table.add_prefix(f"{key}_proba_").round(6).set_axis(table.index)], axis=1)
    write_table(table, path)
    log_written_file(path)


def write_loupe(data: Data, files: Mapping[Path, pd.Series], key: str, mod: str) -> None:
    """Write only the categorical columns, since Loupe Browser treats each distinct number as a category.

    ``files`` gives the barcodes of each file, indexed by row number.
    """
    table = _get_result_columns(data, key, mod, _CATEGORICAL_FIELDS)
    for path, barcodes in files.items():
        write_table(table.iloc[barcodes.index].set_axis(pd.Index(barcodes, name="Barcode")), path)
        log_written_file(path)


def _get_result_columns(data: Data, key: str, mod: str, fields: tuple[str, ...]) -> pd.DataFrame:
    """Return the ``fields`` that the result has, and ``sample`` if it is known."""
    accessor = create_accessor(data, mod)
    obs, record = accessor.adata.obs, accessor.adata.uns[key]
    table = to_dataframe(obs[[f"{key}_{field}" for field in fields if f"{key}_{field}" in obs]])
    samples = get_samples(accessor, record.get("batch_key", record.get("folds_by")))
    return table if samples is None else table.assign(sample=samples)


def write_summary(data: Data, path: Path, key: str, mod: str, settings: dict[str, Any]) -> None:
    """Write the prediction summary as JSON. ``settings`` adds the CLI options that the result does not store."""
    summary = summarise_prediction(StoredPrediction.find(create_accessor(data, mod), key, None))
    summary["settings"] = settings | summary["settings"]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(summary, indent=2, default=str) + "\n")
    log_written_file(path)


def write_report(data: Data, path: Path, model: sv.Model, title: str, options: dict[str, Any]) -> None:
    """Write the HTML report of a command's prediction."""
    report_options: dict[str, Any] = {
        name: options.get(name) for name in ("genes", "genome", "chain", "layer", "mod", "rng", "n_jobs")
    }
    sv.report(data, path, model=model, key=options["key_added"], title=title, **report_options)
    log_written_file(path)


def write_figure(axes: Any, path: Path) -> None:
    """Save the figure that contains ``axes``."""
    from ..pl._figure import save_and_close

    with write_atomically(path) as temporary_path:
        save_and_close(axes, temporary_path, dpi=200)
    log_written_file(path)


def log_written_file(path: Path) -> None:
    """Print to standard error that ``path`` was written."""
    click.echo(f"Wrote {path}", err=True)


def print_table(table: pd.DataFrame) -> None:
    """Print ``table`` with aligned columns to standard output."""
    click.echo(table.to_string(float_format="{:.3f}".format, na_rep="-", index_names=False))


def print_counts(data: Data, key: str, mod: str) -> None:
    """Print the number and fraction of cells of the most frequent labels, with "unknown" last."""
    counts = create_accessor(data, mod).get_groups(f"{key}_label").value_counts().to_dict()
    names = sorted(counts.keys() - {UNKNOWN}, key=lambda name: (-counts[name], name))
    rows = [(name, counts[name]) for name in names[:_MAX_PRINTED_LABELS]]
    if rare_names := names[_MAX_PRINTED_LABELS:]:
        rows.append((f"{len(rare_names)} rarer labels", sum(counts[name] for name in rare_names)))
    rows += [(UNKNOWN, counts[UNKNOWN])] if UNKNOWN in counts else []
    table = pd.DataFrame(rows, columns=["label", "n_cells"]).set_index("label")
    print_table(table.assign(share=table["n_cells"] / table["n_cells"].sum()))


def print_verdict(data: Data, key: str, mod: str) -> str:
    """Print each sample's verdict, the expected accuracy, and the verdict with its reasons. Return the verdict."""
    result = StoredPrediction.find(create_accessor(data, mod), key, None)
    record = result.record
    if len(batches := summarise_batches(result)) > 1:
        print_table(batches)
    click.echo(f"Expected accuracy: {record['expected_accuracy']:.3f}")
    click.echo("\n".join([f"Verdict: {record['verdict']}", *(f"- {reason}" for reason in record["reasons"])]))
    return record["verdict"]


def print_scores(scores: pd.DataFrame) -> None:
    """Print the table from ``tl.evaluate``, the overall accuracy and the mean F1."""
    print_table(scores)
    accuracy = compute_overall_accuracy(scores)
    click.echo(f"Accuracy {accuracy:.3f}, mean F1 {scores['f1'].mean():.3f}, on {scores['n_cells'].sum():,} cells.")
    if "as_parent" in scores:
        parent_fraction = compute_overall_accuracy(scores, "as_parent")
        click.echo(f"Another {parent_fraction:.3f} of the cells were labelled with a parent of their type.")
