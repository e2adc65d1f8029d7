"""A binary CSR matrix that stores only the indices of its non-zero entries."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .bits import allocate_bitmap, sort_unique
from .intrinsics import jit_without_refcount
from .threads import map_in_threads, resolve_thread_count

_MIN_COLUMNS_PER_BLOCK = 8192
# Each thread allocates one counter per column, which is worthwhile only with this many non-zeros per counter.
_MIN_NNZ_PER_COUNTER = 16
# The first cells may be much deeper than the rest, so the capacity extrapolated from them is capped.
_OVERALLOCATION_FACTOR, _MAX_PREALLOCATED_BYTES = 1.25, 2**31


class BinaryCsr(NamedTuple):
    """A binary cells x regions matrix in CSR format, with sorted and unique column indices in each row."""

    indptr: np.ndarray
    """int64"""
    indices: np.ndarray
    """int32"""
    n_columns: int

    @classmethod
    def from_matrix(cls, matrix: Any) -> Self:
        """Create a matrix from the non-zero entries of a small dense or sparse ``matrix``."""
        csr = sparse.csr_matrix(matrix != 0)
        csr.sum_duplicates()
        return cls(csr.indptr.astype(np.int64), csr.indices.astype(np.int32, copy=False), csr.shape[1])

    @classmethod
    def stack(cls, parts: Iterable[BinaryCsr], n_rows: int) -> Self:
        """Stack ``parts`` vertically. ``n_rows`` is their total row count."""
        fields = ((part.depths, part.indices, np.array([part.n_columns])) for part in parts)
        depths, indices, column_counts = concatenate_fields(fields, n_rows)
        return cls(compute_offsets(depths), indices, int(column_counts[0]))

    @property
    def n_rows(self) -> int:
        """Number of cells."""
        return len(self.indptr) - 1

    @property
    def depths(self) -> np.ndarray:
        """Number of non-zeros in each row, shape (n_rows,)."""
        return np.diff(self.indptr)

    def to_csr(self, dtype: Any = np.float32) -> sparse.csr_matrix:
        """Convert to a SciPy CSR matrix. SciPy selects the index dtype."""
        data = np.ones(len(self.indices), dtype=dtype)
        return sparse.csr_matrix((data, self.indices, self.indptr), shape=(self.n_rows, self.n_columns))

    def take(self, rows: np.ndarray, n_jobs: int | None = 1) -> BinaryCsr:
        """Return the submatrix with the row indices ``rows``."""
        return take_rows([self], rows, n_jobs)

    def slice_rows(self, rows: slice) -> BinaryCsr:
        """Return a view of the consecutive ``rows``."""
        indptr = self.indptr[rows.start : rows.stop + 1]
        return BinaryCsr(indptr - indptr[0], self.indices[indptr[0] : indptr[-1]], self.n_columns)

    def drop_empty_rows(self) -> BinaryCsr:
        """Return the matrix without its all-zero rows."""
        return self._replace(indptr=np.append(0, self.indptr[1:][self.depths > 0]))

    def transpose(self, n_jobs: int | None = 1) -> BinaryCsr:
        """Return the transpose, shape (n_columns, n_rows)."""
        indptr, rows = compute_offsets(self.count_columns(n_jobs)), np.empty(len(self.indices), np.int32)
        # Processing one column block at a time keeps the write positions in the CPU cache.
        block_width = max(_MIN_COLUMNS_PER_BLOCK, self.n_columns * self.n_rows * 64 // max(len(self.indices), 1))
        block_starts = range(0, self.n_columns, block_width)
        transpose_block = partial(
            _transpose_column_block, self.indptr, self.indices, indptr[:-1].copy(), rows, block_width
        )
        list(map_in_threads(transpose_block, block_starts, n_jobs))
        return BinaryCsr(indptr, rows, self.n_rows)

    def project(self, targets: BinaryCsr) -> BinaryCsr:
        """Return the boolean product with ``targets``, an old columns x new columns matrix."""
        identity = np.arange(self.n_columns + 1)
        if np.array_equal(targets.indptr, identity) and np.array_equal(targets.indices, identity[:-1]):
            return self._replace(n_columns=targets.n_columns)
        return project_indices(self.indptr, self.indices, targets)

    def count_by_group(self, groups: np.ndarray, n_groups: int, n_jobs: int | None = 1) -> np.ndarray:
        """Count the non-zeros by row group and column, shape (n_groups, n_columns). Rows of group -1 are ignored."""
        counts = np.zeros((n_groups, self.n_columns), np.int32)
        self.add_counts(counts, groups, n_jobs)
        return counts

    def add_counts(self, counts: np.ndarray, groups: np.ndarray, n_jobs: int | None) -> None:
        """Add the result of :meth:`count_by_group` to ``counts`` (n_groups, n_columns) in place."""
        codes, thread_count = groups.astype(np.int64), resolve_thread_count(n_jobs)
        groups_by_thread = (np.where(codes % thread_count == thread, codes, -1) for thread in range(thread_count))
        list(
            map_in_threads(
                lambda thread_groups: _accumulate_group_counts(self.indptr, self.indices, thread_groups, counts),
                groups_by_thread,
                n_jobs,
            )
        )

    def count_columns(self, n_jobs: int | None = 1) -> np.ndarray:
        """Count the non-zeros in each column, shape (n_columns,)."""
        max_partitions = len(self.indices) // (_MIN_NNZ_PER_COUNTER * max(self.n_columns, 1)) + 1
        n_partitions = min(resolve_thread_count(n_jobs), max_partitions)
        partitions = np.arange(self.n_rows) % n_partitions
        return self.count_by_group(partitions, n_partitions, n_jobs).sum(axis=0, dtype=np.int32)


def take_rows(parts: Sequence[BinaryCsr], rows: np.ndarray, n_jobs: int | None) -> BinaryCsr:
    """Return the ``rows`` of the vertical stack of ``parts``, without building that stack."""
    starts = np.concatenate([part.indptr[:-1] for part in parts])[rows]
    depths = np.concatenate([part.depths for part in parts])[rows]
    part_indices = np.repeat(np.arange(len(parts)), [part.n_rows for part in parts])[rows]
    indptr = compute_offsets(depths)
    indices = np.empty(indptr[-1], np.int32)

    def copy_chunk(chunk: np.ndarray) -> None:
        for part_index in np.unique(part_indices[chunk]):
            _copy_rows(chunk[part_indices[chunk] == part_index], starts, parts[part_index].indices, indptr, indices)

    chunk_count = resolve_thread_count(n_jobs)
    list(map_in_threads(copy_chunk, np.array_split(np.arange(len(depths)), chunk_count), chunk_count))
    return BinaryCsr(indptr, indices, parts[0].n_columns)


def concatenate_fields(parts: Iterable[Sequence[np.ndarray]], n_rows: int) -> list[np.ndarray]:
    """Concatenate each field across ``parts``, releasing each part after it is copied.

    ``n_rows`` is the final length of the first field. Capacity is extrapolated from the first part, because resizing
    is slower and pages that are never written use no physical memory.
    """
    parts = iter(parts)
    first_part = next(parts)
    growth_factor = _OVERALLOCATION_FACTOR * n_rows / max(len(first_part[0]), 1)
    capacities = (
        int(len(values) * min(growth_factor, _MAX_PREALLOCATED_BYTES / max(values.nbytes, 1))) for values in first_part
    )
    fields = [
        np.empty((capacity, *values.shape[1:]), values.dtype)
        for capacity, values in zip(capacities, first_part, strict=True)
    ]
    sizes = [0] * len(fields)
    for part in chain([first_part], parts):
        for index, (field, values) in enumerate(zip(fields, part, strict=True)):
            start, sizes[index] = sizes[index], sizes[index] + len(values)
            if sizes[index] > len(field):
                field.resize((sizes[index] + sizes[index] // 8, *field.shape[1:]), refcheck=False)
            np.copyto(field[start : sizes[index]], values, "safe")
    for field, size in zip(fields, sizes, strict=True):
        field.resize((size, *field.shape[1:]), refcheck=False)
    return fields


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the start offset of each consecutive run and the end of the last, shape (len(lengths) + 1,)."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate ``arange(start, start + length)`` over all pairs of ``starts`` and ``lengths``."""
    return np.repeat(starts - compute_offsets(lengths)[:-1], lengths) + np.arange(lengths.sum())


def build_column_mapping(new_columns: np.ndarray, n_columns: int) -> BinaryCsr:
    """Build :meth:`BinaryCsr.project` targets that move column ``i`` to ``new_columns[i]``; -1 drops the column."""
    is_mapped = new_columns >= 0
    return BinaryCsr(compute_offsets(is_mapped), new_columns[is_mapped].astype(np.int32), n_columns)


def build_column_selection(mask: np.ndarray) -> BinaryCsr:
    """Build :meth:`BinaryCsr.project` targets that select the columns in the boolean ``mask``."""
    return build_column_mapping(np.where(mask, np.cumsum(mask) - 1, -1), int(mask.sum()))


def project_indices(indptr: np.ndarray, indices: np.ndarray, targets: BinaryCsr) -> BinaryCsr:
    """Apply :meth:`BinaryCsr.project` to CSR indices that may be unsorted or duplicated."""
    # Most columns have one target (>= 0) or none (-1) and need a single lookup; -2 marks a column with several.
    target_counts = targets.depths
    single_target = np.where(target_counts > 1, -2, -1).astype(np.int32)
    single_target[target_counts == 1] = targets.indices[targets.indptr[:-1][target_counts == 1]]
    capacity = int(target_counts[indices].sum()) if target_counts.max(initial=0) > 1 else len(indices)
    csr_arrays = indptr.astype(np.int64, copy=False), indices.astype(np.int32, copy=False)
    new_indptr, new_indices = np.zeros(len(indptr), np.int64), np.empty(capacity + 1, np.int32)
    _project_rows(*csr_arrays, single_target, *targets[:2], allocate_bitmap(targets.n_columns), new_indptr, new_indices)
    return BinaryCsr(new_indptr, new_indices[: new_indptr[-1]], targets.n_columns)


@jit_without_refcount
def _copy_rows(
    rows: np.ndarray, starts: np.ndarray, indices: np.ndarray, new_indptr: np.ndarray, new_indices: np.ndarray
) -> None:
    for row in rows:
        source, destination = indices[starts[row] :], new_indices[new_indptr[row] : new_indptr[row + 1]]
        for index in range(len(destination)):
            destination[index] = source[index]


@jit_without_refcount
def _transpose_column_block(
    indptr: np.ndarray,
    indices: np.ndarray,
    write_offsets: np.ndarray,
    rows: np.ndarray,
    block_width: int,
    first_column: int,
) -> None:
    for row in range(len(indptr) - 1):
        low, high = indptr[row], indptr[row + 1]
        while low < high:  # np.searchsorted would triple the compile time.
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if indices[middle] < first_column else (low, middle)
        for column in indices[low : indptr[row + 1]]:
            if column >= first_column + block_width:
                break
            rows[np.uint64(write_offsets[np.uint32(column)])] = row
            write_offsets[np.uint32(column)] += 1


@jit_without_refcount
def _project_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    single_target: np.ndarray,
    target_indptr: np.ndarray,
    target_indices: np.ndarray,
    bitmap: tuple[np.ndarray, np.ndarray],
    new_indptr: np.ndarray,
    new_indices: np.ndarray,
) -> None:
    size = 0
    for row in range(len(indptr) - 1):
        # While the targets ascend, comparing with the largest drops both -1 and duplicates without a branch.
        row_start, position, stop, max_target = size, indptr[row], indptr[row + 1], -1
        while position < stop:
            target = single_target[np.uint32(indices[np.uint64(position)])]
            if np.uint32(target) < max_target or target == -2:
                break
            new_indices[np.uint64(size)] = target
            size += target > max_target
            max_target = max(max_target, target)
            position += 1
        if position < stop:
            for column in indices[position:stop]:
                target = single_target[np.uint32(column)]
                new_indices[np.uint64(size)] = target
                size += target >= 0
                if target == -2:
                    for target in target_indices[target_indptr[column] : target_indptr[column + 1]]:
                        new_indices[np.uint64(size)] = target
                        size += 1
            size = row_start + sort_unique(new_indices[row_start:size], bitmap)
        new_indptr[row + 1] = size


@jit_without_refcount
def _accumulate_group_counts(indptr: np.ndarray, indices: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> None:
    for row, group in enumerate(groups):
        if group >= 0:
            group_counts = counts[group]
            for column in indices[indptr[row] : indptr[row + 1]]:
                group_counts[np.uint32(column)] += 1
