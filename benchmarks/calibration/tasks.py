"""Calibration tasks: every pair of query and reference, whole, without a lineage, and with a query of one type."""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse

import svmatac as sv
from svmatac._references.reference import Reference

from ..accuracy.studies import downsample_reads, subsample_peak_sets
from .datasets import (
    QUERY_FILES,
    QUERY_LIBRARIES,
    load_query,
    load_references,
    load_study,
    select_cells,
    train_reference,
)
from .populations import find_correct_labels, get_lineages

MIN_TYPE_CELLS, _MIN_SORTED_CELLS = 9, 40
_MAX_SORTED_TYPES, _AMBIENT_BARCODES = 6, 300
# Schep's matrix contains cells of Corces's.
_OVERLAPPING_STUDIES = {"Corces", "Schep"}


class Task(NamedTuple):
    """A reference, a query, and the correct labels of each scored type; none if the reference lacks it."""

    study: str
    """Of the query: the unit that validation leaves out."""
    pair: str
    design: str
    """"full", "missing lineage", "sorted", "sorted, missing", "ambient" or "foreign"."""
    reference: Reference
    query: AnnData
    correct_labels: dict[str, list[str]]
    is_within_study: bool = False


def _drop_classes(reference: Reference, dropped: set[str]) -> Reference:
    is_kept = np.array([name not in dropped for name in reference.classes])
    classes = [name for name in reference.classes if name not in dropped]
    return reference.merge_classes(classes, np.where(is_kept, is_kept.cumsum() - 1, -1))


def _get_sorted_queries(query: AnnData) -> dict[str, AnnData]:
    """Return some of the query's types alone. They are stored with the query, so that pairs share their graphs."""
    if "sorted" not in query.uns:
        sizes = query.obs["cell_type"].value_counts().sort_index()
        names = [
            name for name, size in sizes.items() if _MIN_SORTED_CELLS <= size < 0.9 * query.n_obs and get_lineages(name)
        ]
        names = names[:: -(-len(names) // _MAX_SORTED_TYPES) or 1]
        query.uns["sorted"] = {name: select_cells(query, query.obs["cell_type"] == name) for name in names}
    return query.uns["sorted"]


def _get_ambient_query(query: AnnData) -> AnnData:
    """Return a failed run, in which every barcode is a draw from the pooled reads."""
    if "ambient" not in query.uns:
        rng, pooled = np.random.default_rng(0), query.X.getnnz(axis=0)
        counts = rng.multinomial(rng.choice(query.X.getnnz(axis=1), _AMBIENT_BARCODES), pooled / pooled.sum())
        obs = {"cell_type": ["ambient"] * _AMBIENT_BARCODES}
        query.uns["ambient"] = AnnData(sparse.csr_matrix(counts), obs, query.var, {"genome": query.uns["genome"]})
    return query.uns["ambient"]


def _iter_designs(
    study: str, pair: str, reference: Reference, query: AnnData, *, is_within_study: bool
) -> Iterator[Task]:
    sizes = query.obs["cell_type"].value_counts()
    types, sorted_queries = sorted(sizes.index[sizes >= MIN_TYPE_CELLS]), _get_sorted_queries(query)
    correct = find_correct_labels(types, reference.classes)
    if is_within_study:
        correct = {name: [name] for name in types if name in reference.classes}
    known = [name for name, labels in correct.items() if labels]

    def create_task(design: str, reference: Reference, cells: AnnData, labels: dict[str, list[str]]) -> Task:
        return Task(study, pair, design, reference, cells, labels, is_within_study)

    if correct:
        yield create_task("full" if known else "foreign", reference, query, correct)
    if not is_within_study and len(set().union(*map(get_lineages, known))) > 1:
        yield create_task("ambient", reference, _get_ambient_query(query), {"ambient": []})
    for name in sorted(sorted_queries.keys() & correct.keys()):
        yield create_task(
            "sorted" if correct[name] else "sorted, missing", reference, sorted_queries[name], {name: correct[name]}
        )
    for lineage in sorted(set().union(*map(get_lineages, known))):
        missing = [name for name in known if lineage in get_lineages(name)]
        dropped = {name for name in reference.classes if lineage in get_lineages(name)}.union(
            *(correct[name] for name in missing)
        )
        if len(reference.classes) - len(dropped) >= 2:
            reduced = _drop_classes(reference, dropped)
            unaffected = {name: labels for name, labels in correct.items() if dropped.isdisjoint(labels)}
            yield create_task("missing lineage", reduced, query, unaffected | {name: [] for name in missing})
            for name in [name for name in missing if name in sorted_queries][:1]:
                yield create_task("sorted, missing", reduced, sorted_queries[name], {name: []})


def iter_cross_study_tasks(study: str) -> Iterator[Task]:
    for name, (build, reference) in load_references().items():
        if name == study or {name, study} == _OVERLAPPING_STUDIES or (build == "mm10") != (study == "cortex"):
            continue
        query = load_query(study, build)
        yield from _iter_designs(study, f"{name} to {study}", reference, query, is_within_study=False)
        if name in QUERY_FILES:
            # Two studies that were counted on one peak set.
            sides = [
                sv.pp.bin_peaks(AnnData(cells.X, cells.obs, cells.var), genome=build)
                for cells in (load_study(name, build), query)
            ]
            shared_bins = sides[0].var_names.intersection(sides[1].var_names)
            reference, query = train_reference(sides[0][:, shared_bins].copy()), sides[1][:, shared_bins].copy()
            tasks = _iter_designs(study, f"{name} to {study}, same peaks", reference, query, is_within_study=False)
            yield from (task for task in tasks if task.design == "full")


def iter_within_study_tasks(study: str) -> Iterator[Task]:
    """Split the study by donor, library or chemistry, or else into halves."""
    cells = load_study(study)
    cells = select_cells(cells, ~cells.obs["cell_type"].isin(["Mis", "nan"]))
    if study in ("PBMC multiome", "SNARE-seq H1", "Cusanovich"):
        return
    is_query = cells.obs.groupby("cell_type").cumcount().to_numpy() % 2 == 0
    if study in ("Granja", "PBMC", "cortex"):
        is_query = cells.obs["batch"].isin([*QUERY_LIBRARIES, min(cells.obs["batch"].astype(str))]).to_numpy()
    reference, query = select_cells(cells, ~is_query), select_cells(cells, is_query)
    other_reference, other_query = subsample_peak_sets(reference, downsample_reads(query, 0.3))
    for name, reference_cells, query_cells in (
        ("whole", reference, query),
        ("reversed and deeper", downsample_reads(query, 0.2), reference[:: 1 + reference.n_obs // 4000].copy()),
        ("shallow, other peaks", other_reference, other_query),
    ):
        yield from _iter_designs(
            study, f"{study}, {name}", train_reference(reference_cells), query_cells, is_within_study=True
        )
    yield from _iter_disjoint_tasks(study, reference, query)


def _iter_disjoint_tasks(study: str, reference: AnnData, query: AnnData) -> Iterator[Task]:
    """Give every second lineage to the reference and the others to the query, in both ways."""
    sizes = query.obs["cell_type"].value_counts().sort_index()
    lineages = {name: min(get_lineages(name)) for name in sizes.index[sizes >= MIN_TYPE_CELLS] if get_lineages(name)}
    names = sorted(set(lineages.values()))
    halves = [[name for name in lineages if lineages[name] in names[start::2]] for start in (0, 1)]
    for reference_types, query_types in permutations(halves):
        if len(reference_types) >= 2 and query_types:
            trained = train_reference(select_cells(reference, reference.obs["cell_type"].isin(reference_types)))
            cells = select_cells(query, query.obs["cell_type"].isin(query_types))
            yield Task(
                study,
                f"{study}, whole",
                "foreign",
                trained,
                cells,
                {name: [] for name in query_types},
                is_within_study=True,
            )
