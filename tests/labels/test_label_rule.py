import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from svmatac._labels.label_rule import CONFIDENT_PROBABILITY, assign_labels
from svmatac._methods.posterior import Posterior, adapt_novelty
from svmatac._model.ontology import Ontology

T_CELL_EDGES = [("CD4", "T"), ("CD8", "T"), ("T", "Lymphocyte"), ("B", "Lymphocyte")]


def create_posterior(proba, novelty=0.0, related_proba=None):
    proba = np.atleast_2d(np.array(proba, float))
    posterior = Posterior.from_probabilities(proba, proba, np.zeros(len(proba), dtype=bool))
    related_proba = posterior.related_proba if related_proba is None else np.atleast_1d(related_proba)
    return posterior._replace(novelty=np.broadcast_to(novelty, len(proba)), related_proba=related_proba)


def label_cell(proba_by_class, edges=(), **fields):
    posterior = create_posterior(list(proba_by_class.values()), **fields)
    labels, confidences, _ = assign_labels(
        posterior, np.array([True]), list(proba_by_class), Ontology.from_pairs(edges), 0.5
    )
    return labels[0], pytest.approx(confidences[0], abs=1e-6)


def find_ancestors(name, edges):
    return {name}.union(*(find_ancestors(parent, edges) for child, parent in edges if child == name))


def label_cell_naively(proba_by_class, known_probability, related_proba, edges, min_probability):
    """Return the set of equally valid labels, and their confidence."""
    classes_by_node = {}
    for name in proba_by_class:
        for node in find_ancestors(name, edges):
            classes_by_node.setdefault(node, []).append(name)
    node_proba = {
        node: sum(proba_by_class[name] for name in names)
        for node, names in classes_by_node.items()
        if node in proba_by_class or len(names) > 1
    }

    def get_sort_key(node):
        class_count = len(classes_by_node[node])
        return class_count, -len(find_ancestors(node, edges)) if class_count > 1 else 0, -node_proba[node]

    candidates = [node for node in node_proba if known_probability * node_proba[node] >= min_probability]
    candidates = [node for node in candidates if node_proba[node] >= CONFIDENT_PROBABILITY] or candidates
    if not candidates:
        if known_probability * related_proba < min_probability:
            return {"unknown"}, 0
        candidates = [max(proba_by_class, key=proba_by_class.get)]
    best = min(candidates, key=get_sort_key)
    return {node for node in candidates if get_sort_key(node) == get_sort_key(best)}, known_probability * node_proba[
        best
    ]


@settings(max_examples=150)
@given(st.integers(0, 2**32), st.integers(2, 10), st.sampled_from([0, 0.2, 0.5]), st.sampled_from([1, 0.8, 0.5, 0.1]))
def test_labels_match_naive_rule_on_random_graphs(seed, n_nodes, edge_density, max_novelty):
    rng, n_cells = np.random.default_rng(seed), 30
    is_edge = np.triu(rng.random((n_nodes, n_nodes)) < edge_density, 1)
    edges = [(f"type{child}", f"type{parent}") for child, parent in np.argwhere(is_edge)]
    classes = [f"type{node}" for node in rng.permutation(n_nodes)[: rng.integers(2, n_nodes + 1)]]
    proba, novelty = rng.dirichlet([0.4] * len(classes), n_cells), rng.beta(0.5, 2, n_cells)
    related_proba, is_cell = rng.uniform(proba.max(axis=1), 1), rng.random(n_cells) < 0.9

    posterior = create_posterior(proba, novelty, related_proba)
    labels, confidences, _ = assign_labels(posterior, is_cell, classes, Ontology.from_pairs(edges), max_novelty)

    is_nameable, known = is_cell & (novelty <= max_novelty), 1 - adapt_novelty(novelty, is_cell)
    assert set(labels[~is_nameable]) <= {"unknown"}
    assert not confidences[~is_nameable].any()
    for row in np.flatnonzero(is_nameable):
        expected_labels, expected_confidence = label_cell_naively(
            dict(zip(classes, proba[row], strict=True)), known[row], related_proba[row], edges, 1 - max_novelty
        )
        assert labels[row] in expected_labels
        assert confidences[row] == pytest.approx(expected_confidence, abs=1e-5)


@pytest.mark.parametrize(
    ("proba", "novelty", "expected"),
    [
        ([0.8, 0.1, 0.1, 0], 0, ("CD4", 0.8)),
        ([0.6, 0.3, 0.1, 0], 0, ("T", 0.9)),
        ([0.3, 0.3, 0.3, 0.1], 0, ("Lymphocyte", 0.9)),
        ([0.55, 0.05, 0, 0.4], 0, ("CD4", 0.55)),
        ([0.8, 0.2, 0, 0], 0.4, ("T", 0.6)),
        ([1, 0, 0, 0], 0.6, ("unknown", 0)),
    ],
)
def test_label_is_most_specific_probable_node(proba, novelty, expected):
    assert (
        label_cell(dict(zip(["CD4", "CD8", "B", "Mono"], proba, strict=True)), T_CELL_EDGES, novelty=novelty)
        == expected
    )


@pytest.mark.parametrize(
    ("proba", "expected"),
    [([0.9, 0.05, 0.05], ("T", 1)), ([0.1, 0.85, 0.05], ("CD4", 0.85)), ([0, 0.5, 0.5], ("T", 1))],
)
def test_type_beside_its_children_includes_their_probability(proba, expected):
    assert label_cell(dict(zip(["T", "CD4", "CD8"], proba, strict=True)), T_CELL_EDGES) == expected


@pytest.mark.parametrize(("proba", "expected"), [([0.45, 0.45, 0.1], ("T", 0.9)), ([0.45, 0.1, 0.45], ("Innate", 0.9))])
def test_type_with_two_parents_supports_both(proba, expected):
    edges = [("NKT", "T"), ("CD4", "T"), ("NKT", "Innate"), ("NK", "Innate"), ("T", "Immune"), ("Innate", "Immune")]
    assert label_cell(dict(zip(["NKT", "CD4", "NK"], proba, strict=True)), edges) == expected


def test_related_types_without_hierarchy_keep_best_label():
    proba = {"CD4": 0.45, "CD8": 0.4, "B": 0.15}
    assert label_cell(proba) == ("unknown", 0)
    assert label_cell(proba, related_proba=0.85) == ("CD4", 0.45)


def test_labels_are_independent_of_chunk_size(monkeypatch):
    posterior = create_posterior(np.random.default_rng(0).dirichlet([0.4] * 3, 50))
    arguments = posterior, np.arange(50) % 9 > 0, ["CD4", "CD8", "B"], Ontology.from_pairs(T_CELL_EDGES), 0.5
    expected = assign_labels(*arguments)
    monkeypatch.setattr("svmatac._labels.label_rule._CELLS_PER_CHUNK", 7)
    np.testing.assert_equal(list(map(list, assign_labels(*arguments))), list(map(list, expected)))


@pytest.mark.parametrize("novel_fraction", [0, 0.1, 0.6])
def test_adapted_novelty_follows_novel_fraction_up_to_prior(novel_fraction):
    rng = np.random.default_rng(0)
    scores = rng.normal(2 * (rng.random(20_000) < novel_fraction) - 1, 1)
    novelty = 1 / (1 + 0.7 / 0.3 * np.exp(-2 * scores))
    adapted = adapt_novelty(novelty, np.ones(len(novelty), bool))
    if novel_fraction > 0.3:
        np.testing.assert_allclose(adapted, novelty)
    else:
        assert novel_fraction < adapted.mean() < novel_fraction + 0.05 < novelty.mean()
