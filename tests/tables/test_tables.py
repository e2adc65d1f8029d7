import bz2
import gzip
import lzma

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svmatac._fragments.cell_tables import read_cell_table
from svmatac._genome.bed import read_bed
from svmatac._genome.sizes import read_sizes
from svmatac._links.table import read_links
from svmatac._matrix.dense_text import is_dense_table, read_dense_table

BARCODES = ["AAAC-1", "S1#TTTG-1", "GGGA-1"]
TABLES = {
    "cells": (
        pd.DataFrame({"barcode": BARCODES, "cell_type": ["CD4/CD8 T", "B, naive;1", None]}),
        lambda path: read_cell_table(path).reset_index(),
    ),
    "barcodes": (pd.DataFrame({"x": BARCODES}), lambda path: read_cell_table(path).reset_index()),
    "bed": (pd.DataFrame({"chrom": ["chr1", "chrX"], "start": [0, 100_000], "end": [9, 100_500]}), read_bed),
    "sizes": (
        pd.DataFrame({"chrom": ["chr1", "2"], "size": [1000, 100_000]}),
        lambda path: pd.DataFrame(read_sizes(path).items()),
    ),
    "links": (
        pd.DataFrame({"Peak1": ["chr1_1_5"] * 2, "Peak2": ["chr1_7_9", "chr1_11_15"], "coaccess": [np.nan, -0.25]}),
        read_links,
    ),
}


def to_rows(table):
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


@pytest.mark.parametrize("kind", TABLES)
@given(
    separator=st.sampled_from(",\t; "),
    header=st.sampled_from(["none", "plain", "titled", "row names", "short"]),
    quoting=st.sampled_from([0, 1, 2]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    filler=st.sampled_from(["", "\n", "{0}\n", "# a comment\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    compress=st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]),
)
def test_readers_round_trip_table_dialects(
    tmp_path_factory, kind, separator, header, quoting, line_end, filler, encoding, compress
):
    table, read_file = TABLES[kind]
    text = table.to_csv(
        sep=separator,
        header=header != "none",
        index=header in ("row names", "short"),
        index_label=False if header == "short" or (header, separator) == ("row names", " ") else None,
        quoting=quoting,
        na_rep="NA",
        decimal="," if separator == ";" else ".",
        lineterminator="\n",
    )
    filler = filler.format(separator * (table.shape[1] - 1))
    title = "Export\n" if header == "titled" and table.shape[1] > 1 else ""
    content = (title + filler + text.replace("\n", "\n" + filler)).replace("\n", line_end).encode(encoding)
    path = tmp_path_factory.getbasetemp() / "table.gz"
    path.write_bytes(compress(content))
    assert to_rows(read_file(path)) == to_rows(table)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cell_type,Barcode\nB,AAAC-1\n", {"cell_type": {"AAAC-1": "B"}}),
        ("id,a/b,n\n007,01,5\n7,1,6\n", {"a_b": {"007": "01", "7": "1"}, "n": {"007": 5, "7": 6}}),
        ('"","type"\n"12","B"\n"13","B"\n', {"type": {"12": "B", "13": "B"}}),
        ('"","type"\n"120","B"\n"13","T"\n', {"type": {"120": "B", "13": "T"}}),
        ("AAAC-1 , B \nAAAC-1,B\nTTTG-1,None\n", {"column_2": {"AAAC-1": "B", "TTTG-1": "None"}}),
        ("cell,t\nc1,1.1\nc2,1.10\n", {"t": {"c1": "1.1", "c2": "1.10"}}),
        ("cell,t,f\nc1,1.10,0.50\nc2,1.10,0.25\n", {"t": {"c1": "1.10", "c2": "1.10"}, "f": {"c1": 0.5, "c2": 0.25}}),
        ("c1,B,\nc2,T,x\n", {"column_2": {"c1": "B", "c2": "T"}, "column_3": {"c1": np.nan, "c2": "x"}}),
        ("c1,a;b\nc2,a;c\n", {"column_2": {"c1": "a;b", "c2": "a;c"}}),
        ("c1;a, b\nc2;a, c\n", {"column_2": {"c1": "a, b", "c2": "a, c"}}),
        ("t,barcode\na;b,c1\na;c,c2\n", {"t": {"c1": "a;b", "c2": "a;c"}}),
        ('"t"\n"c1" "a, b"\n"c2" "a;c"\n', {"t": {"c1": "a, b", "c2": "a;c"}}),
        ("AAAACCCC-1 a,b\n", {"column_2": {"AAAACCCC-1": "a,b"}}),
        ('"1"\t"AAAACCCC-1"\t"B"\n', {"column_3": {"AAAACCCC-1": "B"}}),
        ("Unnamed: 0,t\nc1,B\n", {"t": {"c1": "B"}}),
        ("16bp,t\nAAAACCCC-1,B\n", {"t": {"AAAACCCC-1": "B"}}),
        ("id2,cell.type\nc1,B\n", {"cell.type": {"c1": "B"}}),
        ("V1,B\nV2,T\n", {"column_2": {"V1": "B", "V2": "T"}}),
        ("barcode_1,B\nbarcode_2,T\n", {"column_2": {"barcode_1": "B", "barcode_2": "T"}}),
        ("V1,V2\nc1,B\n", {"V2": {"c1": "B"}}),
        ("cell,t\nc1,1.10\nc2,2.1\n", {"t": {"c1": "1.10", "c2": "2.1"}}),
        ("cell t\nc1 a,b\nc2 a,c\n", {"t": {"c1": "a,b", "c2": "a,c"}}),
        ("```csv\ncell,t,n\nc1,B,4\nc2,T,5\nTotal,,9\n```\n", {"t": {"c1": "B", "c2": "T"}, "n": {"c1": 4, "c2": 5}}),
        ("0,1\nc1,B\n", {"1": {"c1": "B"}}),
        ('\ufeff"t"\n"c1" "B"\n\ufeff"t"\n"c2" "T"\n', {"t": {"c1": "B", "c2": "T"}}),
    ],
)
def test_read_cell_table_infers_header_separator_and_dtypes(tmp_path, text, expected):
    (tmp_path / "cells.csv").write_bytes(text.encode())
    assert read_cell_table(tmp_path / "cells.csv").to_dict() == expected


@pytest.mark.parametrize(
    "text",
    [
        "track name=x\nbrowser hide all\n1\t1e+05\t100500\tHigh Signal\n",
        "peak\nchr1-100000-100500\n",
        "chr1_1e+05_100500\n",
        "1 100000 100500 exon,CpG\n",
        '"7"\t"chr1"\t100000\t100500\n',
        ",a,b,c\npeak_1,chr1,100000,100500\n",
        "7\t1\t100000\t100500\n",
        "1\t100000\t100500\t200000\n",
    ],
)
def test_read_bed_parses_format_variants(tmp_path, text):
    (tmp_path / "regions.bed").write_text(text)
    assert to_rows(read_bed(tmp_path / "regions.bed")) == [["chr1", 100_000, 100_500]]


def test_cicero_rds_and_csv_outputs_parse_identically(shared):
    rds_links, csv_links = (
        read_links(shared / f"data/cicero/conns_first1Mb_{name}") for name in ("saveRDS.rds", "write_csv.csv")
    )
    assert (len(rds_links), rds_links["coaccess"].isna().sum()) == (9394, 126)
    pd.testing.assert_frame_equal(rds_links, csv_links)
    pd.testing.assert_frame_equal(read_links(rds_links.rename(columns=str.upper).iloc[:, ::-1]), csv_links)


@pytest.mark.parametrize(
    ("read_file", "content", "message"),
    [
        (read_bed, b"chr1\t1\t5\n\nchr1\t9\t5\n", "table, line 3: .* start <= end, but found 'chr1 9 5'"),
        (read_bed, b"chr1\t5\n", "first row is 'chr1', '5'. Each row needs a contig, a start and an end"),
        (read_bed, b"chr1\t1\tx\nchr1\t1\t5\n", "line 1"),
        (read_bed, b"chr1\t1.000\t5.000\n", "line 1: expected a contig and integer"),
        (read_sizes, b"chr1\tNA\nchr2\t100\n", "line 1: expected a contig and its size"),
        (read_sizes, b"chr1\t100\nchr2\n", "line 2: expected a contig and its size"),
        (read_sizes, b"chr1\t100\nchr1\t200\n", "line 2: expected one size"),
        (read_links, b"Peak1,Peak2,coaccess\nchr1_1_5,chr1_7_9,high\n", "line 2: expected two peaks and a number"),
        (read_links, b"Peak1,Peak2\nchr1_1_5,chr1_7_9\n", "need the columns"),
        (read_cell_table, b"AAAC,B\nAAAC,T\n", "line 2: expected each barcode once"),
        (read_cell_table, b"AAAC,B\n,T\n", "line 2: expected a barcode"),
        (read_cell_table, b"barcode,type\nAAAC,B, naive\nTTTG,T\nGGGA,T\n", "line 2: expected 2 fields"),
        (read_cell_table, "AAAC,B\n".encode("utf-16"), "not UTF-8"),
        (read_cell_table, b"barcode,type\n", "no rows"),
        (read_cell_table, b"\n\n", "empty"),
        (read_cell_table, b"A" * 100_000, "longer than the limit"),
        (read_cell_table, b"A\n" * 50_000 + b"A" * 65_537 + b"\n", "line 50001 is longer than the limit"),
        (read_cell_table, b"barcode,t\nc1,B\nBarcode,type\n", "line 3: .* second header"),
        (read_cell_table, bz2.compress(b"c1,B\n")[:-9], "truncated"),
    ],
    ids=range(19),
)
def test_readers_report_cause_of_invalid_input(tmp_path, read_file, content, message):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_file(tmp_path / "table")


@pytest.mark.parametrize("header", ["Counts\n\npeak\ta\tb", "#peak\ta\tb", "# Counts\npeak\ta\tb"])
def test_dense_matrix_may_have_title_commented_header_and_total(tmp_path, header):
    (tmp_path / "a.tsv").write_text(f"{header}\nchr1:1-5\t1\t0\nchr1:7-9\t2\t3\nTotal\t3\t3\n")
    assert is_dense_table(tmp_path / "a.tsv")
    expected = {"chr1:1-5": {"a": 1, "b": 0}, "chr1:7-9": {"a": 2, "b": 3}}
    assert read_dense_table(tmp_path / "a.tsv").to_df().to_dict() == expected


def test_labels_that_differ_in_spaces_or_unicode_form_are_one_type(tmp_path):
    rows = ["barcode,cell_type", "AAAC-1,na\u00efve B", "TTTG-1,nai\u0308ve B", "GGGA-1,na\u00efve\u00a0B", "CCCA-1,"]
    (path := tmp_path / "labels.csv").write_text("\n".join(rows), encoding="utf-8")
    labels = read_cell_table(path)["cell_type"].cat
    assert (list(labels.categories), labels.codes.tolist()) == (["na\u00efve B"], [0, 0, 0, -1])
