"""Products of a binary sparse matrix with a dense matrix of few columns."""

import itertools
from collections.abc import Iterator

import numpy as np

from .binary_csr import BinaryCsr
from .column_blocks import ColumnBlocks, allocate_aligned_block
from .intrinsics import SIMD_WIDTH, add_rows, add_to_rows, jit_without_refcount
from .threads import map_in_threads

_NNZ_PER_TASK, _NNZ_PER_TILED_TASK = 1_000_000, 4_000_000
# A tile of a dense block has 512 KiB, and fits the L2 cache. It is larger where rows would have few non-zeros in it.
_MIN_TILE_SIZE, _MIN_NNZ_PER_ROW_AND_TILE = 8192, 64
_INDICES_PER_CACHE_LINE = 16


def partition_rows(indptr: np.ndarray, nnz_per_partition: int = _NNZ_PER_TASK) -> Iterator[slice]:
    """Split the rows into slices of similar nnz. The slices, and so the results, do not depend on the thread count."""
    split_rows = np.searchsorted(indptr, np.arange(nnz_per_partition, indptr[-1], nnz_per_partition))
    boundaries = [0, *np.unique(split_rows[split_rows < len(indptr) - 1]).tolist(), len(indptr) - 1]
    return itertools.starmap(slice, itertools.pairwise(boundaries))


def multiply_dense(matrix: BinaryCsr, dense: np.ndarray | ColumnBlocks, n_jobs: int | None) -> np.ndarray:
    """Compute ``matrix @ dense`` in float32, shape (matrix.n_rows, dense columns)."""
    dense_blocks = dense if isinstance(dense, ColumnBlocks) else ColumnBlocks.from_array(dense)
    sums = [allocate_aligned_block(matrix.n_rows) for _ in dense_blocks.blocks]
    inverse_density = matrix.n_rows * matrix.n_columns // max(len(matrix.indices), 1)
    tile_size = int(max(_MIN_TILE_SIZE, _MIN_NNZ_PER_ROW_AND_TILE * inverse_density))

    def multiply_partition(task: tuple[int, slice]) -> None:
        block_index, rows = task
        indptr = matrix.indptr[rows.start : rows.stop + 1]
        block, positions = dense_blocks.blocks[block_index], indptr[:-1].copy()
        _multiply_block(positions, indptr[1:], matrix.indices, block, tile_size, sums[block_index][rows])

    tasks = itertools.product(range(len(sums)), partition_rows(matrix.indptr, _NNZ_PER_TILED_TASK))
    list(map_in_threads(multiply_partition, tasks, n_jobs))
    return ColumnBlocks(sums, dense_blocks.width).to_array()


def multiply_gram(matrix: BinaryCsr, weights: np.ndarray, dense: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Compute ``matrix.T @ (weights[:, None] * (matrix @ dense))`` in one pass. The result has the shape of ``dense``.

    If ``matrix`` is regions x cells, only dense arrays with one row per cell are accessed, and those fit the CPU cache.
    """
    dense_blocks, weights = ColumnBlocks.from_array(dense), weights.astype(np.float32)

    def multiply_partition(rows: slice) -> list[np.ndarray]:
        partial_sums = [allocate_aligned_block(len(dense)) for _ in dense_blocks.blocks]
        indptr, row_buffer = matrix.indptr[rows.start : rows.stop + 1], np.zeros(SIMD_WIDTH, np.float32)
        for block, partial_sum in zip(dense_blocks.blocks, partial_sums, strict=True):
            _multiply_gram_block(indptr, matrix.indices, weights[rows], block, row_buffer, partial_sum)
        return partial_sums

    sums = [np.zeros(block.shape) for block in dense_blocks.blocks]
    for partial_sums in map_in_threads(multiply_partition, partition_rows(matrix.indptr), n_jobs):
        for block, partial_sum in zip(sums, partial_sums, strict=True):
            block += partial_sum
    return ColumnBlocks(sums, dense_blocks.width).to_array()


@jit_without_refcount
def _multiply_block(
    positions: np.ndarray, stops: np.ndarray, indices: np.ndarray, block: np.ndarray, tile_size: int, sums: np.ndarray
) -> float:
    """Add the product to ``sums``, one tile of ``block`` at a time. ``positions`` advance from the rows' starts.

    Each tile is first read sequentially, which loads it into the CPU cache several times faster than random access.
    The sum of those reads is returned only so that the compiler keeps them.
    """
    prefetched_sum = 0.0
    for tile_start in range(0, len(block), tile_size):
        tile_stop = tile_start + tile_size
        for value in block[tile_start:tile_stop, 0]:
            prefetched_sum += value
        for row in range(len(sums)):
            # A tile's boundary affects only speed, so it is located approximately.
            position, stop = positions[row] if tile_stop < len(block) else stops[row], stops[row]
            while position < stop and indices[np.uint64(position)] < tile_stop:
                position += _INDICES_PER_CACHE_LINE
            add_rows(block, indices[positions[row] : min(position, stop)], sums[row])
            positions[row] = position
    return prefetched_sum


@jit_without_refcount
def _multiply_gram_block(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    block: np.ndarray,
    row_buffer: np.ndarray,
    result: np.ndarray,
) -> None:
    for row, weight in enumerate(weights):
        columns = indices[indptr[row] : indptr[row + 1]]
        row_buffer[:] = 0
        add_rows(block, columns, row_buffer)
        for index in range(len(row_buffer)):
            row_buffer[index] *= weight
        add_to_rows(result, columns, row_buffer)
