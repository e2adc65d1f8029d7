"""Readers of the published references. Each returns plain data under term names and omits the excluded labels."""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from xopen import xopen

from .._genome.regions import make_regions
from .._matrix.studies import fetch_study_file, read_snareseq
from .._tables.xdr import read_r_objects
from .sources import CORTEX, IMMUNE_CENSUS, MARKERS, MOUSE_CELL_ATLAS, PEAK_FILE_SUFFIX, REMO, SORTED_BLOOD, Source
from .terms import get_label_terms

_MODULE_PREFIX = b"REMOv1.GRCh38-"
_SIGNAL_COLUMN = 6
_SIGNS = {"+": 1, "-": -1}


class MarkerRegions(NamedTuple):
    """Regions grouped into modules, and the terms that each module marks."""

    regions: pd.DataFrame
    """``chrom``, ``start`` and ``end`` on hg38, and ``module``, a row index of ``ranks``."""
    ranks: sparse.csr_array
    """Modules x terms, int8: the term's 1-based position in the module's list, or 0 if it is not listed."""
    terms: list[str]


class MeanExpression(NamedTuple):
    """Mean expression on a linear scale. The columns have different totals, and several may have the same term."""

    means: pd.DataFrame
    """Gene symbols x columns."""
    columns: pd.DataFrame
    """``sample``, ``label`` and ``term``, indexed like ``means.columns``."""


def read_remo() -> MarkerRegions:
    """Read REMO's regions and each module's list of up to five terms."""
    bed_path, metadata_path = map(fetch_study_file, REMO.files)
    # Decompressing the metadata (bzip2) is the slowest step, and releases the GIL.
    with ThreadPoolExecutor(1) as executor:
        ranks_future = executor.submit(_read_module_ranks, metadata_path)
        return MarkerRegions(_read_module_regions(bed_path), *ranks_future.result())


def _read_module_regions(path: Path) -> pd.DataFrame:
    with xopen(path, "rb", threads=0) as file:
        # Without the prefix, a module's name is its 1-based row number in the metadata.
        content = BytesIO(file.read().replace(_MODULE_PREFIX, b""))
    bed = pd.read_csv(content, sep="\t", names=["chrom", "start", "end", "module"], dtype={"chrom": "category"})
    return make_regions(bed["chrom"], bed["start"], bed["end"]).assign(module=bed["module"] - 1)


def _read_module_ranks(path: Path) -> tuple[sparse.csr_array, list[str]]:
    label_terms = get_label_terms(*REMO.label_keys)
    label_indices = {label: index for index, label in enumerate(label_terms)}
    (metadata,) = read_r_objects(path).values()
    label_lists = metadata.get_column("CL")
    label_counts = [labels.count("|") + bool(labels) for labels in label_lists]
    indices = [label_indices[label] for labels in label_lists if labels for label in labels.split(" | ")]
    indptr = np.append(0, np.cumsum(label_counts))
    positions = np.arange(1, len(indices) + 1) - np.repeat(indptr[:-1], label_counts)
    ranks = sparse.csr_array((positions.astype(np.int8), indices, indptr), shape=(len(label_lists), len(label_terms)))
    return ranks.sorted_indices(), list(label_terms.values())


def fetch_blood_peak_files() -> pd.DataFrame:
    """Return ``term`` and ``path`` (a narrowPeak file on hg19), indexed by the label of the sorted population."""
    terms = pd.Series(get_label_terms(*SORTED_BLOOD.label_keys), name="term").rename_axis("label")
    return terms.to_frame().assign(path=[fetch_study_file(label + PEAK_FILE_SUFFIX) for label in terms.index])


def read_blood_peaks() -> pd.DataFrame:
    """Read the peaks of all sorted populations: ``chrom``, ``start``, ``end`` (hg19), ``signal``, ``label``, ``term``.

    MACS lists a peak once for each of its summits, and each of those is a row.
    """
    peak_files, tables = fetch_blood_peak_files(), []
    for path in peak_files["path"]:
        with xopen(path, "rb", threads=0) as file:
            tables.append(pd.read_csv(file, sep="\t", header=None, usecols=[0, 1, 2, _SIGNAL_COLUMN]))
    peaks = pd.concat(tables, ignore_index=True)
    file_indices = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return make_regions(peaks[0], peaks[1], peaks[2]).assign(
        signal=peaks[_SIGNAL_COLUMN],
        label=pd.Categorical(peak_files.index)[file_indices],
        term=pd.Categorical(peak_files["term"])[file_indices],
    )


def read_immune_census() -> MeanExpression:
    """Read the mean expression of the Human Cell Atlas's bone marrow types."""
    return _read_mean_expression(IMMUNE_CENSUS)


def read_mouse_cell_atlas() -> MeanExpression:
    """Read the mean expression in all samples of the Mouse Cell Atlas, on the union of their genes.

    A sample's file omits the genes that are barely detected in it, so a gene that it lacks is 0 in its columns.
    """
    return _read_mean_expression(MOUSE_CELL_ATLAS)


def _read_mean_expression(source: Source) -> MeanExpression:
    tables, rows = [], []
    for name, key in zip(source.files, source.label_keys, strict=True):
        table, label_terms = read_r_objects(fetch_study_file(name))["profile_matrix"], get_label_terms(key)
        sample = key.rpartition("/")[2]
        columns = {f"{sample}/{label}": table.get_column(label) for label in label_terms}
        tables.append(pd.DataFrame(columns, index=table.attributes["row.names"].values, dtype=float))
        rows += [(sample, label, term) for label, term in label_terms.items()]
    means = pd.concat(tables, axis=1, sort=True).fillna(0)
    return MeanExpression(means, pd.DataFrame(rows, columns=["sample", "label", "term"], index=means.columns))


def read_marker_genes(species: str) -> pd.DataFrame:
    """Read Pegasus's markers of ``species``: ``tissue``, ``label``, ``term``, ``parent``, ``gene`` and ``weight``.

    ``parent`` is the term of the enclosing type, or empty at the top level: the markers of a subtype distinguish it
    only from its siblings. The weight of a marker group is divided among its genes, and is negative for a gene that
    the type does not express.
    """
    rows = []
    for name, key in zip(MARKERS[species].files, MARKERS[species].label_keys, strict=True):
        content = json.loads(fetch_study_file(name).read_text(encoding="utf-8"))
        rows += [(key.rpartition("_")[2], *row) for row in _iter_markers(content, get_label_terms(key), "")]
    key_columns = ["tissue", "label", "term", "parent", "gene"]
    markers = pd.DataFrame(rows, columns=[*key_columns, "weight"])
    return markers.groupby(key_columns, sort=False, as_index=False).sum()


def _iter_markers(
    content: dict[str, Any], label_terms: dict[str, str], parent: str
) -> Iterator[tuple[str, str, str, str, float]]:
    for entry in content["cell_types"]:
        if term := label_terms.get(entry["name"]):
            for group in entry["markers"]:
                for gene in group["genes"]:
                    weight = _SIGNS[gene[-1]] * group["weight"] / len(group["genes"])
                    yield entry["name"], term, parent, gene[:-1], weight
            if "subtypes" in entry:
                yield from _iter_markers(entry["subtypes"], label_terms, term)


def read_cortex() -> AnnData:
    """Read the ATAC counts of the SNARE-seq cortex (mm10), with ``label``, ``term`` and ``batch`` in ``obs``."""
    rna, atac = read_snareseq()
    atac.obs["label"] = rna.obs["cell_type"]
    atac.obs["term"] = pd.Categorical(atac.obs["label"].map(get_label_terms(*CORTEX.label_keys)))
    return atac[atac.obs["term"].notna()].copy()
