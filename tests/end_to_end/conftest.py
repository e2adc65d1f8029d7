from dataclasses import replace

import pytest
import simulated_tissue

import svmatac as sv
from svmatac._atlas.models import ModelScores
from svmatac._model.ontology import Ontology
from svmatac._model.ready_made import get_cache_name

TERM_IDS = {
    "B": "CL:0000236",
    "Monocyte": "CL:0000576",
    "NK": "CL:0000623",
    "Progenitor": "CL:0008001",
    "T": "CL:0000084",
}


@pytest.fixture(autouse=True)
def _isolate_test(offline, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def simulated_ready_made_model():
    models = [simulated_tissue.train_model(kind, None) for kind in ("cells", "rna")]
    return replace(sv.tl.combine(models), type_graph=Ontology(term_ids=TERM_IDS, broad_types=tuple(TERM_IDS)))


@pytest.fixture
def cache_ready_made_models(simulated_ready_made_model, tmp_path, monkeypatch):
    """Return a function that caches one simulated hg38 model as every ready-made one. Mock the genes and the chain."""

    def write_genes(genome):
        simulated_tissue.create_genes(genome.name).to_csv(path := tmp_path / f"pinned-{genome}.csv", index=False)
        return path

    monkeypatch.setattr("svmatac._genome.genes.fetch_pinned_genes", write_genes)
    monkeypatch.setattr(
        "svmatac._genome.pinned.fetch_file",
        lambda *_: simulated_tissue.write_chain(tmp_path / "pinned.chain", from_hg19=True),
    )

    def cache_models(scored_types=tuple(TERM_IDS), rename=None):
        model = sv.tl.combine([simulated_ready_made_model], rename=rename)
        monkeypatch.setattr("svmatac._model.model.get_model_terms", lambda _: model.classes)
        monkeypatch.setattr("svmatac.tl._classify.get_model_scores", lambda _: ModelScores("0.9", list(scored_types)))
        for species in ("human", "mouse"):
            model.save(tmp_path / get_cache_name(species))
        return "human-blood"

    return cache_models
