import numpy as np
import pandas as pd
import pytest
import rdata

from svmatac._atlas import readers
from svmatac._atlas.models import get_model_terms
from svmatac._atlas.sources import IMMUNE_CENSUS, MOUSE_CELL_ATLAS
from svmatac._atlas.terms import _read_table
from svmatac._matrix.studies import fetch_study_file
from svmatac._tables.xdr import read_r_objects


@pytest.mark.parametrize(("compression", "format_version"), [("bzip2", 3), ("gzip", 2)])
def test_xdr_reader_matches_rdata(compression, format_version, tmp_path):
    path = tmp_path / "table.rda"
    table = pd.DataFrame({"count": np.int32([3, -1, 7]), "mean": [0.5, 1e-9, 2], "CL": ["a | b", "", "γδ"]})
    table = table.astype({"CL": object}).set_axis(pd.RangeIndex(1, 4))
    rdata.write_rda(path, {"first": table, "second": table}, compression=compression, format_version=format_version)
    objects = read_r_objects(path)
    assert list(objects) == ["first", "second"]
    for name, expected in rdata.read_rda(path).items():
        assert {column: list(objects[name].get_column(column)) for column in table} == expected.to_dict("list")


def test_xdr_reader_rejects_unsupported_type(tmp_path):
    rdata.write_rda(tmp_path / "complex.rda", {"values": np.array([1j])})
    with pytest.raises(ValueError, match="Unsupported R type code 15"):
        read_r_objects(tmp_path / "complex.rda")


@pytest.mark.usefixtures("downloads")
class TestPinnedSources:
    def test_remo_ranks_follow_list_order(self):
        regions, ranks, terms = readers.read_remo()
        assert ranks.shape == (340_069, 144) == (regions["module"].nunique(), len(set(terms)))
        assert regions.iloc[1].tolist() == ["chr1", 13249, 13832, 1]
        assert np.bincount(regions["module"])[:4].tolist() == [3, 7, 1, 1]
        assert ranks[[0]].nnz == 0
        row = ranks[[1]]
        assert dict(zip(row.data, np.array(terms)[row.indices], strict=True)) == dict(
            enumerate(
                ["retinal rod cell", "retinal cone cell", "OFF-bipolar cell", "Mueller cell", "rod bipolar cell"], 1
            )
        )

    def test_blood_peaks_have_signal_and_term(self):
        peaks = readers.read_blood_peaks()
        assert (len(peaks), peaks["label"].nunique()) == (2_400_934, 17)
        assert peaks[peaks["label"] == "B"].iloc[0].tolist() == ["chr1", 565499, 565895, 228.54099, "B", "B cell"]

    def test_immune_census_matches_rdata(self):
        means, columns = readers.read_immune_census()
        expected = rdata.read_rda(fetch_study_file(*IMMUNE_CENSUS.files))["profile_matrix"]
        assert means.shape == expected.shape
        assert np.array_equal(means, expected.loc[means.index, columns["label"]])
        assert columns.loc[means.loc["GNLY"].idxmax(), "term"] == "natural killer cell"

    def test_every_mouse_cell_atlas_column_is_in_the_label_table(self):
        labels = _read_table("labels.tsv").groupby("source")["label"].agg(list)
        for name, key in zip(MOUSE_CELL_ATLAS.files, MOUSE_CELL_ATLAS.label_keys, strict=True):
            assert read_r_objects(fetch_study_file(name))["profile_matrix"].attributes["names"].values == labels[key]

    def test_mouse_cell_atlas_terms_match_marker_genes(self):
        means, columns = readers.read_mouse_cell_atlas()
        assert columns["sample"].nunique() == 19
        assert "Dividing.cell" not in set(columns["label"])
        assert (means.loc["Ins1", columns["sample"] == "Brain"] == 0).all()
        expected = {
            "Ins1": "type B pancreatic cell",
            "Ttr": "choroid plexus epithelial cell",
            "Jchain": "plasma cell",
            "Muc2": "small intestine goblet cell",
            "Prm2": "spermatid",
            "Siglech": "plasmacytoid dendritic cell",
        }
        assert {gene: columns["term"][(means.loc[gene] / means.sum()).idxmax()] for gene in expected} == expected

    @pytest.mark.parametrize("species", ["human", "mouse"])
    def test_marker_genes_include_every_mapped_label(self, species):
        markers, labels = readers.read_marker_genes(species), _read_table("labels.tsv")
        labels = labels[labels["source"].str.startswith(f"pegasus/{species}") & (labels["term"] != "")]
        assert len(markers.drop_duplicates(["tissue", "label"])) == len(labels)
        assert set(markers["term"]) <= set(get_model_terms(species))

    def test_marker_genes_have_signed_weights_and_parents(self):
        markers = readers.read_marker_genes("human").query("tissue == 'immune'").set_index(["label", "gene"])
        assert markers.loc["T cell", "weight"].to_dict() == dict.fromkeys(["CD3D", "CD3E", "CD3G", "TRAC"], 0.25)
        assert markers.loc[("Pre B cell", "CD34"), "weight"] < 0
        assert (set(markers.loc["T cell", "parent"]), set(markers.loc["MAIT", "parent"])) == ({""}, {"T cell"})

    def test_cortex_cells_have_terms(self):
        cortex = readers.read_cortex()
        assert cortex.uns["genome"] == "mm10"
        assert set(cortex.obs.loc[cortex.obs["label"] == "Mic", "term"]) == {"microglial cell"}
        assert set(cortex.obs["term"]) <= set(get_model_terms("mouse-brain"))
