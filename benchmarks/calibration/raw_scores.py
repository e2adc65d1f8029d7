"""Run the scorers on the tasks, and keep the raw scores of a few cells of each type."""

import logging
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
from anndata import AnnData

from svmatac._base.threads import limit_blas_threads
from svmatac._features.binned import create_binned_matrix
from svmatac._features.query import Query, QueryBlock
from svmatac._genome.genes import load_genes
from svmatac._matrix.accessor import AnnDataAccessor
from svmatac._methods.adaptive.method import prepare_cell_scorer
from svmatac._methods.adaptive.signature_scorer import fit_signature_scorer
from svmatac._methods.stacking import softmax

from .tasks import Task, iter_cross_study_tasks, iter_within_study_tasks

CACHE_PATH = Path(__file__).with_name("raw_scores.npz")
_CELLS_PER_TYPE, _TYPES_PER_CELL = 3, 32
type Table = dict[str, np.ndarray]


def _read_query(cells: AnnData) -> Query:
    binned = create_binned_matrix(AnnDataAccessor(cells), layer=None, genome=None, bin_size=5000, n_jobs=1)
    genes = load_genes(None, binned.genome, binned.bins)
    return Query.read(binned, np.zeros(cells.n_obs, np.int64), genes, np.random.default_rng(0))


def _score_task(task: Task, query: Query, rng: np.random.Generator) -> Table:
    """Return one row per sampled cell. Arrays over types keep only the cell's best-fitting ones."""
    truth, projection = task.query.obs["cell_type"].to_numpy(str), task.reference.project(query)
    rows = np.sort(
        np.concatenate(
            [rng.permutation(np.flatnonzero(truth == name))[:_CELLS_PER_TYPE] for name in task.correct_labels]
        )
    )
    cells, batches = query.cells.read_rows(rows), np.zeros(len(rows), np.int64)
    scorer = fit_signature_scorer(projection.build_signatures(), query)
    block = scorer.score(QueryBlock(slice(len(rows)), cells))
    is_correct = np.array([np.isin(task.reference.classes, task.correct_labels[name]) for name in truth[rows]])
    misfit = correct_proba = np.full(len(rows), np.nan)
    if projection.kind == "atac_cells":
        cell_scorer, _, bin_mapping = prepare_cell_scorer(task.reference, projection.overlap, query, rng)
        log_likelihood, misfit = cell_scorer.score(cells.project(bin_mapping), batches).scores
        correct_proba = (softmax(log_likelihood) * is_correct).sum(axis=1)
    top_types = np.argsort(-block.scores.absolute_fit - block.scores.marker_fit, axis=1)[:, :_TYPES_PER_CELL]

    def select_top_types(values: np.ndarray) -> np.ndarray:
        if values.ndim == 1:
            return values
        return np.pad(
            np.take_along_axis(values, top_types, axis=1), ((0, 0), (0, _TYPES_PER_CELL - top_types.shape[1]))
        )

    table = block.scores._asdict() | {
        "is_correct": is_correct,
        "is_type": np.ones_like(is_correct),
        "is_missing": ~is_correct.any(axis=1),
        "misfit": misfit,
        "cell_correct_proba": correct_proba,
    }
    constants = {
        "kind": projection.kind,
        "distance": projection.distance,
        "same_peaks": bool(projection.overlap and projection.overlap.same_peaks),
    } | {name: getattr(task, name) for name in ("study", "pair", "design", "is_within_study")}
    table |= {name: np.full(len(rows), value) for name, value in constants.items()}
    return {name: select_top_types(values)[~block.is_empty] for name, values in table.items()}


def score_study(study: str) -> list[Table]:
    """Score every task whose query is from ``study``."""
    logging.disable(logging.WARNING)
    rng, queries, tables = np.random.default_rng(0), {}, []
    with limit_blas_threads():
        for task in chain(iter_cross_study_tasks(study), iter_within_study_tasks(study)):
            if id(task.query) not in queries:
                # The AnnData is kept, so that its id is not reused.
                queries[id(task.query)] = _read_query(task.query), task.query
            tables.append(_score_task(task, queries[id(task.query)][0], rng))
    return tables


def write_cache(tables: list[Table]) -> None:
    """Store the arrays over types in half precision, which keeps the file small."""
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    for name, values in columns.items():
        if values.dtype.kind == "f":
            columns[name] = values.astype(np.float16 if values.ndim == 2 else np.float32)
    np.savez_compressed(CACHE_PATH, **columns)


@cache
def read_cache() -> Table:
    with np.load(CACHE_PATH) as file:
        return {name: values.astype(float) if values.dtype.kind == "f" else values for name, values in file.items()}
