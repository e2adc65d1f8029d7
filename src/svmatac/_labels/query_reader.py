"""Access to the matrix of a labelled query, for computing marker signal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from .._base.log import mute_log
from .._base.paths import PathLike
from .._features.binned import create_binned_matrix
from .._features.bins import Bins
from .._features.columns import create_region_matrix, read_regions
from .._features.declared_genome import GenomeLike, resolve_genome
from .._features.gene_names import Genes
from .._genome.builds import BUILDS, Genome, are_builds_different, get_named_genome
from .._genome.genes import GenesLike, load_genes
from .._genome.grid import match_bins
from .._genome.lift import lift_regions
from .._genome.pinned import fetch_pinned_chain
from .._matrix.lazy_matrix import LazyBinaryMatrix
from .checks import OK
from .signal import build_selection_matrix
from .stored import StoredPrediction


@dataclass(frozen=True)
class QueryMatrixReader:
    """A stored prediction with the options for reading its matrix."""

    result: StoredPrediction
    genes: GenesLike | None
    declared_genome: GenomeLike | None
    layer: str | None
    n_jobs: int | None
    chain: PathLike | None = None
    lifted: bool = False
    """Whether ``regions`` and ``annotation`` are on the target build of ``chain``."""
    groupby: str | None = None
    """The ``obs`` column that groups the cells; by default the labels."""

    @property
    def group_column(self) -> str:
        """The name of the ``obs`` column of ``groups``."""
        return f"{self.result.key}_label" if self.groupby is None else self.groupby

    @cached_property
    def groups(self) -> pd.Categorical:
        """Each cell's group, missing where its ``quality`` is not "ok". No category is unused."""
        groups = self.result.source.get_groups(self.group_column)
        codes = np.where(self.result.quality == OK, groups.codes, -1)
        return pd.Categorical.from_codes(codes, groups.categories).remove_unused_categories()

    @cached_property
    def genome(self) -> Genome:
        """The query's build before liftover: the declared one, or else the one recorded by ``classify``."""
        genome, build = (
            resolve_genome(self.result.source.adata, self.declared_genome),
            self.result.record.get("query_genome"),
        )
        return get_named_genome(build) if genome == Genome() and build in BUILDS else genome

    @cached_property
    def _unlifted_regions(self) -> pd.DataFrame:
        return read_regions(self.result.source.adata)

    @cached_property
    @mute_log("Dropped")
    def _regions_and_genome(self) -> tuple[pd.DataFrame, Genome]:
        regions = self._unlifted_regions
        return lift_regions(regions, self.genome, self.chain) if self.lifted and self.chain else (regions, self.genome)

    @property
    def regions(self) -> pd.DataFrame:
        """The query's peaks or bins, indexed by matrix column."""
        return self._regions_and_genome[0]

    @cached_property
    def cells(self) -> LazyBinaryMatrix:
        """The binary matrix (cells x ``regions``)."""
        return create_region_matrix(self.result.source, self.layer, self.regions, self.n_jobs)

    @cached_property
    def annotation(self) -> pd.DataFrame:
        """The gene annotation on the build of ``regions``."""
        return load_genes(self.genes, self._regions_and_genome[1], self.regions)

    @mute_log("Matched|Dropped")  # Classification reported these.
    def project_features(self, features: Bins | Genes) -> tuple[LazyBinaryMatrix, sparse.csr_matrix]:
        """Return the query matrix and the weights (``features`` x its columns). Unmeasured features have empty rows."""
        if isinstance(features, Genes):
            return self.cells, features.compute_weights(self.regions, self.annotation)
        chain = None if self.genome.name and self.genome.name == features.genome.name else self.chain
        if are_builds_different(self.genome, features.genome) and chain is None:
            chain = fetch_pinned_chain(self.genome, features.genome)
            if chain is None:
                raise ValueError(f"The query is on {self.genome} and the markers on {features.genome}: pass chain=.")
        binned = create_binned_matrix(
            self.result.source,
            layer=self.layer,
            genome=self.declared_genome,
            bin_size=features.size,
            n_jobs=self.n_jobs,
            chain=chain,
            regions=self._unlifted_regions,
        )
        return binned, build_selection_matrix(match_bins(features.table, binned.bins), len(binned.bins))
