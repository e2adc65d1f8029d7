"""Genes as the features of a reference, and their matching to an annotation by symbol or Ensembl id."""

import re
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .._base.log import format_values, logger
from .._tables.columns import ID_COLUMNS, SYMBOL_COLUMNS, find_column, normalize_names
from .._tables.values import ENSEMBL_ID, compute_match_fraction
from .columns import FEATURE_TYPE_COLUMNS
from .gene_weights import compute_gene_weights, sum_rows_by_group

_VERSIONED_ENSEMBL_ID = re.compile(rf"({ENSEMBL_ID})[.:]E?\d+(?:_\d+|:E?\d+)?")
_UNCHARACTERIZED_SYMBOL = (
    r"(?:\w+-)?\w+\.\d+|ENS[A-Z]*G\d+|(?:LINC|LOC|Gm|MIR|Mir|RNU|RN7S[KL]|RNA5SP|SNOR[AD])\d.*|\w+Rik"
)
_RENAMING_PREFIX = re.compile(r"^(?:GRC[HM]\d+|HG\d+|MM\d+)-+|^X(?=\d)")
_MONTH = "(?:mar|sept?|oct|dec|feb|apr|nov)"
_DATE = re.compile(rf"\d+[-. ]+{_MONTH}([-. ]\d+)?|{_MONTH}[-. ]\d+|\d+([-/.])\d+\2\d+( 00:00:00)?", re.IGNORECASE)
# Any two annotation releases of the same species match at a much higher rate.
_MIN_MATCHED_FRACTION = 0.1
_SPECIES_SAMPLE_SIZE = 5000
_ENTREZ_REMEDY = "They look like Entrez ids: convert them to symbols, or pass genes= with a column entrez."


def normalize_gene_names(names: ArrayLike) -> pd.Index:
    """Return matching keys: ``names`` stripped, in upper case, and without Ensembl version or exon suffixes."""
    keys = [str(name).strip().upper() for name in np.asarray(names, dtype=object).tolist()]
    keys = [
        match[1] if ("." in key or ":" in key) and (match := _VERSIONED_ENSEMBL_ID.fullmatch(key)) else key
        for key in keys
    ]
    return pd.Index(keys, dtype=object)


def are_ensembl_ids(keys: pd.Index) -> bool:
    """Return whether more than half of ``keys`` are Ensembl gene ids."""
    return bool(np.mean(keys.str.match(ENSEMBL_ID)) > 0.5)


def are_entrez_ids(names: list[str]) -> bool:
    """Return whether ``names`` are integers that are too far apart to be serial numbers."""
    numbers = [int(name) for name in map(str, names) if name.isdecimal()]
    return len(numbers) > 0.9 * len(names) and max(numbers) - min(numbers) > 10 * len(names)


def find_symbol_column(var: pd.DataFrame) -> pd.Series | None:
    """Return the column of gene symbols. If the index is numbers, this includes SeuratDisk's ``_index``."""
    is_numbered = compute_match_fraction(var.index[:100], r"\d+") == 1
    return find_column(var, (*SYMBOL_COLUMNS, *(("index", "features?", "genes?", "names?") if is_numbered else ())))


def _remove_renaming(keys: pd.Index) -> pd.Index:
    """Return ``keys`` without the changes of Seurat (``-`` for ``_``), R's make.names and 10x's genome prefix."""
    hyphenated = [key.replace(".", "-").replace("_", "-") for key in keys.tolist()]
    return pd.Index([_RENAMING_PREFIX.sub("", key) if key[:1] in "GHMX" else key for key in hyphenated], dtype=object)


def drop_uncharacterized_genes(genes: pd.DataFrame) -> pd.DataFrame:
    """Drop clone-based names, numbered RNAs and pseudogenes such as SOCS2P2, unless no gene would remain."""
    symbols = genes["symbol"]
    is_pseudogene = symbols.str.extract(r"^(.{4,})P\d+$", expand=False).isin(symbols)
    characterized = genes[~symbols.str.fullmatch(_UNCHARACTERIZED_SYMBOL) & ~is_pseudogene]
    return genes if characterized.empty else characterized


class Genes(NamedTuple):
    """A list of unique genes."""

    names: list[str]
    """Gene symbols, or ids where the symbol is missing."""
    ids: list[str]
    """Unversioned Ensembl ids; empty strings where unknown."""

    def __str__(self) -> str:
        return f"{len(self.names):,} genes"

    @classmethod
    def from_table(cls, var: pd.DataFrame, gene_symbols: str | None = None) -> tuple[Self, np.ndarray]:
        """Parse genes from the index and standard columns of ``var``; also return each row's gene index, or -1."""
        if gene_symbols is not None and gene_symbols not in var.columns:
            raise KeyError(
                f"There is no column {gene_symbols!r} for gene_symbols. "
                f"The columns are: {format_values(var.columns, 20) or 'none'}."
            )
        index, symbols, id_column = normalize_names(var.index), find_symbol_column(var), find_column(var, ID_COLUMNS)
        names = index
        if (symbols := symbols if gene_symbols is None else var[gene_symbols]) is not None:
            names = np.where((names := normalize_names(symbols)) == "", index, names)
        ids = np.full(len(var), "", dtype=object)
        for keys in map(normalize_gene_names, (names, index) if id_column is None else (names, index, id_column)):
            ids = np.where(keys.str.fullmatch(ENSEMBL_ID), keys, ids)
        if dates := [name for name in names if _DATE.fullmatch(name)]:
            logger.warning(
                f"{len(dates):,} gene names look like dates ({format_values(dates)}): a spreadsheet probably "
                "converted names such as MARCH1 and SEPT2. Without their ids, these genes cannot be used."
            )
        keys = np.where(ids == "", normalize_gene_names(names), ids)
        if (feature_types := find_column(var, FEATURE_TYPE_COLUMNS)) is not None and (
            feature_types == "Gene Expression"
        ).any():
            keys = np.where(feature_types == "Gene Expression", keys, "")
        indices, unique_keys = pd.factorize(pd.Index(keys, dtype=object).where(keys != ""))
        if not len(unique_keys):
            raise ValueError("All gene names are empty. Provide gene symbols or Ensembl ids.")
        first_rows = np.unique(indices, return_index=True)[1][-len(unique_keys) :]
        return cls(names[first_rows].tolist(), ids[first_rows].tolist()), indices

    def match(self, annotation: pd.DataFrame) -> np.ndarray:
        """Return the gene index, or -1, of each row of ``annotation``, matched by id, or else by name."""
        ids, symbols = normalize_gene_names(annotation["id"]), normalize_gene_names(annotation["symbol"])
        gene_indices = pd.Series(range(len(self.names)))
        names, indices = normalize_gene_names(self.names), np.full(len(annotation), -1)
        key_pairs = [(pd.Index(self.ids), ids.where(ids != "", symbols)), (names, symbols), (names, ids)]
        if "entrez" in annotation:
            key_pairs.append((names, pd.Index(annotation["entrez"])))
        for keys, annotation_keys in (*key_pairs, (_remove_renaming(names), _remove_renaming(symbols))):
            unmatched = gene_indices.set_axis(keys)[~gene_indices.isin(indices).to_numpy()]
            indices = np.where(indices >= 0, indices, _look_up_indices(unmatched, annotation_keys))
        self._report_matches(gene_indices.isin(indices).to_numpy(), annotation)
        return indices

    def compute_weights(self, regions: pd.DataFrame, annotation: pd.DataFrame) -> sparse.csr_matrix:
        """Return :func:`compute_gene_weights` (genes x regions). Genes absent from ``annotation`` have empty rows."""
        indices = self.match(annotation)
        return sum_rows_by_group(
            compute_gene_weights(regions, annotation[indices >= 0]), indices[indices >= 0], len(self.names)
        )

    def _report_matches(self, is_matched: np.ndarray, annotation: pd.DataFrame) -> None:
        reference_species, annotation_species = (
            _infer_species(self.names, self.ids),
            _infer_species(annotation["symbol"], annotation["id"]),
        )
        species_note = ""
        if reference_species and annotation_species and reference_species != annotation_species:
            species_note = (
                f" They look like {reference_species} genes, and the annotation's like {annotation_species} genes."
            )
        match_summary = f"{is_matched.sum():,} of the reference's {len(is_matched):,} genes"
        missing = format_values(np.array(self.names, dtype=object)[~is_matched])
        if is_matched.mean() < _MIN_MATCHED_FRACTION:
            raise ValueError(
                f"Only {match_summary} are in the gene annotation: it lacks {missing}, and has "
                f"{format_values(annotation['symbol'].to_numpy())}.{species_note} "
                + (
                    _ENTREZ_REMEDY
                    if are_entrez_ids(self.names)
                    else "Name them by symbol or Ensembl id, of the query's species."
                )
            )
        if species_note:
            logger.warning(
                f"Matched {match_summary} ignoring case.{species_note} If the species differ, "
                "genes with the same symbol are treated as orthologues, and labels are less reliable."
            )
        elif is_matched.all():
            logger.info(f"Matched {match_summary} to the annotation.")
        else:
            logger.warning(f"Matched {match_summary} to the annotation, which lacks {missing}.")


def _look_up_indices(indices: pd.Series, keys: pd.Index) -> np.ndarray:
    return indices[~indices.index.duplicated() & (indices.index != "")].reindex(keys, fill_value=-1).to_numpy()


def _infer_species(names: ArrayLike, ids: ArrayLike) -> str | None:
    """Infer human or mouse from id prefixes, then from symbols: CD3E is human; Cd3e and RIKEN clones are mouse."""
    symbols, prefixes = (pd.Series(values, dtype=object) for values in (names, ids))
    symbols, prefixes = (values.iloc[:: len(values) // _SPECIES_SAMPLE_SIZE + 1] for values in (symbols, prefixes))
    rules = (
        ("human", prefixes.str.startswith("ENSG0").mean() > 0.5),
        ("mouse", prefixes.str.startswith("ENSMUSG").mean() > 0.5),
        ("mouse", symbols.str.match(r"[A-Z][a-z]").mean() > 0.5 or symbols.str.match(r"(?i).*\d\drik$").mean() > 0.005),
        ("human", symbols.str.isupper().mean() > 0.5),
    )
    return next((species for species, applies in rules if applies), None)
