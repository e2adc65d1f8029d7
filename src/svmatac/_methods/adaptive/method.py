"""The default method: two scorers, their calibration, and the weight between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ..._base.binary_csr import BinaryCsr, build_column_selection
from ..._base.sampling import find_top_k_indices
from ..._features.overlap import BinOverlap
from ..._features.query import Query, QueryBlock
from ..._references.arrays import Arrays, check_shape, pack_json, unpack_json
from ..._references.cells import AtacCells, TrainingData, get_single_atac_reference
from ..._references.reference import Reference
from ..._references.signatures import Projection
from ..classifiers import Classifier, LinearClassifier, get_classifier_name, pack_classifier, unpack_classifier
from ..method import MethodOptions, MethodTraits, Scorer
from ..posterior import NOVEL_PRIOR, Posterior, average_posteriors
from .calibration import MIN_DISTANCE, load_calibration
from .cell_scorer.scorer import CellScorer, ReferenceCounts, fit_cell_scorer
from .custom import ProfileFeatures, fit_custom_classifier
from .raw_scores import ScoredBlock
from .signature_scorer import SignatureScorer, fit_signature_scorer

# The remaining bins of a whole genome contain little but background.
_MAX_BINS = 200_000
_MIN_REFERENCE_CELLS = 4
# A scorer with less weight is not fitted.
_MIN_SCORER_WEIGHT = 0.2
# Types whose contrasts correlate at least this much are closely related.
_MIN_RELATED_SIMILARITY = 0.1
# The distance that is assumed for references without cells, for which none is measured.
_DEFAULT_DISTANCE = 0.3


@dataclass(frozen=True, eq=False)
class Adaptive:
    """Training only counts, unless the user passes a classifier. Everything else is fitted to each query."""

    name: ClassVar[str] = "adaptive"
    traits: ClassVar[MethodTraits] = MethodTraits(uses_batches=True, embeds=True, finds_new_types=True)
    feature_weights: ClassVar[None] = None

    params: dict[str, Any]
    classifier: Classifier | None = None

    @property
    def tuning(self) -> dict[str, Any]:
        """The calibration parameters. They are not stored in models, so every model uses the current ones."""
        return pd.json_normalize(load_calibration()._asdict()).iloc[0].to_dict()

    @classmethod
    def fit(cls, training: TrainingData, options: MethodOptions, rng: np.random.Generator) -> Self:
        """Fit the user's classifier, if there is one."""
        reference, classifier, inverse_temperature = training.reference, None, None
        if options.classifier is not None:
            counts = ReferenceCounts(reference.counts, reference.n_cells, *reference.sample)
            classifier, inverse_temperature = fit_custom_classifier(
                counts, options.classifier, rng, training.cells.n_jobs
            )
        return cls(
            {"classifier": get_classifier_name(options.classifier), "sharpness": inverse_temperature}, classifier
        )

    def check_fits(self, references: Sequence[Reference]) -> None:
        """Raise ValueError unless a stored classifier has one input and one output for each type."""
        if isinstance(self.classifier, LinearClassifier):
            n_types = len(get_single_atac_reference(references).classes)
            check_shape("weights", self.classifier.weights.shape, n_inputs=n_types, n_types=n_types)

    def prepare(
        self,
        reference: Reference,
        projection: Projection,
        query: Query,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> Scorer:
        """Fit the signature scorer, the cell scorer or both."""
        if not isinstance(reference, AtacCells) or (overlap := projection.overlap) is None:
            return _prepare_signature_prediction(projection, query)
        weight = 0.0
        if self.classifier is None:
            weight = load_calibration().compute_signature_weight(projection.distance, same_peaks=overlap.same_peaks)
        if weight > 1 - _MIN_SCORER_WEIGHT:
            return _prepare_signature_prediction(projection, query)
        scorer, counts, bin_mapping = prepare_cell_scorer(reference, overlap, query, rng)
        score_custom = None
        if self.classifier is not None:
            features = ProfileFeatures(counts, query.cells.n_jobs)
            score_custom = partial(_score_custom, features, self.classifier, self.params["sharpness"])
        predict = partial(_predict_from_cells, scorer, score_custom, query.batches, bin_mapping, projection.distance)
        if weight < _MIN_SCORER_WEIGHT:
            return predict
        return partial(_combine_scorers, _prepare_signature_prediction(projection, query), predict, weight)

    def to_arrays(self) -> Arrays:
        """Serialize the options and any classifier."""
        return {"settings": pack_json(self.params), **pack_classifier(self.classifier)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Deserialize the output of :meth:`to_arrays`."""
        params = unpack_json(arrays["settings"])
        return cls(params, unpack_classifier(arrays) if params["classifier"] else None)


def estimate_reliability(projection: Projection) -> float:
    """Return a reference's weight in a combined model: the variance that its kind explains, over its distance."""
    distance = max(projection.distance, MIN_DISTANCE) if np.isfinite(projection.distance) else _DEFAULT_DISTANCE
    return load_calibration().scale[projection.kind] ** 2 / distance


def prepare_cell_scorer(
    reference: AtacCells, overlap: BinOverlap, query: Query, rng: np.random.Generator
) -> tuple[CellScorer, ReferenceCounts, BinaryCsr]:
    """Return the fitted scorer, the reference on the bins in use, and the mapping of the query's bins to those."""
    is_used = _select_bins(reference.counts, overlap, query.bin_counts)
    selection = build_column_selection(is_used)
    bin_mapping = overlap.to_reference.project(selection)
    cells, sample = reference.sample.cells.project(selection), query.sample.project(bin_mapping)
    counts = ReferenceCounts(
        reference.counts if is_used.all() else reference.counts.compress(is_used, axis=1),
        reference.n_cells,
        cells.drop_empty_rows(),
        reference.sample.types[cells.depths > 0],
    )
    if counts.sample.n_rows < _MIN_REFERENCE_CELLS or not len(sample.indices):
        raise ValueError(f"The query shares only {is_used.sum():,} bins with the model: too few to classify its cells.")
    batches, n_batches = query.sample_batches[sample.depths > 0], query.batches.max() + 1
    return (
        fit_cell_scorer(counts, sample.drop_empty_rows(), batches, n_batches, rng, query.cells.n_jobs),
        counts,
        bin_mapping,
    )


def _select_bins(counts: np.ndarray, overlap: BinOverlap, query_counts: np.ndarray) -> np.ndarray:
    """Return a mask of the reference's bins: the shared ones, limited to the ``_MAX_BINS`` most accessible."""
    if overlap.shared.sum() <= _MAX_BINS:
        return overlap.shared
    is_shared = overlap.positions >= 0
    totals = (
        counts.sum(axis=0) + np.bincount(overlap.positions[is_shared], query_counts[is_shared], counts.shape[1]) + 1
    )
    return np.isin(np.arange(len(totals)), find_top_k_indices(totals * overlap.shared, _MAX_BINS))


def _score_custom(
    features: ProfileFeatures, classifier: Classifier, inverse_temperature: float, cells: BinaryCsr
) -> np.ndarray:
    return inverse_temperature * classifier.compute_scores(features.transform(cells))


def _prepare_signature_prediction(projection: Projection, query: Query) -> Scorer:
    scorer = fit_signature_scorer(projection.build_signatures(), query)
    return partial(_predict_from_signatures, scorer, projection.kind)


def _predict_from_signatures(scorer: SignatureScorer, kind: str, query_block: QueryBlock) -> Posterior:
    block = scorer.score(query_block)
    proba, novelty = load_calibration().calibrate_signature_scores(block.scores, kind)
    return _create_posterior(block, proba, novelty, scorer.type_similarity)


def _predict_from_cells(
    scorer: CellScorer,
    score_custom: Callable[[BinaryCsr], np.ndarray] | None,
    batches: np.ndarray,
    bin_mapping: BinaryCsr,
    distance: float,
    query_block: QueryBlock,
) -> Posterior:
    cells = query_block.cells.project(bin_mapping)
    block = scorer.score(cells, batches[query_block.rows])
    scores = block.scores._replace(log_likelihood=score_custom(cells)) if score_custom else block.scores
    return _create_posterior(block, *load_calibration().calibrate_cell_scores(scores, distance), scorer.type_similarity)


def compute_related_proba(proba: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """Return each cell's probability of its best type or one that is closely related to it."""
    is_related = (similarity >= _MIN_RELATED_SIMILARITY) | np.eye(len(similarity), dtype=bool)
    return (proba * is_related[proba.argmax(axis=1)]).sum(axis=1)


def _create_posterior(block: ScoredBlock, proba: np.ndarray, novelty: np.ndarray, similarity: np.ndarray) -> Posterior:
    related_proba = compute_related_proba(proba, similarity)
    return Posterior(proba, novelty, related_proba, block.embedding, block.is_doublet, block.is_empty)


def _combine_scorers(signature_scorer: Scorer, cell_scorer: Scorer, weight: float, block: QueryBlock) -> Posterior:
    """Combine the scorers, given the probability ``weight`` that the query is from another study.

    Across studies the misfit is high for every type, so ``NOVEL_PRIOR`` replaces the cell scorer's novelty with
    probability ``weight``. The signature scorer's log-likelihood ratio, times ``weight``, updates that mixture.
    """
    signature_posterior, cell_posterior = signature_scorer(block), cell_scorer(block)
    prior = weight * NOVEL_PRIOR + (1 - weight) * cell_posterior.novelty
    evidence = weight * (logit(signature_posterior.novelty) - logit(NOVEL_PRIOR))
    mixture = average_posteriors([signature_posterior, cell_posterior], np.array([[weight], [1 - weight]]))
    return mixture._replace(novelty=expit(logit(prior) + evidence))
