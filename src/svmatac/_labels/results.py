"""Stage 7: labels, the verdict, and the fields that users see."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._base.log import format_values, logger
from .._matrix.accessor import UNKNOWN, AnnDataAccessor
from .._methods.method import MethodTraits
from .._model.card import Card
from .._model.ontology import Ontology
from .._pipeline.run import InferenceResult
from .checks import DOUBTFUL, GOOD, POOR, QUALITIES, VERDICTS, RunSummary, assess_run
from .label_rule import assign_labels


class ModelDescription(NamedTuple):
    """What the results record of the model."""

    classes: list[str]
    ontology: Ontology
    traits: MethodTraits
    card: Card
    reference_names: list[str]
    """One for each of ``InferenceResult.coverages``."""
    scored_types: list[str] | None = None
    """For a ready-made model, the types whose labels, and those of their relatives, were scored on real cells."""


def check_key(key_added: Any) -> None:
    """Raise ValueError if ``key_added`` cannot be a key in a file."""
    if not isinstance(key_added, str) or not key_added or "/" in key_added:
        raise ValueError(f"key_added must be a non-empty text without '/', not {key_added!r}.")


def check_max_novelty(max_novelty: float) -> None:
    """Raise ValueError if ``max_novelty`` is no probability."""
    if not 0 <= max_novelty <= 1:
        raise ValueError(f"max_novelty must be between 0 and 1, not {max_novelty!r}.")


def write_results(
    source: AnnDataAccessor,
    key: str,
    result: InferenceResult,
    model: ModelDescription,
    *,
    groups: pd.Categorical | None,
    batches: pd.Categorical | None,
    max_novelty: float,
    record: dict[str, Any],
) -> None:
    """Assign the labels, assess the run, and write all fields at once. Fields that no longer apply are removed."""
    posterior, ontology = result.posterior, model.ontology
    quality = np.select([posterior.is_empty, result.is_ambient, posterior.is_doublet], [1, 2, 3])
    is_cell = ~(posterior.is_empty | result.is_ambient)
    label, label_confidence, confidence = assign_labels(posterior, is_cell, model.classes, ontology, max_novelty)
    group_label, group_share = (None, None) if groups is None else _vote_within_groups(label, groups.codes)
    columns = {
        "label": label,
        "label_confidence": label_confidence,
        "best": pd.Categorical.from_codes(posterior.proba.argmax(axis=1), model.classes),
        "confidence": confidence,
        "novelty": posterior.novelty,
        "quality": pd.Categorical.from_codes(quality, QUALITIES),
    }
    cells = pd.DataFrame(columns).assign(is_unscored=find_unscored_labels(label.categories, model)[label.codes])
    coverages = dict(zip(model.reference_names, result.coverages.tolist(), strict=True))
    summary = RunSummary(cells, coverages, result.distance, model.traits)
    verdict, reasons = assess_run(summary)
    batch_verdicts = None
    if batches is not None:
        batch_verdicts = {
            str(name): assess_run(summary._replace(cells=batch_cells))[0]
            for name, batch_cells in cells.groupby(batches, observed=True)
        }
        verdict, reasons = _report_worse_batches(batch_verdicts, verdict, reasons)
    record = record | {
        "classes": _to_text_array(model.classes),
        "n_cells": len(cells),
        "max_novelty": float(max_novelty),
        "verdict": verdict,
        "reasons": _to_text_array(reasons),
        "expected_accuracy": summary.expected_accuracy,
        "batch_verdicts": batch_verdicts and _make_keys_storable(batch_verdicts),
        "version": version("svmatac"),
        "card": model.card.get_nonempty_fields() or None,
        "hierarchy": _serialize_ontology(ontology),
    }
    term_ids = get_term_ids(label, ontology) if ontology.term_ids else None
    columns |= {
        "ontology_term_id": term_ids,
        "group_label": group_label,
        "group_share": group_share,
        "unknown_group": None,
        "predicted_label": None,
        "enhancement_cluster": _name_clusters(result.clusters),
    }
    source.write(
        obs={f"{key}_{name}": values for name, values in columns.items()},
        obsm={f"{key}_proba": posterior.proba, f"X_{key}": posterior.embedding, f"X_{key}_umap": None},
        uns={key: {name: value for name, value in record.items() if value is not None}}
        | {f"{key}_{name}_colors": None for name in ("label", "best", "group_label")},
    )
    logger.warning(" ".join([f"Verdict: {verdict}.", *reasons]))


def _name_clusters(codes: np.ndarray) -> pd.Categorical | None:
    names = pd.Index(map(str, range(codes.max() + 1)), dtype=object)
    return pd.Categorical.from_codes(codes, names) if len(names) else None


def get_term_ids(labels: pd.Categorical, ontology: Ontology) -> pd.Categorical:
    """Return each label's Cell Ontology id, or "unknown" if it has none."""
    codes, term_ids = pd.factorize(
        np.array([ontology.term_ids.get(name, UNKNOWN) for name in labels.categories], object)
    )
    return pd.Categorical.from_codes(codes[labels.codes], pd.Index(term_ids, dtype=object)).remove_unused_categories()


def deserialize_ontology(record: Any) -> Ontology:
    """Return the ontology in ``uns[key]["hierarchy"]``. Results of format 2 have only ``child`` and ``parent``."""
    arrays = record.get("hierarchy", {})
    return Ontology(
        tuple(zip(arrays.get("child", ()), arrays.get("parent", ()), strict=True)),
        dict(zip(arrays.get("term", ()), arrays.get("term_id", ()), strict=True)),
        tuple(arrays.get("broad", ())),
    )


def _serialize_ontology(ontology: Ontology) -> dict[str, np.ndarray] | None:
    """Use parallel arrays, since a type's name may not be a valid key in a file."""
    lists = {
        "child": [child for child, _ in ontology.edges],
        "parent": [parent for _, parent in ontology.edges],
        "term": list(ontology.term_ids),
        "term_id": list(ontology.term_ids.values()),
        "broad": list(ontology.broad_types),
    }
    return {name: _to_text_array(values) for name, values in lists.items() if values} or None


def find_unscored_labels(names: Iterable[str], model: ModelDescription) -> np.ndarray:
    """Return a mask of the ``names`` that are neither descendants nor ancestors of a scored type."""
    if model.scored_types is None:
        return np.zeros(len(list(names)), dtype=bool)
    get_ancestors, scored = model.ontology.get_ancestors, set(model.scored_types)
    exempt = {UNKNOWN, *(ancestor for name in scored for ancestor in get_ancestors(name))}
    return np.array([name not in exempt and scored.isdisjoint(get_ancestors(name)) for name in names])


def _report_worse_batches(batch_verdicts: dict[str, str], verdict: str, reasons: list[str]) -> tuple[str, list[str]]:
    """Name the batches whose verdict is worse than the run's. A poor batch makes a good run doubtful."""
    for batch_verdict in VERDICTS[VERDICTS.index(verdict) + 1 :]:
        if names := [name for name, value in batch_verdicts.items() if value == batch_verdict]:
            reasons = [f"The verdict is {batch_verdict!r} for the samples {format_values(names, 10)}.", *reasons]
    return DOUBTFUL if verdict == GOOD and POOR in batch_verdicts.values() else verdict, reasons


def _make_keys_storable(values: dict[str, str]) -> dict[str, str]:
    return dict(zip(make_storable_names(values), values.values(), strict=True))


def make_storable_names(names: Iterable[str]) -> list[str]:
    """Return distinct names that HDF5 and zarr accept as keys: ``/`` becomes ``|``."""
    storable_names: dict[str, None] = {}
    for name in names:
        storable = name.replace("/", "|")
        while storable in storable_names or storable in (".", "..", "_index"):
            storable += "'"
        storable_names[storable] = None
    return list(storable_names)


def _to_text_array(values: Iterable[str]) -> np.ndarray:
    return np.array(list(values), dtype=object)


def _vote_within_groups(label: pd.Categorical, groups: np.ndarray) -> tuple[pd.Categorical, np.ndarray]:
    """Return each cell's group's most frequent label and its fraction. The extra last row is for group -1."""
    votes = np.zeros((int(groups.max()) + 2, len(label.categories)))
    np.add.at(votes, (groups, label.codes), 1)
    winners = np.append(votes[:-1].argmax(axis=1), -1)
    fractions = np.append(votes[:-1].max(axis=1) / votes[:-1].sum(axis=1), np.nan)
    return pd.Categorical.from_codes(winners[groups], label.categories), fractions[groups].astype(np.float32)
