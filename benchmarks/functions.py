"""Benchmark each public function after a warm-up, on a small real and a large simulated input, and start-up time."""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import matplotlib.pyplot as plt
import pandas as pd
from anndata import AnnData
from inputs import get_derived_references, get_large_pair, get_small_files
from measure import DIRECTORY_HELP, call_in_subprocess, measure_call

import svmatac as sv


def _create_reference_calls(reference_path: Path, query: AnnData, model: sv.Model) -> dict[str, Callable[[], object]]:
    """Return calls that train a model on each derived reference and classify `query` with it."""
    files = get_derived_references(reference_path)
    rna = sv.read(files.rna)
    models: dict[str, sv.Model] = {}
    factories: dict[str, Callable[[], sv.Model]] = {
        "tl.train, RNA": lambda: sv.tl.train(rna, "cell_type", key_added=None),
        "tl.train_profiles, regions": lambda: sv.tl.train_profiles(files.bulk, genome=query.uns.get("genome", "hg38")),
        "tl.train_profiles, genes": lambda: sv.tl.train_profiles(files.means),
        "tl.train_markers": lambda: sv.tl.train_markers(files.markers),
        "tl.train_markers, regions": lambda: sv.tl.train_markers(model.markers(200)[["cell_type", "region"]]),
        "tl.combine, those and ATAC cells": lambda: sv.tl.combine([model, *models.values()]),
        "models.load, human-blood": lambda: sv.models.load("human-blood"),
        "models.load, human": lambda: sv.models.load("human"),
    }

    def store_model(name: str, create_model: Callable[[], sv.Model]) -> None:
        models[name] = create_model()

    def classify_query(name: str) -> None:
        # The simulated peaks do not overlap those of human-blood, so the genome check would fail.
        sv.tl.classify(query, models[name], check_genome=False)

    calls: dict[str, Callable[[], object]] = {}
    for name, create_model in factories.items():
        calls[name] = partial(store_model, name, create_model)
        calls[f"tl.classify after {name}"] = partial(classify_query, name)
    return calls


def _load_with_empty_cache() -> None:
    with tempfile.TemporaryDirectory() as cache_directory, patch.dict(os.environ, SVMATAC_CACHE_DIR=cache_directory):
        sv.models.load("human-blood")


def _create_calls(reference_path: str, query_path: str, directory: Path) -> dict[str, Callable[[], object]]:
    """Return the calls in dependency order: later ones read the results of earlier ones."""
    reference, query, model_path = sv.read(reference_path), sv.read(query_path), directory / "model.h5"
    binned, small_query = sv.pp.bin_peaks(reference), query[:500].copy()
    sv.tl.train(reference, "cell_type").save(model_path)
    loaded_model = sv.Model.load(model_path)
    query.obs["sample"] = pd.Categorical([f"sample{cell % 4}" for cell in range(query.n_obs)])
    partly_unknown, train_mask = query.copy(), reference.obs["cell_type"].cat.codes > 1
    sv.tl.classify(partly_unknown, sv.tl.train(reference[train_mask].copy(), "cell_type"))

    def create_plot_call(plot: Callable[..., object], *arguments: object) -> Callable[[], None]:
        def render_plot() -> None:
            plot(*arguments, show=False)
            plt.savefig(directory / "plot.png")
            plt.close("all")

        return render_plot

    def create_transfer_call(method: str) -> Callable[[], None]:
        return lambda: sv.tl.classify(query, sv.tl.train(reference, "cell_type", method=method, key_added=None))

    return {
        "read": lambda: sv.read(reference_path),
        "pp.bin_peaks": lambda: sv.pp.bin_peaks(reference),
        "pp.gene_activity": lambda: sv.pp.gene_activity(reference),
        "pp.coaccessibility": lambda: sv.pp.coaccessibility(reference),
        "get.links": lambda: sv.get.links(reference),
        "pp.add_links": lambda: sv.pp.add_links(binned, reference),
        "pp.enhance": lambda: sv.pp.enhance(binned, "cell_type"),
        "pp.impute": lambda: sv.pp.impute(binned),
        "train and classify, plain": create_transfer_call("plain"),
        "train and classify, published": create_transfer_call("published"),
        "tl.train": lambda: sv.tl.train(reference, "cell_type"),
        "Model.save": lambda: loaded_model.save(model_path),
        "Model.load": lambda: sv.Model.load(model_path),
        "Model.markers": loaded_model.markers,
        "Model.markers, with genes": partial(loaded_model.markers, genes="ensembl"),
        "models.available": sv.models.available,
        "models.load, human-blood, first use": _load_with_empty_cache,
        **_create_reference_calls(Path(reference_path), query, loaded_model),
        "tl.classify, four batches": lambda: sv.tl.classify(query, loaded_model, batch_key="sample"),
        "tl.classify": lambda: sv.tl.classify(query, loaded_model),
        "tl.classify, 500 cells, from the file": lambda: sv.tl.classify(small_query, model_path),
        "get.probabilities": lambda: sv.get.probabilities(query),
        "get.labels": lambda: sv.get.labels(query),
        "get.composition": lambda: sv.get.composition(query, "sample"),
        "tl.group_unknown": lambda: sv.tl.group_unknown(partly_unknown, genes="ensembl"),
        "tl.evaluate": lambda: sv.tl.evaluate(query, "cell_type"),
        "tl.cross_validate": lambda: sv.tl.cross_validate(reference, "cell_type"),
        "tl.rank_markers": lambda: sv.tl.rank_markers(reference, "cell_type"),
        "tl.bray_curtis_match": lambda: sv.tl.bray_curtis_match(reference, query, "cell_type"),
        "tl.bray_curtis_match, four samples": lambda: sv.tl.bray_curtis_match(
            query, groupby="cell_type", batch_key="sample"
        ),
        **{
            f"pl.{name}": create_plot_call(getattr(sv.pl, name), query)
            for name in ("confusion", "f1", "umap", "confidence")
        },
        **{
            f"pl.{name}": create_plot_call(getattr(sv.pl, name), reference)
            for name in ("markers", "coaccessibility", "bray_curtis")
        },
        "pl.markers, in the query": create_plot_call(sv.pl.markers, loaded_model, query),
        "pl.composition": create_plot_call(sv.pl.composition, query, "sample"),
        "pl.tracks": create_plot_call(sv.pl.tracks, query, "RUNX1"),
        "report": lambda: sv.report(query, directory / "report.html", model=loaded_model),
        "tl.relabel_cells": lambda: sv.tl.relabel_cells(query, {"sample0": "edited"}, groupby="sample"),
    }


def measure_functions(*pairs: tuple[str, str]) -> list[dict[str, dict[str, float]]]:
    logging.disable()
    with tempfile.TemporaryDirectory() as directory:
        return [
            {name: measure_call(call) for name, call in _create_calls(*pair, Path(directory)).items()} for pair in pairs
        ]


def measure_startup(path: Path) -> pd.Series:
    """Return the seconds from interpreter start to exit, with the Numba cache populated."""
    job = f"a = svmatac.read({str(path)!r}); svmatac.tl.classify(a[1::2], svmatac.tl.train(a[::2], 'cell_type'))"
    programs = {"import svmatac": "import svmatac", "import anndata": "import anndata"}
    programs["import, read, train and classify"] = f"import svmatac; {job}"
    commands = {name: [sys.executable, "-c", code] for name, code in programs.items()}
    return pd.Series(
        {
            name: measure_call(partial(subprocess.run, command, check=True))["seconds"]
            for name, command in commands.items()
        }
    )


def run_benchmark(directory: Path, n_cells: int) -> None:
    (full_path, *small), large = get_small_files(directory), get_large_pair(directory, n_cells)
    _, *measurements = (
        pd.DataFrame(metrics).T[["seconds", "added GiB"]]
        for metrics in call_in_subprocess(measure_functions, small, small, large)
    )
    print(pd.concat(measurements, axis=1, keys=["small", "large"]).round(2).to_string())
    print(measure_startup(full_path).round(2).to_string(), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("--cells", type=int, default=10_000, help="number of cells in the large reference and query")
    args = parser.parse_args()
    run_benchmark(args.directory, args.cells)
