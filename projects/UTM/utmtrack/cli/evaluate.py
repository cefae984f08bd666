import argparse
import json
from pathlib import Path

from ..errors import InputError
from .options import Commands


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("eval", help="score results against ground truth")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add(
        "ground_truth",
        type=Path,
        metavar="GROUND_TRUTH",
        help="a label file, a sequence, or a directory of either",
    )
    add("results", type=Path, metavar="RESULTS", help="a result file, or a directory of them")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--report", type=Path, metavar="FILE.html", help="also write an HTML report")
    add("--beside", type=Path, metavar="RESULTS", help="a second run to show in the report")


def run(args: argparse.Namespace) -> None:
    from ..evaluation.metrics import compute_scores, format_table, read_comparisons

    if args.beside and not args.report:
        raise InputError("--beside adds a run to the report, so it needs --report")
    comparisons = read_comparisons(args.ground_truth, args.results)
    scores = compute_scores(comparisons)
    print(json.dumps(scores, indent=2) if args.json else format_table(scores))
    if args.report:
        from ..evaluation.report import Run, write_report

        runs = [Run(str(args.results), comparisons, scores)]
        if args.beside:
            other_comparisons = read_comparisons(args.ground_truth, args.beside)
            runs.append(Run(str(args.beside), other_comparisons, compute_scores(other_comparisons)))
        write_report(args.report, runs)
