"""`utm tune`."""

import argparse
from pathlib import Path

from ..errors import InputError
from .options import Commands, add_model_options, load_predictor, parse_count


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("tune", help="search the tracker's settings on labelled videos")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA", help="a sequence with gt/gt.txt, or a directory of them")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="YAML, for --config")
    add("--trials", type=parse_count, default=40, help="default: %(default)s")
    add("--frames", type=parse_count, default=800, help="over all sequences (default: %(default)s)")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.output.exists():
        raise InputError(f"{args.output} exists; delete it or choose another -o")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    predictor = load_predictor(args)
    import yaml

    from ..pipeline.tuning import tune_settings

    settings = tune_settings(predictor, args.data, args.trials, args.frames)
    args.output.write_text(yaml.safe_dump(settings))
