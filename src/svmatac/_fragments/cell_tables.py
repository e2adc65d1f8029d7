"""Reading of barcode lists and label tables."""

import re

import numpy as np
import pandas as pd

from .._base.log import logger
from .._base.paths import PathLike
from .._base.spreadsheet import unescape_formulas
from .._matrix.barcode_tables import LABEL_COLUMNS, read_barcodes
from .._tables.columns import find_column, has_alias, normalize_names
from .._tables.values import parse_numbers, reject_invalid_rows

# Cell Ranger ARC's is_cell; ATAC's is__cell_barcode, is_cell_barcode, or is_GRCh38_cell_barcode for each genome.
_CELL_FLAG = re.compile(r"is_cell|is_(.*_)?cell_barcode", re.IGNORECASE)


def read_cell_table(path: PathLike) -> pd.DataFrame:
    """Read a table indexed by barcode, with numeric or categorical columns.

    A barcode may repeat only between the values of a column ``sample``.
    """
    barcodes, metadata = read_barcodes(path)
    labels = [name for name in metadata if metadata.shape[1] == 1 or has_alias(name, LABEL_COLUMNS)]
    cells = pd.DataFrame(
        {name: _infer_dtype(metadata[name], is_label=name in labels) for name in metadata}, index=metadata.index
    )
    is_duplicate_row = cells.assign(_barcode=barcodes).duplicated()
    key = pd.DataFrame({"barcode": barcodes, "sample": find_column(cells, ("sample",))})
    key.attrs, cells.attrs = metadata.attrs, {}
    reject_invalid_rows(key, key.duplicated() & ~is_duplicate_row, "each barcode once")
    return cells.set_axis(pd.Index(barcodes.to_numpy(), dtype=object))[~is_duplicate_row.to_numpy()]


def _infer_dtype(column: pd.Series, *, is_label: bool) -> pd.Series:
    """Convert ``column`` to numbers, or to categories if that would change a name such as ``01`` or ``1.10``."""
    column = column.where(column.isna(), normalize_names(column)) if is_label else column.str.strip()
    spellings = column.dropna().drop_duplicates()
    values = parse_numbers(spellings)
    if values.notna().all() and values.is_unique and not spellings.str.match(r"0\d").any():
        pairs = zip(spellings, values.tolist(), strict=True)
        is_measurement = not is_label and 2 * len(spellings) > column.count()
        if is_measurement or all(text in (str(value), str(value).removesuffix(".0")) for text, value in pairs):
            return parse_numbers(column)
    return unescape_formulas(column).astype("category")


def select_called_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows that Cell Ranger's per-barcode tables flag as empty droplets."""
    flags = [column for name, column in table.items() if _CELL_FLAG.fullmatch(str(name))]
    if not flags and (ids := find_column(table, ("cell_id",))) is not None:
        is_cell = ids.astype(str).str.match(r"_cell_\d+$", na=False)
        flags = [is_cell] if is_cell.any() else []
    if not flags or table.empty:
        return table
    is_droplet = np.all([flag.astype(str).str.lower().isin(["0", "0.0", "false"]) for flag in flags], axis=0)
    names = ", ".join(str(flag.name) for flag in flags)
    if is_droplet.all():
        raise ValueError(f"The column {names} of barcodes= marks no barcode as a cell. Drop it to use them all.")
    if is_droplet.any():
        logger.warning(
            f"Left out {is_droplet.sum():,} of {len(table):,} listed barcodes that are not cells according to {names}."
        )
    return table[~is_droplet]
