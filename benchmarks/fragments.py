"""Benchmark pp.bin_fragments and pp.split_fragments against decompression alone and against SnapATAC2.

    python benchmarks/fragments.py DIRECTORY [--cells 2000] [--variants] [--no-split] [--snapatac2 PYTHON]

DIRECTORY caches the simulated files between runs. Each measurement runs in a new process, after a warm-up on a tiny
file that loads the libraries and the compiled kernels.
"""

import argparse
import logging
import random
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import call_in_subprocess, get_simulated_file, measure_call_with_cpu

BGZF_EOF = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def write_variants(path: Path) -> tuple[Path, Path]:
    """Write two copies of `path`: a single gzip stream, and a bgzip file with shuffled rows."""
    import pysam
    from isal import igzip

    gzip_path, shuffled_path = (
        path.with_name(path.name.replace(".tsv", f".{kind}.tsv")) for kind in ("gzip", "shuffled")
    )
    if not shuffled_path.exists():
        with igzip.open(path) as source, igzip.open(gzip_path, "wb") as target:
            target.write(content := source.read())
        rows = content.splitlines(keepends=True)
        random.Random(0).shuffle(rows)
        with pysam.BGZFile(str(shuffled_path), "wb") as target:
            target.write(b"".join(rows))
    return gzip_path, shuffled_path


def write_tenfold(path: Path, labels_path: Path) -> tuple[Path, Path]:
    """Write a file with ten times the cells by repeating each block of rows with barcode suffixes -0 to -9."""
    from isal import igzip

    large_path, large_labels_path = (file.with_name(f"tenfold_{file.name}") for file in (path, labels_path))
    if not large_labels_path.exists():
        with igzip.open(path) as source, large_path.open("wb") as target:
            while rows := source.read(60_000) + source.readline():
                for suffix in range(10):
                    block = igzip.compress(rows.replace(b"-1\t", b"-%d\t" % suffix), 2)[10:]
                    target.write(BGZF_EOF[:16] + (len(block) + 17).to_bytes(2, "little") + block)
            target.write(BGZF_EOF)
        header, _, rows = labels_path.read_bytes().partition(b"\n")
        large_labels_path.write_bytes(
            header + b"\n" + b"".join(rows.replace(b"-1\t", b"-%d\t" % suffix) for suffix in range(10))
        )
    return large_path, large_labels_path


def decompress_file(path: Path, _labels_path: Path | None) -> int:
    from svmatac._base.threads import map_in_threads
    from svmatac._fragments.inflate import iter_chunk_loaders

    # Freeing a large block raises glibc's mmap threshold, so chunk buffers are reused as they are during binning.
    bytes(2**24)
    with path.open("rb") as file:
        for _ in map_in_threads(lambda load_chunk: len(load_chunk()), iter_chunk_loaders(file), None):
            pass
    return 0


def bin_with_svmatac(path: Path, labels_path: Path | None) -> int:
    import svmatac as sv

    matrix = sv.pp.bin_fragments(path, genome="hg38", barcodes=labels_path).X
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes


def bin_with_snapatac2(path: Path, labels_path: Path | None) -> int:
    import snapatac2 as snap

    barcodes = labels_path and [line.split("\t")[0] for line in labels_path.read_text().splitlines()[1:]]
    sizes = snap.genome.hg38.chrom_sizes
    adata = snap.pp.import_fragments(path, chrom_sizes=sizes, whitelist=barcodes, sorted_by_barcode=False)
    snap.pp.add_tile_matrix(adata, bin_size=5000)
    return adata.X.data.nbytes + adata.X.indices.nbytes + adata.X.indptr.nbytes


def read_labels(path: Path, labels_path: Path | None) -> dict[str, str]:
    """Return {barcode: label}, by default from the table that the simulator wrote beside `path`."""
    lines = (labels_path or path.with_name(path.name.replace(".tsv.gz", ".labels.tsv"))).read_text().splitlines()
    return {barcode: label for barcode, label, *_ in (line.split("\t") for line in lines[1:])}


def split_with_svmatac(path: Path, labels_path: Path | None, n_groups: int | None = None, n_samples: int = 1) -> int:
    import pandas as pd
    from anndata import AnnData

    import svmatac as sv

    labels = pd.Series(read_labels(path, labels_path))
    if n_groups:
        labels[:] = [str(index % n_groups) for index in range(len(labels))]
    paths = {f"sample{index}": path for index in range(n_samples)}
    obs = pd.concat([labels.add_prefix(f"{sample}#") for sample in paths]).to_frame("svmatac_label")
    with TemporaryDirectory(dir=path.parent) as directory:
        return sum(file.stat().st_size for file in sv.pp.split_fragments(paths, AnnData(obs=obs), directory).values())


def split_with_snapatac2(path: Path, labels_path: Path | None) -> int:
    import snapatac2 as snap

    labels, sizes = read_labels(path, labels_path), snap.genome.hg38.chrom_sizes
    adata = snap.pp.import_fragments(path, chrom_sizes=sizes, whitelist=list(labels), sorted_by_barcode=False)
    with TemporaryDirectory(dir=path.parent) as directory:
        files = snap.ex.export_fragments(adata, [labels[name] for name in adata.obs_names], out_dir=directory)
        return sum(Path(file).stat().st_size for file in files.values())


SPLIT_TOOLS = {
    "split_fragments": split_with_svmatac,
    "split_fragments, 200 groups": partial(split_with_svmatac, n_groups=200),
    "split_fragments, the file as two samples": partial(split_with_svmatac, n_samples=2),
}
SNAPATAC2_SPLIT_TOOL = "SnapATAC2 import_fragments + export_fragments"
TOOLS = SPLIT_TOOLS | {
    "inflate": decompress_file,
    "svmatac": bin_with_svmatac,
    "snapatac2": bin_with_snapatac2,
    SNAPATAC2_SPLIT_TOOL: split_with_snapatac2,
}


def measure_tool(tool: str, warm_up_path: str, path: str, labels_path: str | None) -> tuple[float, ...]:
    """Return (seconds, CPU seconds, peak RSS in MB, result size in MB)."""
    logging.disable()
    function = TOOLS[tool]
    result_sizes: list[int] = []
    function(Path(warm_up_path), None)
    metrics = measure_call_with_cpu(
        lambda: result_sizes.append(function(Path(path), Path(labels_path) if labels_path else None))
    )
    return metrics["seconds"], metrics["CPU seconds"], metrics["peak GiB"] * 2**30 / 1e6, result_sizes[0] / 1e6


def measure_best_run(
    tool: str, path: Path, labels_path: Path | None, n_repeats: int, python: str = sys.executable
) -> list[float]:
    warm_up_path = get_simulated_file(path.parent, "fragments", cells=20, depth=1000)
    return min(
        call_in_subprocess(measure_tool, tool, warm_up_path, path, labels_path, python=python) for _ in range(n_repeats)
    )


def print_split_table(path: Path, labels_path: Path, n_repeats: int, snapatac2_python: str | None) -> None:
    results = {tool: measure_best_run(tool, path, labels_path, n_repeats) for tool in SPLIT_TOOLS}
    if snapatac2_python:
        results[SNAPATAC2_SPLIT_TOOL] = measure_best_run(SNAPATAC2_SPLIT_TOOL, path, labels_path, 1, snapatac2_python)
    base_seconds, base_cpu_seconds, *_ = results["split_fragments"]
    print("\n| Splitting | Seconds (CPU) | Ratio | Peak MB | Output MB |\n|---|---|---|---|---|")
    for tool, (seconds, cpu_seconds, peak_mb, output_mb) in results.items():
        print(
            f"| {tool} | {seconds:.2f} ({cpu_seconds:.2f}) | {seconds / base_seconds:.1f} "
            f"({cpu_seconds / base_cpu_seconds:.1f}) | {peak_mb:.0f} | {output_mb:.0f} |"
        )


def run_benchmark(
    directory: Path,
    n_cells: int = 2000,
    *,
    variants: bool = False,
    split: bool = True,
    snapatac2_python: str | None = None,
    n_repeats: int = 3,
) -> None:
    path = get_simulated_file(directory, "fragments", cells=n_cells, depth=10_000)
    labels_path = path.with_name(path.name.replace(".tsv.gz", ".labels.tsv"))
    cases: dict[str, tuple[Path, Path | None]] = {"bgzip, sorted": (path, labels_path)}
    if variants:
        gzip_path, shuffled_path = write_variants(path)
        cases |= {
            "no barcodes=": (path, None),
            "plain gzip": (gzip_path, labels_path),
            "shuffled rows": (shuffled_path, labels_path),
        }
        cases["ten times the cells"] = write_tenfold(path, labels_path)
    print("| Input | Seconds (CPU) | Inflating only | Ratio | Peak MB | Result MB |\n|---|---|---|---|---|---|")
    wall_times = []
    for name, case in cases.items():
        inflate_seconds, inflate_cpu_seconds, *_ = measure_best_run("inflate", *case, n_repeats)
        seconds, cpu_seconds, peak_mb, result_mb = measure_best_run("svmatac", *case, n_repeats)
        print(
            f"| {name} | {seconds:.2f} ({cpu_seconds:.2f}) | {inflate_seconds:.2f} ({inflate_cpu_seconds:.2f}) | "
            f"{seconds / inflate_seconds:.1f} ({cpu_seconds / inflate_cpu_seconds:.1f}) | "
            f"{peak_mb:.0f} | {result_mb:.0f} |",
            flush=True,
        )
        wall_times.append(seconds)
    if snapatac2_python:
        seconds, cpu_seconds, peak_mb, _ = measure_best_run("snapatac2", path, labels_path, 1, snapatac2_python)
        print(
            f"SnapATAC2: {seconds:.1f} s ({cpu_seconds:.1f}), {peak_mb:.0f} MB; "
            f"svmatac is {seconds / wall_times[0]:.0f} times faster"
        )
    if split:
        print_split_table(path, labels_path, n_repeats, snapatac2_python)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--cells", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--variants", action="store_true", help="also vary the row order, compression format and size")
    parser.add_argument("--no-split", dest="split", action="store_false", help="measure only binning")
    parser.add_argument("--snapatac2", metavar="PYTHON", help="Python interpreter with SnapATAC2 installed")
    args = parser.parse_args()
    args.directory.mkdir(parents=True, exist_ok=True)
    run_benchmark(
        args.directory,
        args.cells,
        variants=args.variants,
        split=args.split,
        snapatac2_python=args.snapatac2,
        n_repeats=args.repeats,
    )
