import html
import json
import os
import re
import shutil
import subprocess

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pytest

import svmatac as sv
from svmatac._genome import genes

HTML_MARKUP = '</td><img src=x onerror="document.title=1"><script>document.title=1</script> & {{ 7*7 }}'
# The report's Content-Security-Policy blocks scripts, so a wrapper page inspects it through an iframe.
INSPECTOR_HTML = """<!doctype html><meta charset="utf-8"><pre id="result"></pre>
<iframe src="report.html" style="width: 420px" onload="
  const page = this.contentDocument, queryAll = selector => [...page.querySelectorAll(selector)];
  result.textContent = JSON.stringify({
    title: page.title,
    heading: page.querySelector('h1').innerText,
    sections: queryAll('section').map(section => section.id),
    links: queryAll('a').map(link => link.getAttribute('href')),
    images: queryAll('img').map(image => [image.src.slice(0, 5), image.naturalWidth > 500, image.alt.length > 0]),
    counts: queryAll('#types tbody tr').map(row => [row.cells[0].textContent, row.cells[1].textContent]),
    activeElementCount: queryAll('script, link, iframe, object, [onerror]').length,
    overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
  })"></iframe>"""


@pytest.fixture(scope="module")
def query_and_model():
    reference, query = sv.datasets.simulate()
    for adata in (reference, query):
        adata.obs[HTML_MARKUP] = adata.obs["cell_type"].cat.rename_categories(
            {"B": HTML_MARKUP, "Erythroid": f"new {HTML_MARKUP}"}
        )
    query.X = query.X.multiply(query.obs_names.to_numpy()[:, None] != "query_0").tocsr()
    model = sv.tl.train(reference, HTML_MARKUP, card={"name": HTML_MARKUP, "citation": "Doe 2020"})
    sv.tl.classify(query, model)
    query.uns["svmatac"] |= {"verdict": "doubtful", "reasons": np.array([HTML_MARKUP], dtype=object)}
    return query, model


@pytest.fixture(scope="module")
def full_report(query_and_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    sv.report(
        query_and_model[0], path, model=query_and_model[1], labels=HTML_MARKUP, title=HTML_MARKUP, groupby=HTML_MARKUP
    )
    return path


def read_page_text(path):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", path.read_text(encoding="utf-8"))).split())


def test_browser_renders_all_sections_and_user_text_is_escaped(query_and_model, full_report):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("SVMATAC_REQUIRE_SHARED") else pytest.skip)("There is no chromium on PATH.")
    inspector_path = full_report.with_name("inspector.html")
    inspector_path.write_text(INSPECTOR_HTML)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={inspector_path.parent / 'profile'}",
    ]
    dom = subprocess.run(
        [*command, inspector_path.as_uri()], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    page_properties = json.loads(html.unescape(re.search('<pre id="result">(.*?)</pre>', dom)[1]))

    sections = ["types", "groups", "flags", "markers", "unknown", "umap", "confidence", "scores", "model", "methods"]
    assert {name: int(count) for name, count in page_properties.pop("counts")} == dict(
        query_and_model[0].obs["svmatac_label"].value_counts()
    )
    assert page_properties == {
        "title": f"{HTML_MARKUP} · svmatac",
        "heading": HTML_MARKUP,
        "sections": ["verdict", *sections],
        "links": [f"#{section}" for section in sections],
        "images": [["data:", True, True]] * 6,
        "activeElementCount": 0,
        "overflows": False,
    }


def test_report_values_match_anndata(query_and_model, full_report):
    query, model = query_and_model
    text, labels = read_page_text(full_report), query.obs["svmatac_label"].astype(str)
    n_unknown = (labels == "unknown").sum()
    n_unflagged = ((labels == "unknown") & (query.obs["svmatac_quality"] == "ok")).sum()
    assert f"{n_unknown} of 400 cells are unknown: {n_unflagged} that fit no type" in text
    assert "and 1 with no reads" in text
    assert text.index("Verdict: doubtful") < text.index("Cells 400")
    group = sv.tl.group_unknown(query.copy(), n_markers=8).iloc[0]
    assert f"unknown 1 {group.n_cells} {group.novelty:.2f} {' '.join(group.nearest.split())} {group.markers}" in text
    assert "The model's sources are: Doe 2020." in text
    assert f"Accuracy {(labels == query.obs[HTML_MARKUP].astype(str)).mean():.1%}" in text
    assert f"Region coverage {query.uns['svmatac']['coverage']:.1%}" in text
    measured_bins = sv.pp.bin_peaks(query).var_names
    assert all((region in text) == (region in measured_bins) for region in model.markers(3)["region"])
    assert "query_1" not in text


def test_single_cell_report_without_model_or_labels(query_and_model, tmp_path):
    figures = plt.get_fignums()
    sv.report(query_and_model[0][1], tmp_path / "one.html")
    assert "pass it as model=" in read_page_text(tmp_path / "one.html")
    assert "Accuracy" not in read_page_text(tmp_path / "one.html")
    assert plt.get_fignums() == figures


def test_report_detects_sample_column_and_needs_no_matrix(query_and_model, tmp_path):
    query = query_and_model[0][:, :0].copy()
    query.obs["Sample"] = np.where(np.arange(400) < 100, "treated", "control")
    sv.report(query, tmp_path / "report.html", model=query_and_model[1], labels="batch")
    counts = query.obs["svmatac_label"][:100].value_counts()
    text = read_page_text(tmp_path / "report.html")
    assert f"treated 100 {counts.idxmax()} {counts.max() / 100:.1%} {counts['unknown'] / 100:.1%}" in text
    assert "are not in the model's vocabulary" in text
    assert "No marker can be checked" in text
    assert not any(region in text for region in query_and_model[1].markers(3)["region"])


def test_subset_report_counts_only_its_cells(query_and_model, tmp_path):
    query = query_and_model[0].copy()
    query.obs["donor"] = ["a/b", "c"] * 200
    sv.tl.classify(query, query_and_model[1], batch_key="donor")
    sv.tl.relabel_cells(query, {"T": "T cell"})
    query.uns["svmatac"]["batch_verdicts"] = {"a|b": "poor", "c": "good"}
    subset = query[:100:2]
    sv.report(subset, tmp_path / "subset.html")
    text, cells = (
        read_page_text(tmp_path / "subset.html"),
        subset.obs.query("svmatac_quality not in ['empty', 'ambient']"),
    )
    accuracy = cells["svmatac_label_confidence"].mean()
    assert "1 of 50 barcodes have no reads" in text
    assert f"Expected accuracy {accuracy:.1%}" in text
    assert re.search(rf"Unknown a/b 50 poor {accuracy:.1%} \S+ Types", text)
    assert "'T' was changed to 'T cell'." in text
    assert not re.search(r"(of|Cells) 400\b", text)


def test_report_omits_markers_that_subset_did_not_measure(query_and_model, tmp_path):
    query, model = query_and_model[0].copy(), query_and_model[1]
    binned = sv.pp.bin_peaks(query)
    binned.uns["svmatac"] = query.uns["svmatac"]
    omitted, listed = model.markers(50).query("region in @binned.var_names")["region"][:2]
    binned.X = binned.X.multiply((binned.var_names != omitted)[None]).tocsr()
    sv.report(binned, tmp_path / "report.html", model=model)
    text = read_page_text(tmp_path / "report.html")
    assert (omitted in text, listed in text) == (False, True)


def test_methods_come_from_stored_run(simulated, tmp_path):
    reference, query = simulated
    query.obs["leiden"] = (np.arange(200) % 2).astype(str)
    model = sv.tl.train(
        reference, "cell_type", method="published", enhance_cutoff=0.2, impute_cutoff=None, bin_size=2000
    )
    sv.tl.classify(query, model, groupby="leiden", max_novelty=0.4, rng=7)
    sv.tl.relabel_cells(query, {"1": "NK"}, groupby="leiden")
    query.obs["svmatac_label"] = np.where(np.arange(200) < 3, "curated", query.obs["svmatac_label"])
    query.write_h5ad(tmp_path / "result.h5ad")
    sv.report(anndata.read_h5ad(tmp_path / "result.h5ad"), tmp_path / "report.html")
    text = read_page_text(tmp_path / "report.html")
    for phrase in (
        "labelled scATAC-seq cells of 5 types (300 cells",
        f"2,000 bp bins of the {query.uns['genome']} genome",
        "cutoff of 0.2, within the reference's types and within the groups of 'leiden'",
        "The random seed was 7.",
        "a probability of at least 0.6.",
        "group '1' of 'leiden' was labelled 'NK' (100 cells)",
        "at least 3 further cells were assigned manually",
        "Cells leiden 1 NK 100",
    ):
        assert phrase in text
    assert "imputed" not in text


def test_report_with_gene_model_downloads_nothing(query_and_model, tmp_path, monkeypatch, caplog):
    query, model = query_and_model
    markers = model.markers(3)
    gene_table = markers[["chrom", "start", "end"]].assign(symbol=[f"GENE{number}" for number in range(len(markers))])
    gene_model = sv.tl.train_markers(gene_table["symbol"].groupby(markers["cell_type"]).agg(list).to_dict())
    monkeypatch.setenv("SVMATAC_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("SVMATAC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("pooch.retrieve", lambda *_, **__: pytest.fail("The report started a download."))
    sv.report(query, tmp_path / "without.html", model=gene_model)
    assert "The report has no markers" in caplog.text
    assert "GENE0" not in read_page_text(tmp_path / "without.html")
    sv.report(query, tmp_path / "with.html", model=gene_model, genes=gene_table)
    enrichments = re.findall(r"(\d+\.\d\d)\u00d7", read_page_text(tmp_path / "with.html"))
    assert len(enrichments) == 5
    assert min(map(float, enrichments)) > 1.3


def test_lifted_query_uses_recorded_model_and_cached_annotation(read_dataset, downloads, monkeypatch, tmp_path, caplog):
    query = read_dataset("atac/granja2019_bmmc")[::40].copy()
    sv.tl.classify(query, "human-blood")
    fetch_pinned_genes = genes.fetch_pinned_genes
    monkeypatch.setattr(
        genes,
        "fetch_pinned_genes",
        lambda build: fetch_pinned_genes(build) if build.name == "hg38" else pytest.fail(str(build)),
    )
    sv.report(query, tmp_path / "report.html")
    text = read_page_text(tmp_path / "report.html")
    assert float(re.search(r"monocyte (\d\.\d\d)\u00d7", text)[1]) > 1
    assert "lifted from hg19 to hg38" in text
    coverages = query.uns["svmatac"]["reference_coverage"]
    assert len(coverages) == 4
    for name, coverage in coverages.items():
        assert re.search(rf"{name} \d+ [^%]+ {coverage:.1%}", text)
    assert "Left out the markers" not in caplog.text


def test_invalid_arguments_raise_and_write_no_file(query_and_model, tmp_path):
    query, _ = query_and_model
    with pytest.raises(ValueError, match=r"must end in \.html"):
        sv.report(query, tmp_path / "query.h5ad")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        sv.report(query, tmp_path / "absent" / "report.html")
    with pytest.raises(ValueError, match="did not make the prediction"):
        sv.report(query, tmp_path / "report.html", model=sv.tl.train(query.copy(), "cell_type"))
    assert not list(tmp_path.iterdir())
