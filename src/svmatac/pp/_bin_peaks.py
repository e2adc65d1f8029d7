from copy import deepcopy
from typing import Any

import numpy as np
from anndata import AnnData

from .._base.binary_csr import BinaryCsr
from .._base.log import add_exclusions_to_errors
from .._base.paths import PathLike
from .._features.binned import BinnedMatrix, create_binned_anndata, create_binned_matrix
from .._features.declared_genome import GenomeLike
from .._genome.bed import RegionsLike
from .._genome.grid import build_full_grid, match_bins
from .._links.pairs import project_links
from .._links.stored import LINKS_KEY, get_stored_links
from .._matrix.accessor import Data, create_accessor, to_dataframe


@add_exclusions_to_errors()
def bin_peaks(
    adata: Data,
    *,
    genome: GenomeLike | None = None,
    bin_size: int = 5000,
    blacklist: RegionsLike | None = None,
    chain: PathLike | None = None,
    full_grid: bool = False,
    layer: str | None = None,
    mod: str = "atac",
    n_jobs: int | None = None,
) -> AnnData:
    """Map a peak or tile matrix to a fixed grid of bins.

    A peak goes to the bin of its midpoint; one wider than a bin goes to every bin that it overlaps.

    Parameters
    ----------
    adata
        Cells x regions, named like ``chr1:100-600`` or given by ``var`` columns.
    genome
        A build's name, a sizes file or a mapping. By default ``uns["genome"]`` or ``var["genome"]``, if present.
    bin_size
        Bases in a bin.
    blacklist
        A BED file, a table, or ``"encode"`` (downloaded once). Bins that overlap it count as not measured.
    chain
        A UCSC chain file from ``genome`` to another build, on which the result and the blacklist then are.
    full_grid
        Return every bin of the genome, as in the paper, instead of the bins that contain a region.
    layer
        The layer to read instead of ``X``.
    mod
        The modality of a MuData.
    n_jobs
        Threads; all cores by default.

    Returns
    -------
    A new object with a binary CSR ``X`` and copies of ``obs``, ``obsm`` and ``obsp``. ``var`` has ``chrom``, ``start``
    and ``end``, and with ``full_grid`` the boolean ``measured``. ``uns["binning"]`` holds the parameters.
    Links in ``varp["coaccessibility"]`` are mapped with their peaks; a pair of bins gets the maximum score.

    Examples
    --------
    >>> import anndata, numpy as np, svmatac as sv
    >>> peaks = anndata.AnnData(np.array([[2, 0, 1], [0, 4, 0]]))
    >>> peaks.var_names = ["chr1:100-600", "chr1:900-1400", "chr2:7000-7500"]
    >>> bins = sv.pp.bin_peaks(peaks, genome="hg38")
    >>> bins.to_df()
       chr1:0-5000  chr2:5000-10000
    0          1.0              1.0
    1          1.0              0.0
    """
    binned, result = bin_peaks_lazily(**locals())
    result.X = binned.read().to_csr()
    return result


def bin_peaks_lazily(adata: Data, *, full_grid: bool, mod: str, **options: Any) -> tuple[BinnedMatrix, AnnData]:
    """Return the result of :func:`bin_peaks`, given all its arguments, as a lazy matrix and an AnnData of zeros."""
    accessor = create_accessor(adata, mod)
    binned = create_binned_matrix(accessor, **options)
    if full_grid:
        grid = build_full_grid(binned.genome, binned.bin_size)
        grid_indices = match_bins(binned.bins, grid)
        binned = binned.reindex_bins(grid.assign(measured=np.isin(grid.index, grid_indices)), grid_indices)
    binning = {"bin_size": binned.bin_size, "blacklist": binned.blacklisted}
    empty_cells = BinaryCsr(np.zeros(binned.n_cells + 1, np.int64), np.empty(0, np.int32), len(binned.bins))
    result = create_binned_anndata(
        empty_cells, to_dataframe(accessor.adata.obs).copy(), binned.bins, binned.genome, binning
    )
    result.obsm = deepcopy(dict(accessor.adata.obsm))
    result.obsp = deepcopy(dict(accessor.adata.obsp))
    if LINKS_KEY in accessor.adata.varp:
        result.varp[LINKS_KEY] = project_links(get_stored_links(accessor), binned.targets)
    return binned, result
