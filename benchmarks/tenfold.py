"""Benchmark each job at a baseline size, and with ten times the cells, types, batches or peaks."""

import argparse
import logging
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from inputs import MARKERS_PER_TYPE
from measure import DIRECTORY_HELP, call_in_subprocess, get_simulated_file, measure_call_with_cpu

import svmatac as sv

BASELINE_SIZE = {"cells": 10_000, "types": 12, "batches": 4, "peaks": 150_000}
DEPTH = 3000


def _create_jobs(reference: AnnData, query: AnnData, directory: Path) -> dict[str, Callable[[], object]]:
    """Return the jobs in dependency order: later ones read the results of earlier ones."""
    results: dict[str, Any] = {}
    one_hot = pd.get_dummies(reference.obs["cell_type"], dtype=np.float32)
    bulk = pd.DataFrame(reference.X.T @ one_hot.to_numpy(), reference.var_names, one_hot.columns)

    def create_storing_job(name: str, compute_result: Callable[[], object]) -> Callable[[], None]:
        return lambda: results.update({name: compute_result()})

    def create_transfer_job(name: str, train_model: Callable[[], sv.Model]) -> Callable[[], None]:
        def transfer_labels() -> None:
            results[name] = train_model()
            sv.tl.classify(query, results[name], batch_key="batch")

        return transfer_labels

    def create_plot_job(plot: Callable[[], object]) -> Callable[[], None]:
        def render_plot() -> None:
            plot()
            plt.savefig(directory / "plot.png")
            plt.close("all")

        return render_plot

    def get_markers() -> pd.DataFrame:
        return results["rna"].markers(MARKERS_PER_TYPE)[["cell_type", "gene"]]

    def get_marker_regions() -> pd.DataFrame:
        return results["cells"].markers(10 * MARKERS_PER_TYPE)[["cell_type", "region"]]

    def group_unknown() -> None:
        """Run tl.group_unknown with every tenth cell temporarily labelled "unknown"."""
        labels = query.obs["svmatac_label"].copy()
        query.obs["svmatac_label"] = pd.Categorical(np.where(np.arange(len(labels)) % 10, labels, "unknown"))
        sv.tl.group_unknown(query)
        query.obs["svmatac_label"] = labels

    return {
        "pp.gene_activity": create_storing_job("activity", lambda: sv.pp.gene_activity(reference)),
        "from human": lambda: sv.tl.classify(query, "human", batch_key="batch", check_genome=False),
        "from RNA": create_transfer_job("rna", lambda: sv.tl.train(results.pop("activity"), "cell_type")),
        "from markers": create_transfer_job("markers", lambda: sv.tl.train_markers(get_markers())),
        "from bulk profiles": create_transfer_job("bulk", lambda: sv.tl.train_profiles(bulk, genome="hg38")),
        "from cells": create_transfer_job("cells", lambda: sv.tl.train(reference, "cell_type", batch_key="batch")),
        "from marker regions": create_transfer_job("regions", lambda: sv.tl.train_markers(get_marker_regions())),
        "from all five": create_transfer_job("all", lambda: sv.tl.combine(list(results.values()))),
        "get.labels": lambda: sv.get.labels(query),
        "get.composition": lambda: sv.get.composition(query, "batch"),
        "tl.rank_markers": lambda: sv.tl.rank_markers(reference, "cell_type"),
        "tl.bray_curtis_match, batches": lambda: sv.tl.bray_curtis_match(query, groupby="cell_type", batch_key="batch"),
        "tl.group_unknown": group_unknown,
        "tl.bray_curtis_match": lambda: sv.tl.bray_curtis_match(reference, query, "cell_type"),
        "pl.umap": create_plot_job(lambda: sv.pl.umap(query, show=False)),
        "pl.composition": create_plot_job(lambda: sv.pl.composition(query, "batch", show=False)),
        "pl.markers": create_plot_job(lambda: sv.pl.markers(results["all"], query, show=False)),
        "pl.tracks": create_plot_job(lambda: sv.pl.tracks(query, query.var_names[0], show=False)),
        "report": lambda: sv.report(query, directory / "report.html", model=results["all"]),
        "tl.relabel_cells": lambda: sv.tl.relabel_cells(query, {"type0": "edited"}, groupby="cell_type"),
    }


def _load_dataset(directory: Path, seed: int, batches: int, **size: int) -> AnnData:
    adata = sv.read(get_simulated_file(directory, "matrix", depth=DEPTH, seed=seed, **size))
    adata.obs["batch"], adata.uns["genome"] = pd.Categorical(np.arange(adata.n_obs) % batches), "hg38"
    return adata


def measure_jobs(directory: str, size: dict[str, int], pattern: str) -> dict[str, dict[str, float]]:
    """Measure the jobs whose names match `pattern` at `size`, after a warm-up on 600 cells."""
    logging.disable()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for dimensions in (BASELINE_SIZE | {"cells": 600}, size):
            jobs = _create_jobs(
                *(_load_dataset(Path(directory), seed, **dimensions) for seed in (1, 2)), Path(temporary_directory)
            )
            measurements = {name: measure_call_with_cpu(job) for name, job in jobs.items() if re.search(pattern, name)}
    print(size, pd.DataFrame(measurements).T.round(2).to_string(), sep="\n", file=sys.stderr)
    return measurements


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--sizes", nargs="+", choices=["usual", *BASELINE_SIZE], default=["usual", *BASELINE_SIZE])
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the jobs whose names match")
    args = parser.parse_args()
    sizes = {
        name: BASELINE_SIZE | ({name: 10 * BASELINE_SIZE[name]} if name in BASELINE_SIZE else {}) for name in args.sizes
    }
    measurements = {
        name: pd.DataFrame(call_in_subprocess(measure_jobs, args.directory, size, args.only))
        for name, size in sizes.items()
    }
    for metric in ("seconds", "CPU seconds", "added GiB"):
        table = pd.DataFrame({name: metrics.loc[metric] for name, metrics in measurements.items()})
        print(f"\n{metric}\n{table.round(2).to_string()}", flush=True)
