"""The interface that every method implements."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from .._features.query import Query, QueryBlock
from .._references.arrays import Serializable
from .._references.cells import TrainingData
from .._references.reference import Reference
from .._references.signatures import Projection
from .classifiers import Classifier
from .posterior import Posterior

type Cutoff = float | Literal["auto", "default"] | None
type Scorer = Callable[[QueryBlock], Posterior]


class MethodTraits(NamedTuple):
    """Properties of a method that the leakage check, the CLI and the report depend on."""

    uses_groups: bool = False
    """Whether cells are enhanced within groups, so that a cell's group affects its prediction."""
    uses_batches: bool = False
    """Whether a cell's batch affects its prediction."""
    uses_links: bool = False
    embeds: bool = False
    """Whether the method computes an embedding other than the per-type scores."""
    finds_new_types: bool = False


class MethodOptions(NamedTuple):
    """The user's options for fitting a method."""

    classifier: Any = None
    enhance_cutoff: Cutoff = None
    impute_cutoff: Cutoff = None
    links: sparse.csr_matrix | None = None
    """Co-accessibility (reference bins x reference bins), if the method has ``uses_links``."""


class Method(Serializable, Protocol):
    """A classification method with its fitted parameters."""

    traits: ClassVar[MethodTraits]

    @property
    def classifier(self) -> Classifier | None:
        """The classifier fitted in training, if any."""

    @property
    def params(self) -> dict[str, Any]:
        """The effective options and the ``"steps"`` that ran, as JSON-serializable values."""

    @property
    def tuning(self) -> dict[str, Any]:
        """Internal hyperparameters, which are recorded with each prediction."""

    @property
    def feature_weights(self) -> np.ndarray | None:
        """The weights (reference features x types), if the method is linear in the features."""

    @classmethod
    def fit(cls, training: TrainingData, options: MethodOptions, rng: np.random.Generator) -> Self:
        """Fit the parameters that do not depend on a query."""

    def check_fits(self, references: Sequence[Reference]) -> None:
        """Raise ValueError if ``references`` are incompatible with the fitted parameters."""

    def prepare(
        self,
        reference: Reference,
        projection: Projection,
        query: Query,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> Scorer:
        """Return a scorer for one reference and a query with a non-empty sample. ``groups`` are cluster codes."""
