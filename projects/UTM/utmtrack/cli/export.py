import argparse
from pathlib import Path

from ..errors import InputError
from ..io.files import write_atomically
from .options import Commands, add_model_options, load_predictor, parse_count


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("export", help="write the backbone and RPN head as ONNX")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="FILE.onnx")
    add(
        "--size",
        nargs=2,
        type=parse_count,
        default=[608, 1088],
        metavar=("HEIGHT", "WIDTH"),
        help="of the input, multiples of 32 (default: 608 1088)",
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.output.suffix.lower() != ".onnx":
        raise InputError(f"{args.output}: the name must end in .onnx")
    if any(side % 32 for side in args.size):
        raise InputError(f"expected multiples of 32 as --size, got {args.size}")
    network = load_predictor(args)
    if not network.has_detector:
        raise InputError(f"{args.model}: only UTM models have a backbone and RPN head to export")
    import torch

    from ..export.backends import export_onnx
    from ..export.layers import DenseLayers

    example = torch.zeros(1, *args.size, 3, dtype=torch.uint8, device=network.device)
    write_atomically(args.output, export_onnx(DenseLayers(network.model, with_rpn=True), example))
