"""Normalization of names, and column lookup by alias."""

import re
from functools import cache, lru_cache
from unicodedata import normalize

import numpy as np
import pandas as pd

type Aliases = tuple[str, ...]
"""Regular expressions for a column name, in order of preference. Case and punctuation are ignored."""

ROW_NAMES = ("",)
"""The unnamed first column that R and pandas write."""
TYPE_COLUMNS = ("cell_name", "cell_types?", "cell_type_name", "type", "label", "cluster(_name|_id)?", "(cell_)?group")
SYMBOL_COLUMNS = ("(gene_|official_gene_|hgnc_|mgi_)?symbols?", "(external_)?gene_(short_)?names?", "feature_name")
ID_COLUMNS = ("gene_ids?", "ensgene", "ensembl(_gene)?(_id)?", "gene_stable_id")
ENTREZ_COLUMNS = ("entrez(_gene)?(_id)?", "ncbi_gene.*")

_UNNAMED_HEADERS = ("Unnamed: 0", "...1")


def normalize_names(values: object) -> np.ndarray:
    """Return an object array of NFC strings with whitespace collapsed and stripped, and ``""`` if missing."""
    names = np.asarray(values, dtype=object)
    texts = map(str, np.where(pd.isna(names), "", names).tolist())
    return np.array([" ".join(normalize("NFC", text).split()) for text in texts], object)


@lru_cache(maxsize=4096)
def _normalize_column_name(name: str) -> str:
    return "" if name in _UNNAMED_HEADERS else re.sub(r"[\W_]+", "", name.lower())


@cache
def _compile_aliases(aliases: Aliases) -> re.Pattern[str]:
    return re.compile("|".join(aliases).replace("_", ""))


def has_alias(name: object, aliases: Aliases) -> bool:
    """Return whether the column ``name`` matches one of ``aliases``."""
    return _compile_aliases(aliases).fullmatch(_normalize_column_name(str(name))) is not None


def find_column_index(names: list[str] | pd.Index, aliases: Aliases) -> int | None:
    """Return the index of the name that matches the earliest of ``aliases``, or None."""
    matches = [(index, name) for index, name in enumerate(names) if has_alias(name, aliases)]
    for alias in aliases if matches else ():
        for index, name in matches:
            if has_alias(name, (alias,)) and (alias or index == 0):
                return index
    return None


def find_column(table: pd.DataFrame, aliases: Aliases) -> pd.Series | None:
    """Return the column that matches the earliest of ``aliases``, or None."""
    index = find_column_index(table.columns, aliases)
    return None if index is None else table.iloc[:, index]
