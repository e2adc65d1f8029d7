"""The published method and the plain SVM, as implementations of ``Method``."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np

from ..._base.binary_csr import BinaryCsr, build_column_mapping
from ..._base.clusters import LouvainClustering
from ..._base.log import logger
from ..._base.sampling import draw_bounded_sample, encode_group_batch_pairs
from ..._features.overlap import BinOverlap
from ..._features.query import Query, QueryBlock
from ..._references.arrays import Arrays, check_shape, pack_binary_csr, pack_json, unpack_binary_csr, unpack_json
from ..._references.cells import AtacCells, TrainingData, get_single_atac_reference
from ..._references.reference import Reference
from ..._references.signatures import Projection
from ..classifiers import (
    Classifier,
    LinearClassifier,
    SklearnClassifier,
    get_classifier_name,
    pack_classifier,
    unpack_classifier,
)
from ..method import MethodOptions, MethodTraits, Scorer
from ..posterior import Posterior
from ..stacking import softmax
from .enhancement import warn_of_small_groups
from .filling import (
    OPEN_VALUE,
    MaskConfig,
    build_mask_configs,
    fit_filled_cells,
    score_filled_cells,
    select_mask_config,
)

_MAX_SVM_CELLS = 1_000_000
_MAX_SVM_NNZ = 400_000_000
_MAX_CLUSTERED_CELLS = 4000
# Above this coverage, the stored weights are more accurate than a refit on the model's sample of cells.
_MIN_COVERAGE_WITHOUT_REFIT = 0.9
_MAX_WITHIN_STUDY_DISTANCE = 0.1


@dataclass(frozen=True, eq=False)
class ClusterScorer:
    """Scores each cell after filling it with its cluster's mask."""

    classifier: Classifier
    inverse_temperature: float
    bin_mapping: BinaryCsr
    clusters: np.ndarray
    """Each query cell's row in ``masks``, or -1 if it is not filled."""
    masks: np.ndarray

    def __call__(self, block: QueryBlock) -> Posterior:
        """Score a block of cells."""
        cells = block.cells.project(self.bin_mapping)
        scores = score_filled_cells(self.classifier, cells, self.clusters[block.rows], self.masks, 1)
        return Posterior.from_probabilities(softmax(self.inverse_temperature * scores), scores, cells.depths == 0)


@dataclass(frozen=True, eq=False)
class Published:
    """Enhancement, imputation and a linear SVM."""

    name: ClassVar[str] = "published"
    traits: ClassVar[MethodTraits] = MethodTraits(uses_groups=True, uses_batches=True, uses_links=True)
    tuning: ClassVar[dict[str, Any]] = {}

    params: dict[str, Any]
    classifier: Classifier
    links: BinaryCsr | None

    @property
    def feature_weights(self) -> np.ndarray | None:
        """The weights (bins x types), if the classifier is linear."""
        return self.classifier.weights if isinstance(self.classifier, LinearClassifier) else None

    @classmethod
    def fit(cls, training: TrainingData, options: MethodOptions, rng: np.random.Generator) -> Self:
        """Select the cutoffs and calibrate on held-out cells, then fit the classifier to all cells."""
        reference, n_jobs = training.reference, training.cells.n_jobs
        configs = build_mask_configs(options.enhance_cutoff, options.impute_cutoff, options.links)
        config, inverse_temperature = select_mask_config(*reference.sample, configs, options.classifier, rng, n_jobs)
        if config.enhance_cutoff:
            warn_of_small_groups(reference.n_cells, config.enhance_cutoff)
        train_mask = draw_bounded_sample(
            training.types, training.depths, rng, max_cells=_MAX_SVM_CELLS, max_nnz=_MAX_SVM_NNZ
        )
        if train_mask.sum() < reference.n_cells.sum():
            logger.warning(f"The classifier is fitted on a sample of {train_mask.sum():,} cells, to bound its memory.")
        cells = training.cells.select_cells(train_mask).read()
        masks = config.compute_masks(reference.counts, reference.n_cells)
        step_settings = {"enhancement": config.enhance_cutoff, "imputation": config.links}
        params = {
            "steps": [step for step, setting in step_settings.items() if setting],
            "enhance_cutoff": config.enhance_cutoff and float(config.enhance_cutoff),
            "impute_cutoff": config.impute_cutoff and float(config.impute_cutoff),
            "cutoff_follows_depth": options.enhance_cutoff == "auto",
            "classifier": get_classifier_name(options.classifier),
            "sharpness": inverse_temperature,
        }
        classifier = fit_filled_cells(cells, training.types[train_mask], masks, options.classifier, rng, n_jobs)
        return cls(params, classifier, config.links)

    def check_fits(self, references: Sequence[Reference]) -> None:
        """Raise ValueError unless the weights match the bins and types of a single cell-level reference."""
        if self.feature_weights is not None:
            n_types, n_bins = get_single_atac_reference(references).counts.shape
            check_shape("weights", self.feature_weights.shape, n_bins=n_bins, n_types=n_types)

    def prepare(
        self,
        reference: Reference,
        projection: Projection,
        query: Query,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> Scorer:
        """Compute each query group's mask and return the scorer. If ``groups`` is None, cluster the query first."""
        reference, overlap = get_single_atac_reference([reference]), cast(BinOverlap, projection.overlap)
        cutoff = self.params["enhance_cutoff"]
        classifier, inverse_temperature = self._adapt_to_shared_bins(reference, overlap, rng, query.cells.n_jobs)
        # Calibration on reference cells is overconfident for other studies, so the temperature rises with distance.
        inverse_temperature /= max(projection.distance / _MAX_WITHIN_STUDY_DISTANCE, 1)
        create_scorer = partial(ClusterScorer, classifier, inverse_temperature, overlap.to_reference)
        if cutoff is None:
            return create_scorer(np.full(query.cells.n_cells, -1), np.zeros((0, len(overlap.shared)), dtype=bool))
        groups = np.where(query.find_ambient_barcodes(), -1, _cluster_query(query, rng) if groups is None else groups)
        groups = encode_group_batch_pairs(groups, query.batches)
        aligned_cells = query.cells.reindex_bins(reference.features.table, overlap.positions)
        counts, depths = aligned_cells.count_by_group(groups, groups.max() + 1)
        is_counted = (groups >= 0) & (depths > 0)
        group_sizes = np.bincount(groups[is_counted], minlength=len(counts))
        if self.params["cutoff_follows_depth"] and is_counted.any():
            reference_depth = reference.counts[:, overlap.shared].sum() / reference.n_cells.sum()
            cutoff = min(cutoff * depths[is_counted].mean() / reference_depth, 1)
        warn_of_small_groups(group_sizes, cutoff)
        return create_scorer(groups, MaskConfig(cutoff, links=self.links).compute_masks(counts, group_sizes))

    def _adapt_to_shared_bins(
        self, reference: AtacCells, overlap: BinOverlap, rng: np.random.Generator, n_jobs: int | None
    ) -> tuple[Classifier, float]:
        """Return a classifier and an inverse temperature that do not treat unmeasured bins as closed."""
        if overlap.coverage >= _MIN_COVERAGE_WITHOUT_REFIT:
            return self.classifier, self.params["sharpness"]
        config = MaskConfig(self.params["enhance_cutoff"], links=self.links)
        masks = config.compute_masks(reference.counts, reference.n_cells)
        if self.params["classifier"] and isinstance(self.classifier, LinearClassifier):
            # A custom estimator is stored only as weights and cannot be refitted: mean-impute the unmeasured bins.
            filled_counts = np.maximum(reference.counts, masks * reference.n_cells[:, None]).sum(axis=0)
            imputed_values = OPEN_VALUE * filled_counts * ~overlap.shared / reference.n_cells.sum()
            intercepts = self.classifier.compute_scores(imputed_values)
            return self.classifier._replace(intercepts=intercepts), self.params["sharpness"]
        estimator = self.classifier.estimator if isinstance(self.classifier, SklearnClassifier) else None
        target_columns = np.where(overlap.shared, np.arange(len(overlap.shared)), -1)
        cells, types = (
            reference.sample.cells.project(build_column_mapping(target_columns, len(target_columns))),
            reference.sample.types,
        )
        cells, types = cells.drop_empty_rows(), types[cells.depths > 0]
        if len(np.unique(types)) < len(masks):
            raise ValueError(
                f"The query shares only {overlap.shared.sum():,} bins with the model: too few to classify its cells."
            )
        inverse_temperature = select_mask_config(cells, types, [config], estimator, rng, n_jobs)[1]
        return fit_filled_cells(cells, types, masks & overlap.shared, estimator, rng, n_jobs), inverse_temperature

    def to_arrays(self) -> Arrays:
        """Serialize the parameters, the weights and any links."""
        links = pack_binary_csr("links", self.links) if self.links else {}
        return {"settings": pack_json(self.params), **pack_classifier(self.classifier), **links}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Deserialize the output of :meth:`to_arrays`."""
        classifier = unpack_classifier(arrays)
        links = unpack_binary_csr("links", arrays, len(classifier.weights)) if "links_low" in arrays else None
        if links is not None:
            check_shape("links", (links.n_rows,), n_bins=links.n_columns)
        return cls(unpack_json(arrays["settings"]), classifier, links)


class Plain(Published):
    """The same SVM without enhancement or imputation."""

    name = "plain"
    traits = MethodTraits()


def _cluster_query(query: Query, rng: np.random.Generator) -> np.ndarray:
    rows = np.sort(rng.permutation(query.sample.n_rows)[:_MAX_CLUSTERED_CELLS])
    clusters = LouvainClustering(query.sample.take(rows), rng, query.cells.n_jobs)
    return np.concatenate(list(query.cells.map(partial(_assign_block_clusters, clusters), "Clustering")))


def _assign_block_clusters(clusters: LouvainClustering, _: slice, cells: BinaryCsr) -> np.ndarray:
    return clusters.assign(cells, 1)
