"""Options that several subcommands share."""

import argparse
import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import require_detectron2

if TYPE_CHECKING:
    from ..inference.predictor import Predictor
    from ..pipeline.summary.geometry import SceneGeometry

type Commands = argparse._SubParsersAction[argparse.ArgumentParser]


def parse_count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer >= 1, got {text}")
    return int(text)


def parse_rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a finite number > 0, got {text}")
    return float(text)


def parse_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        raise argparse.ArgumentTypeError(f"expected comma-separated names, got {text!r}")
    return names


def parse_numbers(text: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected comma-separated numbers, got {text!r}"
        ) from None


def add_geometry_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("lines, zones and metres (coordinates in pixels)")
    add = partial(group.add_argument, type=parse_numbers)
    add("--line", metavar="X1,Y1,X2,Y2", help="count crossings; may be repeated", action="append")
    add("--zone", metavar="X,Y,X,Y,...", help="dwell time in it; may be repeated", action="append")
    add("--ground", metavar="X1,Y1,...,X4,Y4", help="four points on the ground, in outline order")
    add(
        "--distances",
        metavar="D12,D23",
        help="in metres, if --ground is a rectangle; otherwise D12,D23,D34,D41,D13",
    )


def create_geometry(args: argparse.Namespace) -> "SceneGeometry":
    from ..pipeline.summary.geometry import SceneGeometry

    return SceneGeometry(args.line or (), args.zone or (), args.ground, args.distances)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--model", metavar="NAME", help="utm-lite (default), dman or a model file")
    group.add_argument(
        "--preset", choices=["fast", "default", "accurate"], help="how often the networks run"
    )
    group.add_argument("--config", type=Path, metavar="FILE", help="YAML that overrides settings")
    group.add_argument(
        "--set",
        nargs=2,
        action="extend",
        default=[],
        metavar=("KEY", "VALUE"),
        help="override one setting",
    )
    group.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    group.add_argument(
        "--backend", choices=["openvino", "torch"], help="default: openvino on a CPU"
    )


def load_predictor(args: argparse.Namespace, boxes_only: bool = False) -> "Predictor":
    require_detectron2()
    from ..checkpoint.options import read_options
    from ..inference import build

    options = read_options(args.config) if args.config else []
    return build.load_predictor(
        args.model, args.device, args.backend, options + args.set, args.preset, boxes_only
    )
