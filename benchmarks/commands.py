"""Benchmark each CLI command from process start to exit, and the UMAP layout against umap-learn.

python benchmarks/commands.py commands DIRECTORY [--only REGEX] [--sizes small large]
python benchmarks/commands.py first-run DIRECTORY
python benchmarks/commands.py layout
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from inputs import (
    ReferencePaths,
    get_blood_query,
    get_cell_ranger_directory,
    get_derived_references,
    get_large_pair,
    get_small_files,
)
from measure import DIRECTORY_HELP, call_in_subprocess, get_simulated_file, measure_call

COMMANDS = {
    "bin, fragments": "bin {fragments} --genome hg38 -o bins.h5ad",
    "bin, peaks": "bin {query} -o bins.h5ad",
    "train": "train {query} --labels cell_type -o model.h5",
    "classify to .csv": "classify {query} --model model.h5 -o labels.csv",
    "classify to .h5ad": "classify {query} --model model.h5 -o labelled.h5ad",
    "classify with --report": "classify {query} --model model.h5 -o labels.csv --labels cell_type --report report.html",
    "classify with --summary": "classify {query} --model model.h5 -o labels.csv --summary run.json --loupe loupe.csv",
    "train, RNA": "train {rna} --labels cell_type -o rna.h5",
    "train, profiles on regions": "train {bulk} --kind profiles --genome {genome} -o bulk.h5",
    "train, profiles on genes": "train {means} --kind profiles -o means.h5",
    "train, markers": "train {markers} --kind markers -o markers.h5",
    "combine, all five": "combine model.h5 rna.h5 bulk.h5 means.h5 markers.h5 -o combined.h5",
    "inspect, combined": "inspect combined.h5",
    **{
        f"classify, {kind}": f"classify {{query}} --model {kind}.h5 -o labels.csv"
        for kind in ("rna", "bulk", "markers", "combined")
    },
    "classify, human-blood": "classify {query} --model human-blood --no-check-genome -o labels.csv",
    "report": "report labelled.h5ad --model model.h5",
    "relabel": "relabel labelled.h5ad --groupby cell_type --rename {cell_type} edited -o edited.h5ad",
    "split-fragments": "split-fragments {fragments} --labels {fragment_labels} --groupby cell_type -o by_type",
    "classify, human": "classify {query} --model human --no-check-genome -o labels.csv",
    "cross-validate": "cross-validate {query} --labels cell_type",
    "match": "match {query} {query} --groupby cell_type",
}
FIRST_RUN_PROGRAM = (
    "import sys, svmatac as sv; query = sv.read(sys.argv[1]); sv.tl.classify(query); sv.report(query, 'python.html')"
)


def measure_command(command_line: str, directory: str, **environment: str) -> dict[str, float]:
    return measure_python(["-m", "svmatac", *shlex.split(command_line)], directory, environment)


def measure_python(arguments: list[str], directory: str, environment: dict[str, str]) -> dict[str, float]:
    command, start_time = [sys.executable, *arguments], time.perf_counter()
    process = subprocess.Popen(command, cwd=directory, env=os.environ | environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    metrics = {"seconds": time.perf_counter() - start_time, "CPU seconds": usage.ru_utime + usage.ru_stime}
    metrics["peak GiB"] = usage.ru_maxrss / 2**20
    print(shlex.join(arguments), metrics, file=sys.stderr)
    return metrics


def measure_first_run(directory: Path) -> pd.DataFrame:
    """Label 10,000 cells of a Cell Ranger directory with "human" and write the report, with empty and full caches."""
    outs = str(get_cell_ranger_directory(get_blood_query(directory)))
    programs = {
        "command": ["-m", "svmatac", "classify", outs, "-o", "labels.csv", "--report", "report.html"],
        "Python": ["-c", FIRST_RUN_PROGRAM, outs],
    }
    rows = {}
    for name, arguments in programs.items():
        with TemporaryDirectory(dir=directory) as temporary_directory:
            environment = dict.fromkeys(("SVMATAC_CACHE_DIR", "NUMBA_CACHE_DIR"), f"{temporary_directory}/cache")
            for run in ("first run", "second run"):
                rows[name, run] = measure_python(arguments, temporary_directory, environment)
    return pd.DataFrame(rows).T


def get_command_inputs(directory: Path, size: str, n_cells: int) -> dict[str, Callable[[], object]]:
    """Return a function for each field of `COMMANDS`. The large derived references use `n_cells // 5` cells."""
    is_small = size == "small"

    def get_query() -> Path:
        if is_small:
            return get_small_files(directory)[0]
        return get_simulated_file(directory, "matrix", cells=n_cells, depth=5000)

    def get_fragments() -> Path:
        return get_simulated_file(directory, "fragments", cells=50 if is_small else n_cells // 25, depth=10_000)

    def get_reference(kind: str) -> Path:
        atac_path = get_query() if is_small else get_large_pair(directory, n_cells // 5)[0]
        return getattr(get_derived_references(atac_path), kind)

    return {kind: partial(get_reference, kind) for kind in ReferencePaths._fields} | {
        "query": get_query,
        "fragments": get_fragments,
        "fragment_labels": lambda: str(get_fragments()).replace(".tsv.gz", ".labels.tsv"),
        "genome": lambda: "hg19" if is_small else "hg38",
        "cell_type": lambda: "HSC" if is_small else "type0",
    }


def measure_commands(directory: Path, n_cells: int, sizes: list[str], pattern: str) -> pd.DataFrame:
    """Run the commands whose names match `pattern`. Later commands read the outputs of earlier ones."""
    rows = {}
    with TemporaryDirectory(dir=directory) as temporary_directory:
        numba_environment = {"NUMBA_CACHE_DIR": f"{temporary_directory}/compiled"}
        commands_without_input = {
            "--help": ("--help", {}),
            "models": ("models", {}),
            "inspect human-blood, first use": ("inspect human-blood", {"SVMATAC_CACHE_DIR": temporary_directory}),
            "inspect human-blood": ("inspect human-blood", {"SVMATAC_CACHE_DIR": temporary_directory}),
            "demo, first run": ("demo", numba_environment),
            "demo": ("demo", numba_environment),
        }
        for name, (command_line, environment) in commands_without_input.items():
            if "small" in sizes and re.search(pattern, name):
                rows[name, "small"] = measure_command(command_line, temporary_directory, **environment)
        for size, (name, template) in product(sizes, COMMANDS.items()):
            if re.search(pattern, name):
                inputs = get_command_inputs(directory, size, n_cells)
                values = {field: shlex.quote(str(inputs[field]())) for field in re.findall(r"{(\w+)}", template)}
                rows[name, size] = measure_command(template.format(**values), temporary_directory)
    return pd.DataFrame(rows).T


def measure_layout(tool: str, n_cells: int | None) -> dict[str, float]:
    """Measure a first call on real cells, which are resampled with Gaussian noise if `n_cells` is given."""
    from sklearn.manifold import trustworthiness

    import svmatac as sv
    from svmatac.pl._layout import compute_umap_layout

    marrow = sv.datasets.granja2019()
    query = marrow[marrow.obs["batch"] == "BMMC_D6T1"].copy()
    sv.tl.classify(query, sv.tl.train(marrow[marrow.obs["batch"] == "BMMC_D5T1"], "cell_type", key_added=None))
    embedding, groups = query.obsm["X_svmatac"], query.obs["svmatac_label"].cat.codes.to_numpy(np.int64)
    rng, layouts = np.random.default_rng(0), []
    if n_cells:
        rows = rng.integers(len(embedding), size=n_cells)
        noise = rng.standard_normal((n_cells, embedding.shape[1]), np.float32) * embedding.std(axis=0) / 3
        embedding, groups = embedding[rows] + noise, groups[rows]

    def run_umap_learn() -> np.ndarray:
        import umap

        return umap.UMAP(metric="cosine", min_dist=0.5).fit_transform(embedding)

    compute_layout = partial(compute_umap_layout, embedding, groups, rng, None) if tool == "svmatac" else run_umap_learn
    start_time = time.process_time()
    metrics = measure_call(lambda: layouts.append(compute_layout())) | {"CPU seconds": time.process_time() - start_time}
    print(tool, n_cells, metrics, file=sys.stderr)
    return metrics | {
        "trustworthiness": trustworthiness(embedding[:4000], layouts[0][:4000], n_neighbors=15, metric="cosine")
    }


def compare_layouts() -> pd.DataFrame:
    cases = [("svmatac", None), ("umap-learn", None), ("svmatac", 100_000), ("svmatac", 1_000_000)]
    return pd.DataFrame(
        {(tool, n_cells or "real"): call_in_subprocess(measure_layout, tool, n_cells) for tool, n_cells in cases}
    ).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["commands", "first-run", "layout"])
    parser.add_argument("directory", type=Path, nargs="?", default=Path(), help=DIRECTORY_HELP)
    parser.add_argument("--cells", type=int, default=50_000, help="number of cells in the large matrix")
    parser.add_argument("--sizes", nargs="+", choices=["small", "large"], default=["small", "large"])
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the commands whose names match")
    args = parser.parse_args()
    parts = {
        "commands": partial(measure_commands, args.directory.resolve(), args.cells, args.sizes, args.only),
        "first-run": partial(measure_first_run, args.directory.resolve()),
        "layout": compare_layouts,
    }
    print(parts[args.part]().round(3).to_string())
