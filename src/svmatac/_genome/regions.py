"""Genomic regions as a table of ``chrom`` (categorical), ``start`` and ``end``: 0-based, end-exclusive."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted

from .._base.log import format_values

MAX_POSITION = 2**40
COORDINATE_COLUMNS = (
    ("chrom", "chr", "chromosome", "seqnames", "seqname"),
    ("start", "chromstart"),
    ("end", "stop", "chromend"),
)

COORDINATE_ROLES = dict(zip(("chrom", "start", "end"), COORDINATE_COLUMNS, strict=True))

# R's paste() formats 100000 as 1e+05.
_POSITION = r"(\d[\d,]{0,16}|\d(?:\.\d{1,3})?e\+\d\d)"
# The last two fields are the positions, since contig names may contain any of the separators.
_REGION_NAME = re.compile(rf"^(.+?)[:_-]{_POSITION}[:_-]{_POSITION}[ \t\r]*$", re.ASCII | re.MULTILINE)
REGION_FIELD = rf"[^\t]+[:_-]{_POSITION}[:_-]{_POSITION}"
"""A regular expression for a region name within a tab-separated row."""
_BYTES_REPR = re.compile(r"^b(['\"])(.*)\1$")
_GENOME_PREFIX = re.compile(r"^(?:GRC[a-z]\d+|hg\d+|mm\d+)[_-]+(?=.)")
_BARE_CHROMOSOME = re.compile(r"\d+|[XYZW]")


def normalize_contig(name: Any) -> str:
    """Strip a ``b'...'`` wrapper and 10x's genome prefix from ``name``, and convert ``1`` or ``MT`` to UCSC style."""
    name = _GENOME_PREFIX.sub("", _BYTES_REPR.sub(r"\2", str(name).strip()))
    unprefixed = name.upper().removeprefix("CHR")
    if unprefixed in ("M", "MT"):
        return "chrM"
    return f"chr{unprefixed}" if _BARE_CHROMOSOME.fullmatch(unprefixed) else name


def get_contig_key(name: Any) -> str:
    """Return a key that is equal for all spellings of a contig, including Seurat's ``-`` for ``_``."""
    return normalize_contig(name).lower().removeprefix("chr").replace("-", "_")


def find_genome_prefix(contigs: Iterable[Any]) -> str | None:
    """Return the genome prefix of names such as ``GRCh38_chr1``, or None.

    Several prefixes raise a ValueError, because their contigs would have the same normalized names.
    """
    prefixes = sorted({match[0].rstrip("_-") for name in contigs if (match := _GENOME_PREFIX.match(str(name)))})
    if len(prefixes) > 1:
        raise ValueError(f"The contigs belong to several genomes ({', '.join(prefixes)}): keep those of one.")
    return next(iter(prefixes), None)


def locate_contigs(names: Iterable[Any], known_contigs: Iterable[Any]) -> np.ndarray:
    """Return the index of each of ``names`` in ``known_contigs``, in any spelling, or -1."""
    index_by_key = {get_contig_key(name): index for index, name in enumerate(known_contigs)}
    return np.array([index_by_key.get(get_contig_key(name), -1) for name in names], dtype=np.int64)


def get_contig_indices(regions: pd.DataFrame, known_contigs: Iterable[Any]) -> np.ndarray:
    """Return the index of each region's contig in ``known_contigs``, or -1; shape (n_regions,)."""
    return locate_contigs(regions["chrom"].cat.categories, known_contigs)[regions["chrom"].cat.codes]


def make_regions(chrom: Any, start: Any, end: Any) -> pd.DataFrame:
    """Create a validated region table with normalized contig names, whose categories are in natural order.

    The genome prefix of the contig names, if any, is stored in ``attrs["prefix"]``.
    """
    codes, spellings = pd.factorize(np.asarray(chrom, dtype=object))
    prefix = find_genome_prefix(spellings)
    positions = np.array([pd.to_numeric(np.asarray(column), errors="coerce") for column in (start, end)], dtype=float)
    starts, ends = positions
    is_integer = (positions == np.floor(positions)).all(axis=0)
    is_valid = (codes >= 0) & is_integer & (starts >= 0) & (starts <= ends) & (ends < MAX_POSITION)
    invalid_rows = np.flatnonzero(~is_valid)
    if len(invalid_rows):
        examples = zip(*(np.asarray(column)[invalid_rows[:4]] for column in (chrom, start, end)), strict=True)
        raise ValueError(
            f"{len(invalid_rows):,} regions lack a contig or integer positions with 0 <= start <= end < 2^40: "
            f"{format_values([f'{c}:{s}-{e}' for c, s, e in examples])}."
        )
    contigs = natsorted({get_contig_key(name): normalize_contig(name) for name in spellings}.values())
    chrom = pd.Categorical.from_codes(locate_contigs(spellings, contigs)[codes], contigs)
    regions = pd.DataFrame({"chrom": chrom, "start": starts.astype(np.int64), "end": ends.astype(np.int64)})
    regions.attrs = {"prefix": prefix} if prefix else {}
    return regions


def is_region_name(names: Iterable[Any]) -> np.ndarray:
    """Return a mask of the ``names`` that parse as regions."""
    return np.array([_REGION_NAME.fullmatch(str(name)) is not None for name in names], dtype=bool)


def estimate_region_name_fraction(names: Any) -> float:
    """Estimate the fraction of ``names`` that parse as regions, from about 100 evenly spaced names."""
    return float(is_region_name(names[:: max(len(names) // 100, 1)]).mean()) if len(names) else 0.0


def parse_regions(names: Any) -> pd.DataFrame:
    """Parse names such as ``chr1:10-20``, ``chr1-10-20`` or ``chr1_10_20`` as 0-based regions."""
    names = list(map(str, np.asarray(names, dtype=object).tolist()))
    # A single split of the joined names creates no match objects, which is several times faster.
    fields = _REGION_NAME.split("\n".join(names))
    if len(fields) != 4 * len(names) + 1 or "".join(fields[::4]).strip():
        invalid_names = np.array(names, dtype=object)[~is_region_name(names)]
        raise ValueError(
            f"{len(invalid_names):,} of {len(names):,} names are not genomic regions such as 'chr1:100-600': "
            f"{format_values(invalid_names)}."
        )
    position_texts = [" ".join(fields[offset::4]).replace(",", "") for offset in (2, 3)]
    start, end = (np.fromstring(text, float if "e" in text else np.int64, sep=" ") for text in position_texts)
    return make_regions(fields[1::4], start, end)


def format_region_names(regions: pd.DataFrame) -> pd.Index:
    """Format ``regions`` as names such as ``chr1:0-5000``."""
    contig_codes, contigs = pd.factorize(regions["chrom"], use_na_sentinel=False)
    # Bins repeat their (start, end) on every contig, so each pair is formatted once. complex128 encodes it exactly.
    # Without size_hint, the hash table is sized for all rows and exceeds the CPU cache.
    interval_codes, intervals = pd.factorize(regions["start"].to_numpy() + 1j * regions["end"].to_numpy(), size_hint=1)
    starts, ends = (positions.astype(np.int64).tolist() for positions in (intervals.real, intervals.imag))
    prefixes = np.array([f"{name}:" for name in contigs], object)
    suffixes = np.array([f"{start}-{end}" for start, end in zip(starts, ends, strict=True)], object)
    return pd.Index(prefixes[contig_codes] + suffixes[interval_codes], dtype=object, copy=False)


def argsort_regions(regions: pd.DataFrame) -> np.ndarray:
    """Return the row indices that sort ``regions`` by contig, start and end."""
    return np.lexsort((regions["end"], regions["start"], regions["chrom"].cat.codes))


def match_regions(
    regions: pd.DataFrame, reference: pd.DataFrame, *, by: tuple[str, ...] = ("start", "end")
) -> np.ndarray:
    """Return the index of the first ``reference`` row equal to each region in contig and the columns ``by``, or -1."""
    contigs = reference["chrom"].cat.categories
    region_keys, reference_keys = (
        pd.DataFrame(
            {"contig": get_contig_indices(table, contigs)} | {column: table[column].to_numpy() for column in by}
        )
        for table in (regions, reference)
    )
    reference_keys = reference_keys.drop_duplicates().reset_index(names="row")
    return region_keys.merge(reference_keys, how="left", on=["contig", *by])["row"].fillna(-1).to_numpy(np.int64)


def compute_linear_coordinates(regions: pd.DataFrame, contigs: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return starts and ends offset by ``MAX_POSITION`` times the index in ``contigs``. Other contigs are negative."""
    contig_offsets = get_contig_indices(regions, contigs) * MAX_POSITION
    return contig_offsets + regions["start"].to_numpy(), contig_offsets + regions["end"].to_numpy()


def has_overlap(regions: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Return a mask of the ``regions`` that overlap any of ``others`` by at least one base."""
    contigs = regions["chrom"].cat.categories
    start, end = compute_linear_coordinates(regions, contigs)
    other_start, other_end = compute_linear_coordinates(others[others["end"] > others["start"]], contigs)
    order = np.argsort(other_start)
    running_max_end = np.maximum.accumulate(np.append(-1, other_end[order]))
    return (running_max_end[np.searchsorted(other_start[order], end)] > start) & (end > start)
