"""Clustered experiments as matrices over the features that they share."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from .._base.binary_csr import BinaryCsr
from .._base.log import format_values, logger
from .._features.binned import create_binned_matrix
from .._features.gene_names import are_ensembl_ids, normalize_gene_names
from .._genome.builds import are_builds_different
from .._genome.grid import match_bins
from .._matrix.accessor import AnnDataAccessor
from .._matrix.scale import MAX_LOG_VALUE
from .._matrix.values import map_values

_MIN_SHARED_FEATURES = 10
_COUNTS_PER_CELL = 10_000


class Experiment(NamedTuple):
    """The data source, layer and boolean cell mask of one experiment."""

    source: AnnDataAccessor
    layer: str | None
    cell_mask: np.ndarray


def read_shared_bins(experiments: list[Experiment], bin_size: int, n_jobs: int | None) -> list[BinaryCsr]:
    """Return each experiment's binary matrix (cells x bins) over the bins that all measured."""
    # The batches of one object share its regions, which are parsed once.
    unique_experiments = {(id(experiment.source), experiment.layer): experiment for experiment in experiments}
    matrix_by_source = {
        key: create_binned_matrix(source, layer=layer, genome=None, bin_size=bin_size, n_jobs=n_jobs)
        for key, (source, layer, _) in unique_experiments.items()
    }
    matrices = [matrix_by_source[id(experiment.source), experiment.layer] for experiment in experiments]
    first = matrices[0]
    for other in matrices[1:]:
        if are_builds_different(first.genome, other.genome):
            raise ValueError(
                f"The experiments are on different genome builds, {first.genome} and {other.genome}. "
                "Lift one over to the other build with pp.bin_peaks(chain=...)."
            )
        first = first.select_bins(match_bins(first.bins, other.bins) >= 0)
        _check_shared_feature_count(len(first.bins), "bins", experiments)
    aligned = [first, *(other.reindex_bins(first.bins, match_bins(other.bins, first.bins)) for other in matrices[1:])]
    return [
        binned.select_cells(experiment.cell_mask).read()
        for binned, experiment in zip(aligned, experiments, strict=True)
    ]


def read_shared_genes(experiments: list[Experiment], n_jobs: int | None) -> tuple[list[sparse.csr_matrix], pd.Index]:
    """Return each experiment's log-normalised matrix (cells x shared genes), and the normalised gene names."""
    gene_keys = [normalize_gene_names(experiment.source.adata.var_names) for experiment in experiments]
    if len(set(map(are_ensembl_ids, gene_keys))) > 1:
        raise ValueError(
            f"One experiment names its genes by Ensembl id and the other by symbol: "
            f"{_format_feature_names(experiments)}. "
            "Set var_names to the same identifier type in both experiments."
        )
    genes = reduce(pd.Index.intersection, gene_keys).unique().sort_values()
    _check_shared_feature_count(len(genes), "genes", experiments)
    return [
        _read_expression(experiment, genes.get_indexer(names), n_jobs)
        for experiment, names in zip(experiments, gene_keys, strict=True)
    ], genes


def _format_feature_names(experiments: list[Experiment]) -> str:
    return " against ".join(format_values(experiment.source.adata.var_names) for experiment in experiments[:2])


def _check_shared_feature_count(n_features: int, feature_type: str, experiments: list[Experiment]) -> None:
    if n_features < _MIN_SHARED_FEATURES:
        raise ValueError(
            f"The experiments have {n_features or 'no'} shared features, and matching needs at least "
            f"{_MIN_SHARED_FEATURES} {feature_type} that all measured. "
            f"Their features are {_format_feature_names(experiments)}."
        )
    logger.info(f"Comparing the {n_features:,} {feature_type} that all experiments measured.")


def _read_expression(experiment: Experiment, gene_indices: np.ndarray, n_jobs: int | None) -> sparse.csr_matrix:
    columns = np.flatnonzero(gene_indices >= 0)
    shape = len(gene_indices), gene_indices.max() + 1
    if len(columns) > shape[1]:
        logger.warning(f"Merged {len(columns) - shape[1]:,} columns with duplicate gene names by summing them.")
    gene_projection = sparse.csr_matrix(
        (np.ones(len(columns), np.float32), (columns, gene_indices[columns])), shape=shape
    )
    blocks = map_values(
        partial(_project_block, experiment.cell_mask, gene_projection), experiment.source, experiment.layer, n_jobs
    )
    projected_blocks, cell_totals, is_integer, block_maxima = zip(*blocks, strict=True)
    matrix = sparse.vstack(projected_blocks, format="csr")
    if all(is_integer) or max(block_maxima) > MAX_LOG_VALUE:
        matrix.data *= np.repeat(_COUNTS_PER_CELL / np.maximum(np.concatenate(cell_totals), 1), np.diff(matrix.indptr))
        np.log1p(matrix.data, out=matrix.data)
    return matrix


def _project_block(
    cell_mask: np.ndarray, gene_projection: sparse.csr_matrix, rows: slice, block: sparse.csr_matrix
) -> tuple[sparse.csr_matrix, np.ndarray, bool, float]:
    block = block[cell_mask[rows]].astype(np.float32, copy=False)
    is_integer = bool((block.data == np.rint(block.data)).all())
    return block @ gene_projection, block @ np.ones(block.shape[1], np.float32), is_integer, block.data.max(initial=0)
