"""A trained model."""

import os
import re
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from .._atlas.models import get_model_terms, list_models
from .._base.binary_csr import BinaryCsr
from .._base.download import get_or_build_cached_file
from .._features.bins import DEFAULT_BIN_SIZE, Bins
from .._features.gene_weights import find_nearest_genes
from .._genome.builds import Genome, are_builds_different
from .._genome.genes import GenesLike, load_genes
from .._methods import METHODS, default_method
from .._methods.classifiers import Classifier
from .._methods.method import Method
from .._references import REFERENCES
from .._references.arrays import Arrays, Serializable, pack_json, unpack_json
from .._references.cells import get_single_atac_reference
from .._references.reference import Reference
from .._tables.hierarchy import read_hierarchy_pairs
from .card import Card
from .file import VERSION_KEY, read_model_file, write_model_file
from .ontology import Ontology
from .ready_made import build_references, create_card, create_ontology, get_cache_name
from .summary import format_summary_lines, format_type_list
from .upgrade import upgrade_format_1

FORMAT_VERSION = 3
MODEL_KEY = "svmatac_model"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """The output of :func:`svmatac.tl.train` and the input of :func:`svmatac.tl.classify`. It stores no barcodes.

    ``n_cells``, ``bins``, ``counts``, ``sample`` and ``sample_types`` require a model of scATAC-seq cells alone.

    Examples
    --------
    >>> import svmatac as sv
    >>> model = sv.tl.train(sv.datasets.simulate()[0], "cell_type")
    >>> model.classes
    ['B', 'Monocyte', 'NK', 'Progenitor', 'T']
    """

    references: tuple[Reference, ...]
    """The references that the types are learnt from."""
    fitted: Method
    """The method, with the parameters that it fitted in training."""
    card: Card
    """``name``, ``source``, ``licence``, ``citation``, ``score``, and the ``version`` of svmatac that made it."""
    type_graph: Ontology = field(default_factory=Ontology)
    """The source of ``hierarchy`` and ``ontology``."""
    excluded_types: tuple[str, ...] = ()
    """Types of the references that are never a label, such as those of other tissues."""

    @property
    def method(self) -> str:
        """``"adaptive"``, ``"published"`` or ``"plain"``."""
        return self.fitted.name

    @cached_property
    def classes(self) -> list[str]:
        """The cell types, in the order of the columns of ``obsm["svmatac_proba"]``.

        A type that has children stands for those of its cells that belong to none of them.
        """
        names = dict.fromkeys(name for reference in self.references for name in reference.classes)
        return [name for name in names if name not in self.excluded_types]

    @property
    def hierarchy(self) -> dict[str, str | list[str]]:
        """Each child type's parent, or the list of its parents if it has several."""
        return {child: names[0] if len(names) == 1 else list(names) for child, names in self.type_graph.parents.items()}

    @property
    def ontology(self) -> dict[str, str]:
        """The Cell Ontology id of each type that has one."""
        return dict(self.type_graph.term_ids)

    @property
    def is_ready_made(self) -> bool:
        """Whether this is a ready-made model, or was combined from one."""
        return bool(self.card.name) and bool(list_models().index.isin(self.card.component_names).any())

    def leaves_of(self, name: str) -> list[str]:
        """Return the ``classes`` that are this type or descend from it."""
        return [child for child in self.classes if name in self.type_graph.get_ancestors(child)]

    @property
    def _bin_features(self) -> list[Bins]:
        return [reference.features for reference in self.references if isinstance(reference.features, Bins)]

    @property
    def params(self) -> dict[str, Any]:
        """The effective options, the ``"steps"`` that were executed, and the counts of excluded cells."""
        components = [*(reference.params for reference in self.references), self.fitted.params]
        params = dict.fromkeys(("enhance_cutoff", "impute_cutoff")) | dict(ChainMap(*components))
        return params | {
            "steps": list(dict.fromkeys(step for component in components for step in component.get("steps", ())))
        }

    @property
    def bin_size(self) -> int:
        """The bin size in bases."""
        return next((bins.size for bins in self._bin_features), DEFAULT_BIN_SIZE)

    @property
    def genome(self) -> Genome:
        """The first build that a reference declares; ``str(model.genome)`` names it. Gene references declare none."""
        return next(iter(get_declared_builds(self.references)), Genome())

    @property
    def classifier(self) -> Classifier | None:
        """The fitted SVM or the user's classifier. The default method fits its own to each query."""
        return self.fitted.classifier

    @property
    def n_cells(self) -> np.ndarray:
        """The number of reference cells of each type."""
        return get_single_atac_reference(self.references).n_cells

    @property
    def bins(self) -> pd.DataFrame:
        """``chrom``, ``start`` and ``end`` of the bins that the reference measured."""
        return get_single_atac_reference(self.references).features.table

    @property
    def counts(self) -> np.ndarray:
        """Types x bins: the number of reference cells in which the bin is open."""
        return get_single_atac_reference(self.references).counts

    @property
    def sample(self) -> BinaryCsr:
        """The open bins of a bounded sample of reference cells."""
        return get_single_atac_reference(self.references).sample.cells

    @property
    def sample_types(self) -> np.ndarray:
        """The index in ``classes`` of each sampled cell's type."""
        return get_single_atac_reference(self.references).sample.types

    @property
    def links(self) -> BinaryCsr | None:
        """The pairs of bins that imputation follows."""
        return getattr(self.fitted, "links", None)

    def __repr__(self) -> str:
        nodes, is_descendant = self.type_graph.build_descendant_matrix(self.classes)
        parents = [
            f"{name} ({count})" for name, count in zip(nodes, is_descendant.sum(axis=1), strict=True) if count > 1
        ]
        method = self.method + (f", with {self.params['classifier']}" if self.params["classifier"] else "")
        fields = self.card.get_nonempty_fields() | {"method": method, "parents": format_type_list(parents)}
        return "\n".join(format_summary_lines(len(self.classes), fields, self.params, self.references))

    def markers(self, n_regions: int = 20, *, genes: GenesLike | None = None) -> pd.DataFrame:
        """Return the highest-scoring bins or genes of each type.

        Parameters
        ----------
        n_regions
            The number of bins or genes per type and reference.
        genes
            A GTF, GFF3 or table of genes, which adds each bin's nearest gene as the column ``gene``.

        Returns
        -------
        A row for each type and bin, best first: ``cell_type``, ``region``, ``chrom``, ``start``, ``end``, ``score``,
        and the fraction of cells with reads in the bin, ``share_in_type`` and ``share_in_rest``. The score is the
        evidence that the bin gives for an average cell of the type: how much more often it is open there, times its
        weight (the SVM's, or the log of its enrichment over the other types).

        Profiles and RNA give their log enrichment as the score, marker lists their weight, and neither gives shares.
        A reference on genes has ``gene`` instead of the region. With several references, ``reference`` is the index.

        Examples
        --------
        >>> import svmatac as sv
        >>> model = sv.tl.train(sv.datasets.simulate()[0], "cell_type")
        >>> model.markers(3).shape
        (15, 8)
        """
        if n_regions < 1:
            raise ValueError(f"n_regions must be at least 1, not {n_regions}.")
        tables = []
        for index, reference in enumerate(self.references):
            table, features = reference.rank_markers(n_regions, self.fitted.feature_weights), reference.features
            table = table[table["cell_type"].isin(self.classes)]
            if genes is not None and isinstance(features, Bins):
                table["gene"] = find_nearest_genes(table, load_genes(genes, features.genome, features.table))
            tables.append(table.assign(reference=index) if len(self.references) > 1 else table)
        return pd.concat(tables, ignore_index=True)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model as plain arrays in an HDF5 file, such as ``pbmc.svmatac.h5``. The write is atomic.

        An existing file that is not an unmodified model is replaced only with ``overwrite=True``.

        Examples
        --------
        >>> import pathlib, tempfile, svmatac as sv
        >>> model = sv.tl.train(sv.datasets.simulate()[0], "cell_type")
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     model.save(pathlib.Path(directory) / "blood.svmatac.h5")
        ...     sv.Model.load(pathlib.Path(directory) / "blood.svmatac.h5").method
        'adaptive'
        """
        write_model_file(path, self.to_arrays(), overwrite=overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that :meth:`save` wrote, or a ready-made model by its name. No code in the file is executed."""
        if re.fullmatch(r"[\w-]+", name := os.fspath(path)) and not Path(name).is_file():
            if name in (names := list_models().index):
                return cls._load_ready_made(name)
            if not Path(name).exists():
                raise FileNotFoundError(f"There is no model file {name}. The ready-made models are {', '.join(names)}.")
        return cls.from_arrays(read_model_file(path, FORMAT_VERSION), origin=str(path))

    @classmethod
    def _load_ready_made(cls, name: str) -> Self:
        """Build the species' model once, and exclude the types that ``name`` lacks."""
        species = name.partition("-")[0]

        def build_file(path: Path) -> None:
            cls(build_references(species), default_method(), create_card(species), create_ontology()).save(path)

        load_file = cache(cls.load)  # Validating the cached file loads it.
        model = load_file(get_or_build_cached_file(get_cache_name(species), build_file, load_file))
        terms = get_model_terms(name)
        excluded_types = tuple(term for term in model.classes if term not in terms)
        return cls(
            model.references,
            model.fitted,
            create_card(name),
            model.type_graph.restrict_to(model.classes),
            excluded_types,
        )

    def to_arrays(self) -> dict[str, Any]:
        """Serialize the model to the arrays that are stored in ``uns`` and in its file."""
        settings = {
            "method": self.fitted.name,
            "references": [reference.name for reference in self.references],
            "card": self.card._asdict(),
            "hierarchy": self.hierarchy,
            "ontology": self.ontology,
            "broad_types": self.type_graph.broad_types,
            "excluded_types": self.excluded_types,
        }
        components: dict[str, Serializable] = {
            f"reference{index}": reference for index, reference in enumerate(self.references)
        }
        return {VERSION_KEY: FORMAT_VERSION, "settings": pack_json(settings)} | {
            f"{prefix}.{name}": array
            for prefix, component in (components | {"method": self.fitted}).items()
            for name, array in component.to_arrays().items()
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, *, origin: str = "The stored model") -> Self:
        """Deserialize the output of :meth:`to_arrays`."""
        if arrays.get(VERSION_KEY, 0) > FORMAT_VERSION:
            raise ValueError(
                f"{origin} has format version {arrays[VERSION_KEY]}, which is newer than this svmatac reads "
                f"({FORMAT_VERSION}). Upgrade svmatac."
            )
        try:
            if arrays[VERSION_KEY] == 1:
                arrays = upgrade_format_1(arrays)
            settings = unpack_json(arrays["settings"])
            references = tuple(
                REFERENCES[kind].from_arrays(_select_by_prefix(arrays, f"reference{index}."))
                for index, kind in enumerate(settings["references"])
            )
            fitted = METHODS[settings["method"]].from_arrays(_select_by_prefix(arrays, "method."))
            fitted.check_fits(references)
            type_graph = Ontology.from_pairs(
                read_hierarchy_pairs(settings.get("hierarchy")),
                term_ids=settings.get("ontology", {}),
                broad_types=tuple(settings.get("broad_types", ())),
            )
            return cls(
                references, fitted, Card(**settings["card"]), type_graph, tuple(settings.get("excluded_types", ()))
            )
        except (KeyError, ValueError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"{origin} is damaged or is not a svmatac model: {error}.") from error


def get_declared_builds(references: Iterable[Reference]) -> list[Genome]:
    """Return the distinct genome builds that the references on bins declare."""
    builds: list[Genome] = []
    for genome in (reference.features.genome for reference in references if isinstance(reference.features, Bins)):
        if genome != Genome() and all(are_builds_different(genome, other) for other in builds):
            builds.append(genome)
    return builds


def _select_by_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
