from inspect import signature
from pathlib import Path
from typing import Any

import click

import svmatac as sv

from . import options as shared_options
from .command import DATA_SUFFIXES, BaseCommand, OutputPath

_READ_OPTIONS = {"barcodes", "min_fragments", "peaks"}
_OPTIONS_BY_INPUT_KIND = {
    "matrix": {"chain", "full_grid", "layer"},
    "fragments": _READ_OPTIONS,
    "bam": _READ_OPTIONS | {"barcode_tag", "barcode_regex", "one_cell_per_file", "min_mapq", "shift"},
}


@click.command("bin", cls=BaseCommand)
@click.argument("inputs", type=shared_options.INPUT_PATH, nargs=-1, required=True)
@click.option("-o", "--output", type=OutputPath(*DATA_SUFFIXES), required=True, help="The .h5ad or .h5mu to write.")
@shared_options.genome
@shared_options.bin_size
@shared_options.blacklist
@click.option("--sample", "samples", multiple=True, metavar="NAME", help="One for each input. [default: file name]")
@shared_options.barcodes
@click.option(
    "--min-fragments",
    type=click.IntRange(min=0),
    metavar="N",
    help="For fragments and BAM: exclude cells with fewer fragments. [default: 200, or 0 for listed cells]",
)
@click.option(
    "--peaks", type=shared_options.INPUT_FILE, help="For fragments and BAM: a BED file to use instead of bins."
)
@click.option("--barcode-tag", metavar="TAG", help="For BAM: the tag that holds the barcode. [default: CB]")
@click.option("--barcode-regex", metavar="REGEX", help="For BAM: its first group captures the barcode in a read name.")
@click.option("--one-cell-per-file", is_flag=True, default=None, help="For BAM: treat each file as one cell.")
@click.option("--min-mapq", type=click.IntRange(min=0), metavar="N", help="For BAM: the minimum MAPQ. [default: 30]")
@click.option("--shift", type=(int, int), metavar="N N", help="For BAM: the Tn5 shift of each strand. [default: 4 -5]")
@shared_options.chain
@click.option("--full-grid", is_flag=True, default=None, help="For a matrix: keep every bin of the genome.")
@shared_options.overwrite
@shared_options.common
def bin_command(inputs: tuple[Path, ...], output: Path, samples: tuple[str, ...], **options: Any) -> None:
    """Convert fragments, BAM files or peaks to bins.

    INPUTS are fragments files, BAM files or a directory of them, or one matrix: .h5ad, .h5mu, .zarr, Cell Ranger's .h5
    or matrix directory, or .rds. Cells of several files are named sample#barcode.

    \b
      svmatac bin fragments.tsv.gz --genome hg38 --barcodes barcodes.tsv -o bins.h5ad
      svmatac bin a/fragments.tsv.gz b/fragments.tsv.gz --sample a --sample b -o bins.h5ad
      svmatac bin bams/ --one-cell-per-file -o bins.h5ad
    """
    from .._matrix.cell_ranger import find_cell_ranger_cell_table, resolve_cell_ranger_data
    from ..pp._bin_peaks import bin_peaks_lazily
    from .inputs import detect_input_kind, load_input
    from .outputs import is_matrix_output, write_data

    is_matrix_output(output)  # Raises ImportError before binning if the output needs mudata.
    kind, *other_kinds = {detect_input_kind(path) for path in inputs}
    if other_kinds or (kind == "matrix" and (len(inputs) > 1 or samples)):
        raise ValueError("INPUTS must be fragments files, or BAM files, or one matrix without --sample.")
    if samples and not len(samples) == len(set(samples)) == len(inputs):
        raise ValueError(f"Pass one unique --sample for each of the {len(inputs)} input files; got {list(samples)}.")
    if not samples and len({path.name for path in inputs}) < len(inputs):
        raise ValueError("Several INPUTS have the same file name. Name each with --sample.")
    arguments = shared_options.drop_unset_options(options)
    kind_specific_options = set().union(*_OPTIONS_BY_INPUT_KIND.values())
    if inapplicable_options := sorted(kind_specific_options.intersection(arguments) - _OPTIONS_BY_INPUT_KIND[kind]):
        raise ValueError(f"{inapplicable_options[0]}= does not apply to {kind} input.")
    if kind == "matrix":
        bound_arguments = signature(sv.pp.bin_peaks).bind(load_input(inputs[0], options), **arguments)
        bound_arguments.apply_defaults()
        matrix, bins = bin_peaks_lazily(**bound_arguments.arguments)
    else:
        if len(inputs) == 1 and (cell_table_path := find_cell_ranger_cell_table(inputs[0])):
            arguments.setdefault("barcodes", cell_table_path)
        inputs = tuple(map(resolve_cell_ranger_data, inputs))
        files: Any = dict(zip(samples, inputs, strict=True)) if samples else inputs if len(inputs) > 1 else inputs[0]
        matrix, bins = None, (sv.pp.bin_bam if kind == "bam" else sv.pp.bin_fragments)(files, **arguments)
    write_data(bins, output, options["mod"], matrix)
    click.echo(f"{bins.n_obs:,} cells x {bins.n_vars:,} {'peaks' if 'peaks' in arguments else 'bins'}")
