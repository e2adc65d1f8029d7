"""Simulate large scATAC-seq inputs on hg38. Use them for timing only: their cell types are trivially separable."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from svmatac import Model
from svmatac._genome.builds import get_named_genome
from svmatac._references.region_profiles import RegionProfiles

PEAK_WIDTH = 500
PEAKS_PER_LOCUS, PEAKS_PER_SEGMENT = 3, 25
DIFFERENTIAL_FRACTION = 0.08
FRACTION_IN_PEAKS = 0.6
DROPLETS_PER_CELL, READS_PER_DROPLET = 20, 23
# Fragments span no, one, two or three nucleosomes.
NUCLEOSOME_PROBABILITIES, NUCLEOSOME_LENGTH, MAX_FRAGMENT_LENGTH = (0.4, 0.3, 0.2, 0.1), 190, 1000
CELLS_PER_BLOCK, ROWS_PER_WRITE = 10_000, 200_000

CHROM_SIZES = pd.Series(get_named_genome("hg38").sizes).drop(["chrY", "chrM"])
CHROM_OFFSETS = np.r_[0, CHROM_SIZES.to_numpy(np.int64).cumsum()]


class SimulationOptions(NamedTuple):
    """The tissue depends only on `peaks` and `types`; `seed` affects the cells. `depth` is the mean reads per cell.

    With `blood`, the types are the sorted blood types of the model "human", which can therefore label the cells.
    """

    cells: int
    depth: int = 5000
    types: int = 12
    peaks: int = 142_000
    seed: int = 1
    blood: bool = False


class Tissue(NamedTuple):
    """Genome-wide peak starts (peaks), relative accessibility (types x peaks) and cell type proportions (types)."""

    starts: np.ndarray
    profiles: np.ndarray
    proportions: np.ndarray


def _simulate_peak_starts(n_peaks: int, rng: np.random.Generator) -> np.ndarray:
    """Draw peak starts with log-normal gaps, scaled per segment so that peak density varies along the genome."""
    starts, counts = [], np.diff(CHROM_OFFSETS * n_peaks // CHROM_OFFSETS[-1])
    for offset, size, count in zip(CHROM_OFFSETS[:-1], CHROM_SIZES, counts, strict=True):
        spacing = rng.lognormal(0, 0.68, count // PEAKS_PER_SEGMENT + 1).repeat(PEAKS_PER_SEGMENT)[: count + 1]
        gaps = (spacing * rng.lognormal(0, 1.25, count + 1)).cumsum()
        total_gap_length = size - count * PEAK_WIDTH - 4 * MAX_FRAGMENT_LENGTH
        gapless_starts = offset + 2 * MAX_FRAGMENT_LENGTH + np.arange(count) * PEAK_WIDTH
        starts.append(gapless_starts + (gaps[:-1] / gaps[-1] * total_gap_length).astype(np.int64))
    return np.concatenate(starts)


def _simulate_tissue(n_peaks: int, n_types: int) -> Tissue:
    rng = np.random.default_rng(0)
    starts, baseline = _simulate_peak_starts(n_peaks, rng), rng.lognormal(0, 1.2, n_peaks)
    # The peaks of a locus share one fold change, which makes them co-accessible.
    locus_ids = (rng.random(n_peaks) < 1 / PEAKS_PER_LOCUS).cumsum()
    profiles = np.empty((n_types, n_peaks), np.float32)
    for profile in profiles:
        fold_changes = rng.lognormal(0, 1.3, locus_ids[-1] + 1).clip(1 / 20, 20) ** (
            rng.random(locus_ids[-1] + 1) < DIFFERENTIAL_FRACTION
        )
        profile[:] = baseline * fold_changes[locus_ids]
    proportions = rng.permutation(np.linspace(1, 4, n_types))
    return Tissue(starts, profiles, proportions / proportions.sum())


def _load_blood_tissue(n_peaks: int) -> Tissue:
    """Return a tissue with a peak in each of the `n_peaks` most accessible bins of the sorted blood types."""
    (blood,) = (reference for reference in Model.load("human").references if isinstance(reference, RegionProfiles))
    bins = blood.features.table.assign(total=blood.values.sum(axis=0))
    bins = bins[bins["chrom"].isin(CHROM_SIZES.index)].nlargest(n_peaks, "total").sort_index()
    starts = CHROM_OFFSETS[CHROM_SIZES.index.get_indexer(bins["chrom"])] + bins["start"].to_numpy() + PEAK_WIDTH
    profiles = blood.values[:, bins.index]
    return Tissue(starts, profiles + profiles.mean() / 10, np.full(len(profiles), 1 / len(profiles)))


def _simulate_cells(
    tissue: Tissue, n_cells: int, depth: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's type code and read count."""
    sigma = 0.6
    read_counts = np.ceil(depth * rng.lognormal(-(sigma**2) / 2, sigma, n_cells)).astype(np.int64)
    return rng.choice(len(tissue.proportions), n_cells, p=tissue.proportions), read_counts


def _sample_peak_reads(
    profiles: np.ndarray, types: np.ndarray, read_counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each read's cell and peak index. One multinomial draw per type is much faster than one per cell."""
    cells, peaks = [], []
    for type_code in np.unique(types):
        cell_indices, profile = (
            np.flatnonzero(types == type_code).astype(np.int32),
            profiles[type_code].astype(np.float64),
        )
        cells.append(rng.permutation(cell_indices.repeat(read_counts[cell_indices])))
        peaks.append(
            np.arange(len(profile), dtype=np.int32).repeat(rng.multinomial(len(cells[-1]), profile / profile.sum()))
        )
    return np.concatenate(cells), np.concatenate(peaks)


def _simulate_barcodes(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return unique barcodes in Cell Ranger's format, as ASCII codes (count x 18)."""
    codes = rng.choice(4**16, count, replace=False)[:, None] >> 2 * np.arange(16) & 3
    return np.hstack([np.frombuffer(b"ACGT", np.uint8)[codes], _tile_text("-1", count)])


def _create_label_table(barcodes: np.ndarray, types: np.ndarray) -> pd.DataFrame:
    names = [barcode.tobytes().decode() for barcode in barcodes]
    return pd.DataFrame({"cell_type": pd.Categorical([f"type{type_code}" for type_code in types])}, index=names)


def _tile_text(text: str, count: int) -> np.ndarray:
    return np.tile(np.frombuffer(text.encode(), np.uint8), (count, 1))


def _encode_digits(numbers: np.ndarray) -> np.ndarray:
    """Return ASCII digits (numbers x max digits), left-padded with NUL bytes."""
    prefixes = numbers.astype(np.uint32)[:, None] // 10 ** np.arange(len(str(numbers.max())), dtype=np.uint32)[::-1]
    return ((prefixes % 10 + ord("0")) * (prefixes > 0)).astype(np.uint8)


def _encode_fragment_rows(chrom: str, starts: np.ndarray, barcodes: np.ndarray, rng: np.random.Generator) -> bytes:
    count = len(starts)
    nucleosomes = rng.choice(len(NUCLEOSOME_PROBABILITIES), count, p=NUCLEOSOME_PROBABILITIES)
    lengths = (
        (30 + nucleosomes * NUCLEOSOME_LENGTH + rng.gamma(2, 30, count)).astype(np.int64).clip(max=MAX_FRAGMENT_LENGTH)
    )
    tab, duplicates = _tile_text("\t", count), _encode_digits(rng.geometric(0.5, count))
    location_fields = _tile_text(chrom, count), tab, _encode_digits(starts), tab, _encode_digits(starts + lengths)
    return (
        np.hstack([*location_fields, tab, barcodes, tab, duplicates, _tile_text("\n", count)])
        .tobytes()
        .replace(b"\0", b"")
    )


def _write_matrix(
    path: Path, tissue: Tissue, types: np.ndarray, read_counts: np.ndarray, rng: np.random.Generator
) -> None:
    blocks = []
    for first in range(0, len(types), CELLS_PER_BLOCK):
        block = slice(first, first + CELLS_PER_BLOCK)
        coordinates = _sample_peak_reads(tissue.profiles, types[block], read_counts[block], rng)
        shape = len(types[block]), len(tissue.starts)
        blocks.append(sparse.csr_matrix((np.ones(len(coordinates[0]), np.float32), coordinates), shape))
    chrom = CHROM_OFFSETS.searchsorted(tissue.starts) - 1
    starts = zip(CHROM_SIZES.index[chrom], tissue.starts - CHROM_OFFSETS[chrom], strict=True)
    peaks = pd.DataFrame(index=[f"{name}:{start}-{start + PEAK_WIDTH}" for name, start in starts])
    AnnData(
        sparse.vstack(blocks, "csr"), _create_label_table(_simulate_barcodes(len(types), rng), types), peaks
    ).write_h5ad(path)


def _write_fragments(
    path: Path, tissue: Tissue, types: np.ndarray, read_counts: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    import pysam

    n_cells, n_droplets = len(types), len(types) * DROPLETS_PER_CELL
    barcodes = _simulate_barcodes(n_cells + n_droplets, rng)
    # Empty droplets are sampled from an additional ambient profile, the weighted mean of all types.
    profiles = np.vstack([tissue.profiles, tissue.proportions @ tissue.profiles])
    profile_indices = np.r_[types, np.full(n_droplets, len(tissue.proportions))]
    read_counts = np.r_[read_counts, rng.geometric(1 / READS_PER_DROPLET, n_droplets)]
    peak_read_counts = rng.binomial(read_counts, FRACTION_IN_PEAKS)
    barcode_indices, peaks = _sample_peak_reads(profiles, profile_indices, peak_read_counts, rng)
    barcode_indices = np.r_[barcode_indices, np.arange(len(read_counts)).repeat(read_counts - peak_read_counts)]
    peak_positions = tissue.starts[peaks] + rng.integers(-PEAK_WIDTH // 2, PEAK_WIDTH, len(peaks))
    # Sorting one packed (position, barcode) key is several times faster than a lexsort of two arrays.
    sort_keys = (
        np.r_[peak_positions, rng.integers(CHROM_OFFSETS[-1], size=len(barcode_indices) - len(peaks))]
        * len(read_counts)
        + barcode_indices
    )
    sort_keys.sort()
    with pysam.BGZFile(str(path), "wb") as file:
        for (chrom, size), offset in zip(CHROM_SIZES.items(), CHROM_OFFSETS[:-1], strict=True):
            first, last = sort_keys.searchsorted(
                np.array([offset + 1, offset + size - MAX_FRAGMENT_LENGTH]) * len(read_counts)
            )
            for row in range(first, last, ROWS_PER_WRITE):
                starts, barcode_indices = np.divmod(sort_keys[row : min(row + ROWS_PER_WRITE, last)], len(read_counts))
                file.write(_encode_fragment_rows(chrom, starts - offset, barcodes[barcode_indices], rng))
    return _create_label_table(barcodes[:n_cells], types)


def write_simulated_file(file: str, option_values: dict[str, int]) -> None:
    """Write a cells x peaks `.h5ad`, or a sorted fragments `.tsv.gz` with a `.labels.tsv` sidecar of cell types."""
    path, options = Path(file), SimulationOptions(**option_values)
    tissue = _load_blood_tissue(options.peaks) if options.blood else _simulate_tissue(options.peaks, options.types)
    rng = np.random.default_rng(options.seed)
    sample, temporary_path = (
        _simulate_cells(tissue, options.cells, options.depth, rng),
        path.with_name(f"partial-{path.name}"),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".h5ad":
        _write_matrix(temporary_path, tissue, *sample, rng)
    else:
        labels = _write_fragments(temporary_path, tissue, *sample, rng)
        labels.to_csv(path.with_name(path.name.replace(".tsv.gz", ".labels.tsv")), sep="\t", index_label="barcode")
    temporary_path.replace(path)
