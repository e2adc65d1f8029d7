import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from svmatac._base.binary_csr import BinaryCsr, concatenate_fields
from svmatac._base.column_blocks import ColumnBlocks
from svmatac._base.neighbours import find_nearest_neighbours, normalize_rows
from svmatac._base.products import multiply_dense, multiply_gram, partition_rows
from svmatac._base.sampling import assign_stratified_folds, draw_bounded_sample, find_top_k_indices, index_rows_by_group

seeds = st.integers(0, 2**32)


@given(seeds, st.integers(1, 70))
def test_sparse_products_match_dense_products(seed, width):
    rng = np.random.default_rng(seed)
    dense = rng.random(rng.integers(1, 40, 2)) < rng.random()
    matrix, factors, weights = (
        BinaryCsr.from_matrix(dense),
        rng.normal(size=(dense.shape[1], width)),
        rng.random(len(dense)),
    )
    assert np.allclose(multiply_dense(matrix, factors, 2), dense @ factors, atol=1e-4)
    assert np.allclose(
        multiply_dense(matrix, ColumnBlocks.from_column_function(lambda columns: factors[:, columns], width, 2), 1),
        dense @ factors,
        atol=1e-4,
    )
    assert np.allclose(multiply_gram(matrix, weights, factors, 2), (dense.T * weights) @ dense @ factors, atol=1e-3)
    assert [row for rows in partition_rows(matrix.indptr, 7) for row in range(rows.start, rows.stop)] == list(
        range(len(dense))
    )


def test_tiled_product_matches_dense_product():
    rng = np.random.default_rng(0)
    dense = rng.random((12, 30_000)) < np.linspace(0, 0.2, 12)[:, None]
    dense[3, 100:] = dense[4, :-100] = False
    factors = rng.integers(10, size=(30_000, 20))
    assert np.array_equal(multiply_dense(BinaryCsr.from_matrix(dense), factors, 1), dense @ factors)


@given(seeds, st.integers(1, 4))
def test_counts_match_dense_sums_for_any_thread_count(seed, n_jobs):
    rng = np.random.default_rng(seed)
    dense, groups = rng.random((200, 9)) < rng.random(), rng.integers(-1, 5, 200)
    matrix = BinaryCsr.from_matrix(dense)
    assert matrix.count_by_group(groups, 5, n_jobs).tolist() == [
        dense[groups == group].sum(axis=0).tolist() for group in range(5)
    ]
    assert matrix.count_columns(n_jobs).tolist() == dense.sum(axis=0).tolist()


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8))
def test_concatenate_fields_matches_numpy_and_copies_inputs(sizes):
    rng = np.random.default_rng(sizes)
    parts = [(rng.random((3, size)).T, rng.integers(9, size=rng.integers(3) * size**2)) for size in sizes]
    for actual, fields in zip(concatenate_fields(iter(parts), sum(sizes)), zip(*parts, strict=True), strict=True):
        np.testing.assert_array_equal(actual, np.concatenate(fields), strict=True)
        assert not np.shares_memory(actual, fields[0])


@given(st.lists(st.integers(-3, 3), max_size=20), st.integers(0, 25))
def test_top_k_and_group_indices_match_brute_force(values, n):
    assert (
        find_top_k_indices(np.array(values), n).tolist() == sorted(range(len(values)), key=lambda row: -values[row])[:n]
    )
    assert {group: rows.tolist() for group, rows in index_rows_by_group(np.array(values, int)).items()} == {
        group: [row for row, value in enumerate(values) if value == group] for group in values
    }


@given(seeds, st.integers(1, 30))
def test_nearest_neighbours_match_full_sort(seed, count):
    rng = np.random.default_rng(seed)
    points, candidates = (
        normalize_rows(rng.integers(-2, 3, (rng.integers(1, max_rows), 4))) for max_rows in (50, rng.choice([40, 1500]))
    )
    neighbours, distances = find_nearest_neighbours(points, candidates, count, 2), 1 - points @ candidates.T
    assert np.allclose(neighbours.distance, np.sort(distances)[:, :count], atol=1e-6)
    assert np.allclose(np.take_along_axis(distances, neighbours.index, 1), neighbours.distance, atol=1e-6)
    assert all(len(set(row)) == len(row) for row in neighbours.index.tolist())


@given(seeds, st.integers(2, 7))
def test_stratified_folds_balance_each_group(seed, n_folds):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 5, 60)
    folds = assign_stratified_folds(groups, n_folds, rng)
    for rows in (*(groups == group for group in range(5)), slice(None)):
        assert np.ptp(np.bincount(folds[rows], minlength=n_folds)) <= 1


def test_bounded_sample_includes_rare_groups_and_batches():
    groups = np.repeat([-1, 0, 1, 2], [50, 10_000, 100, 10])
    batches, depths = (np.arange(len(groups)) % 500 == 99).astype(int), np.full(len(groups), 100)
    mask = draw_bounded_sample(groups, depths, np.random.default_rng(0), max_cells=900, max_nnz=50_000, batches=batches)
    assert 500 <= mask.sum() <= 510
    assert not mask[:50].any()
    assert mask[groups == 2].all()
    assert mask[groups == 1].sum() > 30
    assert mask[batches == 1].sum() > 15
