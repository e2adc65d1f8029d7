"""Loading and validation of gene annotations."""

import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from .._base.compressed import strip_compression_suffix
from .._base.log import format_values
from .._base.paths import PathLike, validate_input_file
from .._tables.columns import ENTREZ_COLUMNS, ID_COLUMNS, ROW_NAMES, SYMBOL_COLUMNS, normalize_names
from .._tables.reader import Schema, Table, TableKind, read_table
from .._tables.values import NUMBER, parse_numbers, reject_invalid_rows
from . import gtf
from .bed import BED_ROW, POSITION_VALUE, parse_coordinates
from .builds import Genome, are_builds_different, check_positions_in_bounds, find_compatible_builds, infer_genome
from .grid import get_max_starts
from .pinned import fetch_pinned_genes
from .regions import COORDINATE_ROLES, compute_linear_coordinates, get_contig_indices

type GenesLike = PathLike | pd.DataFrame

ENSEMBL = "ensembl"
"""The value of ``genes=`` that requests the pinned Ensembl table where gene names are optional."""
_STRANDS = {"+": "+", "1": "+", "+1": "+", "-": "-", "-1": "-", ".": ".", "*": ".", "?": ".", "": "."}
# Rows of one gene that are further apart are separate loci. The longest human intron has 1.2 Mb.
_MAX_GAP_WITH_ID, _MAX_GAP_WITHOUT_ID = 1_500_000, 500_000
_BED_ROLES = ("chrom", "start", "end", "symbol", "score", "strand")
_TRANSCRIPT_ROLES = ("chrom", "strand", "start", "end")
_TRANSCRIPT_ROW = rf"[^\t]+\t[^\t]+\t[^\t]+\t[+-]\t{NUMBER}\t{NUMBER}"


def _has_gene_names(table: Table) -> bool:
    return "symbol" in table.indices or "id" in table.indices


def _has_closed_intervals(table: Table) -> bool:
    start, end, width = (parse_numbers(table.get_column(role)) for role in ("start", "end", "width"))
    return _has_gene_names(table) and bool((end - start + 1 == width).all())


_GRANGES = Schema("GRanges", COORDINATE_ROLES | {"width": ("width", "length")}, check=_has_closed_intervals, priority=3)
_BIOMART = Schema(
    "BioMart",
    {
        "chrom": ("chromosome(_scaffold)?_name",),
        "start": ("gene_start_bp", "start_position"),
        "end": ("gene_end_bp", "end_position"),
    },
    check=_has_gene_names,
    priority=3,
)
_GENES = TableKind(
    "genes",
    (
        _GRANGES,
        _BIOMART,
        # After a join, the table browser prefixes each column with its table, as in hg38.knownGene.chrom.
        Schema(
            "UCSC",
            {"chrom": (".*chrom",), "start": (".*tx_start",), "end": (".*tx_end",)},
            check=_has_gene_names,
            priority=3,
        ),
        Schema("coordinate columns", COORDINATE_ROLES, check=_has_gene_names, priority=2),
        Schema(
            "UCSC genePred",
            {},
            rf"(?=\d+\t){_TRANSCRIPT_ROW}",
            ("", "", *_TRANSCRIPT_ROLES, *[""] * 6, "symbol"),
            priority=1,
        ),
        Schema("UCSC refFlat", {}, rf"(?!\d+\t){_TRANSCRIPT_ROW}", ("symbol", "", *_TRANSCRIPT_ROLES), priority=1),
        Schema("BED", {}, rf"{BED_ROW}\t[^\t]*\t[^\t]*\t[-+.]", _BED_ROLES),
        Schema("BED", {}, BED_ROW, _BED_ROLES[:4]),
    ),
    "It needs the columns chrom, start, end, and symbol or gene_id, and may have strand.",
    {
        "strand": ("strand", r".*\d.*strand"),
        "symbol": (*SYMBOL_COLUMNS, ".*gene_symbol", "gene", ".*name2", "name", r".*\d.*name", *ROW_NAMES),
        "id": (*ID_COLUMNS, "id"),
        "entrez": ENTREZ_COLUMNS,
    },
    POSITION_VALUE,
)


def load_genes(genes: GenesLike | None, genome: Genome, regions: pd.DataFrame | None = None) -> pd.DataFrame:
    """Load a table of ``chrom``, ``start``, ``end``, ``strand``, ``symbol`` and ``id``, with one row per gene locus.

    A missing symbol is replaced by the id, and a missing id is empty. A column ``entrez`` is added if the source has
    one. ``regions`` are the regions of the data, from which the build is inferred if ``genome`` is undeclared.
    """
    if genes is None or is_ensembl(genes):
        if genome == Genome() and regions is not None:
            genome = infer_genome(get_max_starts(regions))
        annotation, build = _read_pinned_annotation(fetch_pinned_genes(genome)), genome.name
    else:
        genes, build = _resolve_gene_source(genes)
        annotation = _parse_annotation(read_table(genes, _GENES))
    if are_builds_different(genome, Genome(build)):
        raise ValueError(f"The genes are of the genome build {build}, and the data of {genome}. Pass genes= to match.")
    if genome.sizes:
        annotation = _filter_by_contigs(annotation, list(genome.sizes))
        try:
            check_positions_in_bounds(genome, get_max_starts(annotation), "A gene")
        except ValueError as error:
            raise ValueError(f"{str(error).partition('Pass the right')[0]}Pass genes= and genome= to match.") from None
    elif regions is not None:
        annotation = _filter_by_contigs(annotation, list(regions["chrom"].cat.categories))
        gene_builds = [build] if build else find_compatible_builds(get_max_starts(annotation))
        data_builds = find_compatible_builds(get_max_starts(regions))
        if gene_builds and data_builds and not set(gene_builds) & set(data_builds):
            raise ValueError(
                f"The genes fit the genome build {' or '.join(gene_builds)}, "
                f"and the data fit {' or '.join(data_builds)}. Pass genes= to match."
            )
    return _merge_gene_rows(annotation)


def is_ensembl(genes: GenesLike) -> bool:
    """Return whether ``genes`` requests the pinned Ensembl table."""
    return isinstance(genes, str) and genes.lower() == ENSEMBL


@lru_cache(maxsize=1)
def _read_pinned_annotation(path: Path) -> pd.DataFrame:
    """Parse the file once for classification and for each reference in a report. Its name includes a content hash."""
    return _parse_annotation(read_table(pd.read_csv(path, dtype={"chr": object, "entrez": object}), _GENES))


def _resolve_gene_source(genes: GenesLike) -> tuple[GenesLike, str | None]:
    if isinstance(genes, pd.DataFrame):
        return genes, None
    if not isinstance(genes, str | os.PathLike):
        raise TypeError(f"genes must be a GTF, GFF3 or table of genes' positions, not a {type(genes).__name__}.")
    path = validate_input_file(genes)
    if strip_compression_suffix(path).suffix.lower() in gtf.SUFFIXES:
        return gtf.read_gtf(path)
    return path, None


def _parse_annotation(table: Table) -> pd.DataFrame:
    regions = parse_coordinates(table, is_one_based=table.schema in (_GRANGES, _BIOMART))
    strand, symbol, ids, entrez = (
        normalize_names(table.get_column(role)) if role in table.indices else np.full(len(regions), "", object)
        for role in ("strand", "symbol", "id", "entrez")
    )
    strand = pd.Series(strand).str.removesuffix(".0").map(_STRANDS).to_numpy(object)
    reject_invalid_rows(table.data, pd.isna(strand), "a strand of +, -, 1 or -1")
    symbol = np.where(symbol == "", ids, symbol)
    annotation = regions.assign(strand=strand, symbol=symbol, id=ids)
    if entrez.any():
        annotation["entrez"] = [number.removesuffix(".0") for number in entrez]
    return annotation[symbol != ""]


def _filter_by_contigs(annotation: pd.DataFrame, contigs: list[str]) -> pd.DataFrame:
    is_on_contigs = get_contig_indices(annotation, contigs) >= 0
    if not is_on_contigs.any():
        raise ValueError(
            f"No named gene lies on a contig of the data: "
            f"the genes are on {format_values(annotation['chrom'].unique())}, and the data on {format_values(contigs)}."
        )
    return annotation[is_on_contigs].assign(chrom=lambda genes: genes["chrom"].cat.remove_unused_categories())


def _merge_gene_rows(annotation: pd.DataFrame) -> pd.DataFrame:
    """Merge the rows of each gene locus, such as its transcripts or exons, and sort by position."""
    start, end = compute_linear_coordinates(annotation, annotation["chrom"].cat.categories)
    gene_codes = annotation.groupby(["symbol", "id", "strand"], sort=False).ngroup().to_numpy()
    order = np.lexsort((start, gene_codes))
    running_max_end = pd.Series(end[order]).groupby(gene_codes[order]).cummax().to_numpy()
    max_gaps = np.where(annotation["id"] != "", _MAX_GAP_WITH_ID, _MAX_GAP_WITHOUT_ID)[order][1:]
    is_first = np.append(True, (np.diff(gene_codes[order]) > 0) | (start[order][1:] > running_max_end[:-1] + max_gaps))
    ends = np.maximum.reduceat(annotation["end"].to_numpy()[order], np.flatnonzero(is_first))
    merged = annotation.iloc[order[is_first]].assign(end=ends)
    # Sorting by every symbol would dominate the run time; symbols only break ties between identical coordinates.
    tie_breaker = merged["symbol"].where(merged.duplicated(["chrom", "start", "end"], keep=False), "")
    return (
        merged.assign(tie=tie_breaker)
        .sort_values(["chrom", "start", "end", "tie"], ignore_index=True)
        .drop(columns="tie")
    )
