"""Gene tables and chain files at pinned URLs, downloaded on demand when the user provides none."""

from pathlib import Path
from typing import cast

import pandas as pd

from .._base.compressed import open_text
from .._base.download import fetch_file, get_or_build_cached_file
from .._tables.xdr import NA_INTEGER, read_r_objects
from .builds import Genome, get_named_genome
from .chain import read_chain
from .regions import normalize_contig

_ANNOTABLES_URL = "https://raw.githubusercontent.com/stephenturner/annotables/{}/data/{}.rda"
_NEW_COMMIT, _OLD_COMMIT = "d2e86c7e2ca024d332e0b77db208ae685f59a527", "897db3d5b916cc94ca04d756989350c3e8614f57"
# (commit, upstream name, cache name, SHA-256). The cache name is needed because both mouse builds share one upstream.
_GENE_TABLES = {
    "hg19": (_NEW_COMMIT, "grch37", "grch37", "09bf1a780c2be854b61dcdc676de4320452e338485966cd8c11b4b5ff9497a09"),
    "hg38": (_NEW_COMMIT, "grch38", "grch38", "3bc604e67fb1ae4fd51c47612c7dc38f936dd889905724803290e5ff39634c45"),
    "mm10": (_OLD_COMMIT, "grcm38", "grcm38", "b34e4912b7ab48d991032b43531f1d7b03bcb42ebb33b6391abfbe8797aa9158"),
    "mm39": (_NEW_COMMIT, "grcm38", "grcm39", "a2a24be672f70829ebf666a531621c201486c29f38fa883403c3c2a0c7d1c746"),
}
_GENE_COLUMNS = ("chr", "start", "end", "strand", "symbol", "ensgene", "entrez")
# Builds without a gene table, and the build whose genes are lifted to them.
_LIFTED_GENE_BUILDS = {"mm9": "mm10"}
_SPLICEAI_URL = (
    "https://raw.githubusercontent.com/broadinstitute/SpliceAI-lookup/d204c34d669fc498d1b17370fc6a4f3e5056bfdb"
)
_EASYLIFT_URL = "https://raw.githubusercontent.com/caleblareau/easyLift/8d96a62edd815fb120edb968673d307c8995b484"
# The inverse of hg38ToHg19 is ambiguous wherever hg38 has alternate haplotypes, such as the MHC, so both are pinned.
_CHAINS = {
    ("hg38", "hg19"): (
        f"{_SPLICEAI_URL}/hg38ToHg19.over.chain.gz",
        "3a055f690fbddadea2c4cc624f09dc3519f9001ebab2223a25bf377b1a4564b9",
    ),
    ("hg19", "hg38"): (
        f"{_SPLICEAI_URL}/hg19ToHg38.over.chain.gz",
        "e8c69eb412aae1989433afb7801ed12eaa859e7d644ca8efe498e7e1a17c5a6e",
    ),
    ("mm9", "mm10"): (
        f"{_EASYLIFT_URL}/inst/extdata/mm9_mm10.over.chain.gz",
        "3368aa2ad89cfdb2c4afa3ef7e8fda9eaa15a385ae92b0516a9f6d60f40aeafc",
    ),
}


def fetch_pinned_chain(source: Genome, target: Genome) -> Path | None:
    """Fetch UCSC's chain from ``source`` to ``target``, or return None if neither it nor its inverse is pinned."""
    if forward_chain := _CHAINS.get((str(source), str(target))):
        return fetch_file(*forward_chain)
    if reverse_chain := _CHAINS.get((str(target), str(source))):
        return get_or_build_cached_file(
            f"{source}-to-{target}-{reverse_chain[1][:8]}.chain",
            lambda path: _write_inverse_chain(fetch_file(*reverse_chain), path),
        )
    return None


def _write_inverse_chain(chain_path: Path, output_path: Path) -> None:
    with open_text(chain_path) as input_file, output_path.open("w") as output_file:
        for entry in input_file.read().split("chain ")[1:]:
            header, _, blocks = entry.partition("\n")
            score, *header_fields, chain_id = header.split()
            new_source, new_target = header_fields[5:], header_fields[:5]
            # Repeated (block size, source gap, target gap); the last block has no gaps.
            block_fields = blocks.split()
            if new_source[2] == "-":
                # The source must be on the + strand, so both strands are flipped. Reversing also swaps the gaps.
                for fields, strand in ((new_source, "+"), (new_target, "-")):
                    fields[2:] = strand, str(int(fields[1]) - int(fields[4])), str(int(fields[1]) - int(fields[3]))
                block_fields.reverse()
            else:
                block_fields[1::3], block_fields[2::3] = block_fields[2::3], block_fields[1::3]
            lines = ("\t".join(block_fields[start : start + 3]) for start in range(0, len(block_fields), 3))
            print(
                " ".join(["chain", score, *new_source, *new_target, chain_id]), *lines, "", sep="\n", file=output_file
            )


def fetch_pinned_genes(genome: Genome) -> Path:
    """Return a CSV file of the Ensembl genes of ``genome``, with 0-based starts."""
    source_build = _LIFTED_GENE_BUILDS.get(genome.name or "", genome.name)
    if source_build not in _GENE_TABLES:
        raise ValueError(
            "This needs the genes' positions. They can be downloaded for "
            f"{', '.join([*_GENE_TABLES, *_LIFTED_GENE_BUILDS])}, and the genome is {genome}. "
            "Pass genome=, or a GTF, GFF3 or table as genes=."
        )
    commit, upstream_name, cache_name, sha256 = _GENE_TABLES[source_build]
    is_lifted = source_build != genome.name

    def write_csv(path: Path) -> None:
        rda_path = fetch_file(_ANNOTABLES_URL.format(commit, upstream_name), sha256, f"{cache_name}.rda")
        data_frame = read_r_objects(rda_path)[upstream_name]
        table = pd.DataFrame({name: data_frame.get_column(name) for name in _GENE_COLUMNS})
        entrez_ids = table["entrez"].astype("Int32").mask(table["entrez"] == NA_INTEGER)
        # Of a gene's several Entrez ids, the lowest is the oldest; later ones are mostly read-through loci.
        table = table.assign(start=table["start"] - 1, entrez=entrez_ids.groupby(table["ensgene"]).transform("min"))
        if is_lifted:
            table = _lift_genes(table, get_named_genome(source_build), genome)
        table.to_csv(path, index=False)

    # The cached CSV loads five times faster than the .rda file, and needs no lifting.
    csv_name = f"genes-entrez-{genome.name if is_lifted else cache_name}-{sha256[:8]}.csv"
    return get_or_build_cached_file(csv_name, write_csv)


def _lift_genes(genes: pd.DataFrame, source: Genome, target: Genome) -> pd.DataFrame:
    """Lift the genes whose first and last bases map uniquely, in order, to one contig and strand of ``target``."""
    chain = read_chain(cast("Path", fetch_pinned_chain(source, target)))
    rows = []
    for contig, start, end, strand, *names in genes.itertuples(index=False):
        if (source_contig := normalize_contig(contig)) not in chain.source_sizes:
            continue
        match chain.lifter[source_contig][start], chain.lifter[source_contig][end - 1]:
            case [(target_contig, first, direction)], [(last_contig, last, last_direction)]:
                sign = 1 if direction == "+" else -1
                if (target_contig, direction) == (last_contig, last_direction) and sign * (last - first) >= 0:
                    rows.append((target_contig, min(first, last), max(first, last) + 1, sign * strand, *names))
    return pd.DataFrame(rows, columns=genes.columns)
