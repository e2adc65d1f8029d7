"""Reading of deflated HDF5 datasets with ISA-L on all cores. HDF5 itself uses zlib on one."""

from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from .._base.threads import map_in_threads

_SUPPORTED_FILTERS = ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])
_VALUES_PER_TASK = 2**20


def get_filter_ids(dataset: h5py.Dataset) -> list[int]:
    """Return the ids of the filters of ``dataset``, in the order in which they are applied on writing."""
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]


def read_vector(dataset: h5py.Dataset, dtype: Any, n_jobs: int | None) -> np.ndarray:
    """Return the one-dimensional, numeric ``dataset`` as an array of ``dtype``."""
    size, stored_dtype = len(dataset), dataset.dtype
    if get_filter_ids(dataset) not in _SUPPORTED_FILTERS or dataset.id.get_num_chunks() * dataset.chunks[0] < size:
        return dataset.astype(dtype)[()]
    values, chunk_size, is_shuffled = np.empty(size, dtype), dataset.chunks[0], dataset.shuffle
    task_size = max(_VALUES_PER_TASK // chunk_size, 1) * chunk_size

    def inflate_chunks(task_start: int) -> None:
        for start in range(task_start, min(task_start + task_size, size), chunk_size):
            skipped_filters, content = dataset.id.read_direct_chunk((start,))
            if skipped_filters:
                values[start : start + chunk_size] = dataset[start : start + chunk_size]
                continue
            chunk = np.frombuffer(isal_zlib.decompress(content, bufsize=chunk_size * stored_dtype.itemsize), np.uint8)
            if is_shuffled:
                chunk = np.stack(list(chunk.reshape(-1, chunk_size)), axis=1).ravel()
            values[start : start + chunk_size] = chunk.view(stored_dtype)[: size - start]

    try:
        list(map_in_threads(inflate_chunks, range(0, size, task_size), n_jobs))
    except isal_zlib.error as error:  # type: ignore[misc]
        raise OSError(f"A chunk of {dataset.name} cannot be inflated: {error}") from error
    return values
