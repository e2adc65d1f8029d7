"""Stages 2 to 6 of classification, for each sample of a query."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .._base.binary_csr import BinaryCsr, concatenate_fields
from .._base.log import logger
from .._base.sampling import encode_group_batch_pairs
from .._base.threads import limit_blas_threads, map_in_threads
from .._features.bins import Bins
from .._features.concatenation import detect_concatenated_samples
from .._features.droplets import AmbientClassifier
from .._features.overlap import check_signal_alignment
from .._features.query import Query, QueryBlock
from .._methods.adaptive.method import estimate_reliability
from .._methods.method import Scorer
from .._methods.posterior import Posterior
from .._methods.published.method import ClusterScorer
from .._model.model import Model
from .._references.signatures import Projection
from .align import AlignedQuery
from .combine import PosteriorCombiner, create_combiner


class InferenceResult(NamedTuple):
    """The posterior of each cell, and statistics of the run. For several samples, each statistic is the worst."""

    posterior: Posterior
    is_ambient: np.ndarray
    clusters: np.ndarray
    """The cluster within which each cell was enhanced, or -1."""
    coverages: np.ndarray
    """For each reference, the fraction of its signal that the query measures."""
    n_shared_bins: int
    distance: float
    """From the nearest reference of cells, or infinite without one."""

    @classmethod
    def concatenate(cls, results: Sequence[InferenceResult], masks: Sequence[np.ndarray]) -> InferenceResult:
        """Merge the results of the cells in each of ``masks``.

        Each result has embedding axes of its own, so the square roots of the probabilities replace them.
        """
        order = np.concatenate(list(map(np.flatnonzero, masks))).argsort()
        posteriors, is_ambient, clusters, coverages, n_shared_bins, distances = zip(*results, strict=True)
        result_indices = np.repeat(np.arange(len(results)), list(map(len, clusters)))
        parts = (posterior._replace(embedding=np.sqrt(posterior.proba)) for posterior in posteriors)
        return cls(
            Posterior.stack(parts, len(order)).take(order),
            np.concatenate(is_ambient)[order],
            encode_group_batch_pairs(np.concatenate(clusters), result_indices)[order],
            np.min(coverages, axis=0),
            min(n_shared_bins),
            max(distances),
        )


def run_inference(
    model: Model,
    aligned: AlignedQuery,
    batches: np.ndarray,
    groups: np.ndarray | None,
    rng: np.random.Generator,
    *,
    check_genome: bool,
) -> InferenceResult:
    """Compute every cell's posterior. Concatenated samples that measured different bins are classified separately."""
    run_sample = partial(_run_sample, model, rng=rng, check_genome=check_genome)
    # Blocks of cells are processed in parallel, and BLAS threads would compete with them.
    with limit_blas_threads():
        if not (samples := detect_concatenated_samples(aligned.cells, batches)):
            return run_sample(aligned, batches, groups)
        logger.warning(f"The query joins {len(samples)} samples with different peaks. Each is labelled on its own.")
        results = [
            run_sample(
                aligned._replace(cells=aligned.cells.select_cells(cell_mask).select_bins(bin_mask)),
                batches[cell_mask],
                None if groups is None else groups[cell_mask],
            )
            for cell_mask, bin_mask in samples
        ]
    return InferenceResult.concatenate(results, [cell_mask for cell_mask, _ in samples])


def _run_sample(
    model: Model,
    aligned: AlignedQuery,
    batches: np.ndarray,
    groups: np.ndarray | None,
    *,
    rng: np.random.Generator,
    check_genome: bool,
) -> InferenceResult:
    query, n_cells = Query.read(aligned.cells, batches, aligned.genes, rng), aligned.cells.n_cells
    projections = [reference.project(query) for reference in aligned.references]
    if check_genome:
        _check_genome(query, aligned, projections)
    usable = [
        (reference, projection)
        for reference, projection in zip(aligned.references, projections, strict=True)
        if query.sample.n_rows
        if projection.overlap is None or query.bin_counts[projection.overlap.positions >= 0].any()
    ]
    clusters = np.full(n_cells, -1)
    if usable:
        # References of cells draw from rng, so their order must be fixed.
        is_concurrent = len(usable) > 1 and all(reference.sample is None for reference, _ in usable)
        n_jobs = query.cells.n_jobs if is_concurrent else 1
        scorers = list(map_in_threads(lambda pair: model.fitted.prepare(*pair, query, groups, rng), usable, n_jobs))
        if isinstance(scorers[0], ClusterScorer):
            clusters = scorers[0].clusters
        combiner = create_combiner(
            [reference.classes for reference, _ in usable],
            [estimate_reliability(projection) for _, projection in usable],
            model.classes,
            model.type_graph,
            [projection.is_sensitive for _, projection in usable],
        )
        blocks = query.cells.map(partial(_classify_block, scorers, combiner, query.ambient_classifier), "Labelling")
        is_ambient, *fields = concatenate_fields(blocks, n_cells)
        posterior = Posterior(*fields)
    else:
        is_ambient, posterior = np.zeros(n_cells, dtype=bool), Posterior.create_empty(n_cells, len(model.classes))
    return InferenceResult(
        posterior,
        is_ambient,
        clusters,
        np.array([projection.coverage for projection in projections]),
        max(int(projection.overlap.shared.sum()) if projection.overlap else 0 for projection in projections),
        min(projection.distance for projection in projections),
    )


def _check_genome(query: Query, aligned: AlignedQuery, projections: Sequence[Projection]) -> None:
    """Test the signal against each reference of accessibility. Markers are too sparse or too flat for the test."""
    for reference, projection in zip(aligned.references, projections, strict=True):
        if projection.overlap and projection.kind != "marker_regions" and isinstance(reference.features, Bins):
            check_signal_alignment(query, reference.features, projection.overlap.signal)


def _classify_block(
    scorers: Sequence[Scorer],
    combiner: PosteriorCombiner,
    ambient_classifier: AmbientClassifier | None,
    rows: slice,
    cells: BinaryCsr,
) -> tuple[np.ndarray, ...]:
    is_ambient = np.zeros(cells.n_rows, dtype=bool) if ambient_classifier is None else ambient_classifier(rows, cells)
    block = QueryBlock(rows, cells)
    return is_ambient, *combiner.combine([scorer(block) for scorer in scorers])
