import argparse
from pathlib import Path

from ..errors import InputError
from .options import Commands, add_model_options, load_predictor


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("attention", help="draw a model's attention maps for one track")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a video, a directory of images or a sequence")
    add("tracks", type=Path, metavar="TRACKS", help="its results or ground truth, as MOT text")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help=".png, .jpg or .pdf")
    add("--id", type=int, help="of the track (default: the largest total box area)")
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..io.mot_format import check_tracks, read_table
    from ..io.sources import find_sources

    if args.output.suffix.lower() not in (".png", ".jpg", ".pdf"):
        raise InputError(f"{args.output}: expected a name that ends in .png, .jpg or .pdf")
    source, *other_sources = find_sources(args.source)
    if other_sources:
        raise InputError(f"{args.source}: expected one video, found {len(other_sources) + 1}")
    tracks, predictor = check_tracks(read_table(args.tracks)), load_predictor(args)
    from ..pipeline.attention import draw_attention

    args.output.parent.mkdir(parents=True, exist_ok=True)
    draw_attention(predictor, source, tracks, args.id, args.output)
