import argparse
from pathlib import Path

from .options import Commands


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("submit", help="check results and pack them for MOTChallenge")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add(
        "sequences",
        type=Path,
        nargs="+",
        metavar="SEQUENCES",
        help="directories of sequences, or a benchmark directory with train/ and test/",
    )
    add("results", type=Path, metavar="RESULTS", help="the output directory of `utm track`")
    add("-o", "--output", type=Path, required=True, metavar="FILE.zip")


def run(args: argparse.Namespace) -> None:
    from ..evaluation.submission import write_submission

    count = write_submission(args.sequences, args.results, args.output)
    print(f"Wrote {count} sequences to {args.output}")
