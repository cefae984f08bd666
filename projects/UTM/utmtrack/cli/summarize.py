"""`utm summarize`."""

import argparse
import logging
from pathlib import Path

from ..errors import InputError
from .options import Commands, add_geometry_options, create_geometry, parse_rate

logger = logging.getLogger(__name__)


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser(
        "summarize", help="count crossings; measure distances and dwell times"
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("result", type=Path, metavar="RESULT", help="one video's tracks: CSV, JSON Lines or MOT")
    add(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="gets tracks.csv, counts.csv and summary.html",
    )
    add("--video", metavar="SOURCE", help="the tracked video or directory of images, for the crops")
    add("--fps", type=parse_rate, help="for a RESULT without a time column")
    add("--overwrite", action="store_true", help="replace an earlier summary")
    add_geometry_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..pipeline.summary import FILE_NAMES
    from ..pipeline.summary.result_file import summarize_file
    from ..pipeline.summary.writer import save_summary

    geometry = create_geometry(args)
    paths = {name: args.output / name for name in FILE_NAMES}
    for path in filter(Path.exists, paths.values()):
        if args.result.exists() and path.samefile(args.result):
            raise InputError(f"{path} is an input and would be overwritten; choose another -o")
        if not args.overwrite:
            raise InputError(f"{path} exists; pass --overwrite to replace it, or choose another -o")
    summary = summarize_file(args.result, geometry, args.video, args.fps)
    save_summary(summary, paths)
    logger.info(
        f"Wrote {', '.join(map(str, paths.values()))} "
        f"(tracks: {len(summary.records)}, crossings: {len(summary.crossings)})"
    )
