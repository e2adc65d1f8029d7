"""Run the speed benchmarks sequentially: python benchmarks/run.py DIRECTORY [PART ...]

A peer runs only if its interpreter is given. Install each peer in a separate environment:

    python3.12 -m venv snap && snap/bin/pip install snapatac2 harmonypy
    python -m venv circe && circe/bin/pip install circe-py
    micromamba create -p ./seurat -c conda-forge r-seurat
"""

import argparse
import subprocess
import sys
from pathlib import Path

from measure import BENCHMARK_DIRECTORY, DIRECTORY_HELP

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, help=DIRECTORY_HELP)
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument("--snapatac2", metavar="PYTHON")
    parser.add_argument("--circe", metavar="PYTHON")
    parser.add_argument("--seurat", metavar="RSCRIPT")
    args = parser.parse_args()
    directory, snapatac2_arguments = args.directory, ["--snapatac2", args.snapatac2] if args.snapatac2 else []
    parts = {
        "transfer": ["transfer.py", directory, *snapatac2_arguments],
        "functions": ["functions.py", directory],
        "types": ["many_types.py", directory],
        "whole_body": ["whole_body.py", directory],
        "tenfold": ["tenfold.py", directory],
        "commands": ["commands.py", "commands", directory],
        "first_run": ["commands.py", "first-run", directory],
        "layout": ["commands.py", "layout"],
        "fragments": ["fragments.py", directory, "--variants", *snapatac2_arguments],
        "bam": ["bam.py", directory, *snapatac2_arguments],
        "coaccessibility": [
            "coaccessibility.py",
            "speed",
            directory,
            *(["--circe", args.circe] if args.circe else []),
        ],
        "genome": ["coaccessibility.py", "genome", directory],
        "atlas": ["coaccessibility.py", "atlas", directory],
        "genes": ["gene_activity.py", directory, *snapatac2_arguments],
        "rna": ["from_rna.py", directory, *(["--seurat", args.seurat] if args.seurat else [])],
        "markers": ["markers.py"],
        "scale": ["scale.py", directory],
    }
    if invalid_parts := set(args.parts) - set(parts):
        parser.error(f"invalid PART: {', '.join(invalid_parts)}. Expected any of {', '.join(parts)}.")
    directory.mkdir(parents=True, exist_ok=True)
    for part in args.parts or parts:
        script, *arguments = parts[part]
        print(f"\n## {part}", flush=True)
        subprocess.run([sys.executable, BENCHMARK_DIRECTORY / script, *arguments], check=True)
