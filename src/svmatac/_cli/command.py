"""Base command class: validates output paths before running, and converts exceptions to one error message."""

import logging
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import click

from .._base.atomic import validate_output_path
from .._base.files.ownership import MODEL_FILE_KIND, configure_outputs
from .._base.files.termination import exit_on_termination

DATA_SUFFIXES = (".h5ad", ".h5mu")
TABLE_SUFFIXES = (".csv", ".tsv")
OVERWRITE_KEY = "svmatac.overwrite"
"""The key of ``--overwrite`` in ``click.Context.meta``."""
_INPUT_MEMBER_PATTERN = re.compile(r"\.mtx|\.bam$|(barcode|feature|peak|gene|region)s\.(tsv|csv|txt|bed)")


class OutputPath(click.Path):
    """Click type for an output file with one of ``suffixes``; without suffixes, a model file."""

    def __init__(self, *suffixes: str) -> None:
        super().__init__(path_type=Path, readable=False)
        self.name, self.suffixes = "file", suffixes
        self.kind = None if suffixes else MODEL_FILE_KIND

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        """Validate the suffix and writability at parse time, before any computation."""
        path = Path(value).expanduser()
        if self.suffixes and path.suffix.lower() not in self.suffixes:
            self.fail(f"{value} must end in {' or '.join(self.suffixes)}.", param, ctx)
        try:
            validate_output_path(path, overwrite=True)
        except OSError as error:
            self.fail(str(error), param, ctx)
        return path


class BaseCommand(click.Command):
    """Command that rejects outputs that would overwrite an input, and rewrites library messages for the CLI."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reject a repeated output option, of which click would keep only the last value."""
        _, _, given_params = self.make_parser(ctx).parse_args(list(args))
        for param in given_params:
            if (isinstance(param.type, OutputPath) or "-o" in param.opts) and given_params.count(param) > 1:
                raise click.UsageError(f"{param.opts[-1]} takes one output, but was given more than once.", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        """Run the command. If ``SVMATAC_DEBUG`` is set, exceptions propagate with their traceback."""
        from .._base.log import add_exclusions_to_errors

        logger, handler = logging.getLogger("svmatac"), _EchoHandler(ctx)
        logger.addHandler(handler)
        try:
            with (
                exit_on_termination(),
                configure_outputs(str(self.name), overwrite=ctx.meta.get(OVERWRITE_KEY, False)),
                add_exclusions_to_errors(),
                warnings.catch_warnings(),
            ):
                check_outputs(ctx)
                # FutureWarnings concern library APIs, which a CLI user cannot act on.
                warnings.simplefilter("ignore", FutureWarning)
                super().invoke(ctx)
        except (ValueError, KeyError, TypeError, OSError, ImportError, MemoryError) as error:
            if os.environ.get("SVMATAC_DEBUG") or isinstance(error, BrokenPipeError):
                raise
            message = error.args[0] if isinstance(error, KeyError) and error.args else error
            raise click.ClickException(_format_cli_message(str(message) or type(error).__name__, ctx)) from error
        finally:
            logger.removeHandler(handler)


def check_outputs(ctx: click.Context, derived_outputs: Sequence[Path] = ()) -> None:
    """Raise an error if an output is an input, another output, or a file that may not be replaced.

    ``derived_outputs`` are the outputs that no option names.
    """
    outputs: list[tuple[Path, str | None]] = [(path, None) for path in derived_outputs]
    inputs: list[Path] = []
    for param in ctx.command.params:
        value = ctx.params.get(str(param.name))
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, Path) and isinstance(param.type, OutputPath):
                outputs.append((item, param.type.kind))
            elif isinstance(item, str | Path):
                inputs.append(Path(item).expanduser().resolve())
    resolved_outputs = [path.resolve() for path, _ in outputs]
    for output in resolved_outputs:
        if resolved_outputs.count(output) > 1:
            raise ValueError(f"{output} is the path of two outputs. Give each output a different path.")
        if any(_is_part_of_input(output, path) for path in inputs if os.path.exists(path)):  # noqa: PTH110
            raise ValueError(f"{output} is an input, and is never overwritten. Choose another output path.")
    for path, kind in outputs:
        validate_output_path(path, kind)


def _format_cli_message(message: str, ctx: click.Context) -> str:
    """Replace keywords (``genome=``) with flags (``--genome``) of the current command, or else of ``bin``."""
    message = message.replace("check_genome=False", "--no-check-genome")
    message = re.sub(r"pp\.bin_(fragments|bam)( and pp\.bin_bam)?", "svmatac bin", message)
    message = _replace_keywords_with_flags(message, ctx.command)
    bin_command = cast(click.Group, ctx.find_root().command).commands["bin"]
    bin_message = _replace_keywords_with_flags(message, bin_command)
    return message if message == bin_message else f"{bin_message} For that, run 'svmatac bin' first."


def _replace_keywords_with_flags(message: str, command: click.Command) -> str:
    flags = {param.name: param.opts[-1] for param in command.params if isinstance(param, click.Option)}
    keyword_pattern = r"(?<![\w/'-])(\w+)=(?:True|\([\w, ]+\))?(?=[\s.,;:)]|$)|(?<=\s)([a-z]+_[a-z]+)(?=\.$)"
    return re.sub(keyword_pattern, lambda match: flags.get(match[1] or match[2], match[0]), message)


def _is_part_of_input(output: Path, input_path: Path) -> bool:
    """Return whether ``output`` is ``input_path`` or part of its zarr store, Cell Ranger directory or BAM directory."""
    if any((input_path / marker).is_file() for marker in (".zgroup", "zarr.json")):
        return input_path in output.parents
    if input_path.is_dir():
        from .._matrix.cell_ranger import find_cell_ranger_cell_table, resolve_cell_ranger_data

        if output == find_cell_ranger_cell_table(input_path):
            return True
        input_path = resolve_cell_ranger_data(input_path)
    directory = input_path.parent if ".mtx" in input_path.suffixes else input_path
    is_member = output.parent == directory and bool(_INPUT_MEMBER_PATTERN.search(output.name))
    return output.exists() and (output.samefile(input_path) or is_member)


class _EchoHandler(logging.Handler):
    """Logging handler that prints library warnings with CLI flags in place of keywords."""

    def __init__(self, ctx: click.Context) -> None:
        super().__init__()
        self._ctx = ctx

    def emit(self, record: logging.LogRecord) -> None:
        # Commands print the verdict at the end of their output.
        if not (message := record.getMessage()).startswith("Verdict:"):
            click.echo(_format_cli_message(message, self._ctx), err=True)
