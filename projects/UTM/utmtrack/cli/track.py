"""`utm track`."""

import argparse
import os
from contextlib import nullcontext
from pathlib import Path

from ..errors import InputError, require_detectron2
from .options import (
    Commands,
    add_geometry_options,
    add_model_options,
    create_geometry,
    load_predictor,
    parse_count,
    parse_names,
    parse_rate,
)


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("track", help="track the objects in videos")
    parser.set_defaults(run=run)
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a video, a directory of images, a MOTChallenge sequence, a directory tree of those, "
        "a URL or a webcam's index",
    )
    add("--fps", type=parse_rate, help="of an image sequence (default: seqinfo.ini's, or 30)")

    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="gets NAME.txt, MOT format")
    add("--video", action="store_true", help="also write NAME.mp4, with boxes, ids and trails")
    add(
        "--format",
        choices=["csv", "jsonl", "cvat", "dataset", "summary"],
        action="append",
        default=[],
        help="also write this format; may be repeated",
    )
    add(
        "--gallery",
        type=Path,
        metavar="FILE",
        help="identities across videos, for the column global_id; is created or extended",
    )
    add("--offline", action="store_true", help="join, fill and smooth tracks, using future frames")
    add("--overwrite", action="store_true", help="replace earlier results")

    group = parser.add_argument_group("detections (default: det/det.txt, or else a detector)")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--detections",
        type=Path,
        metavar="FILE",
        help="MOT text, CSV, JSON Lines, COCO JSON, a CVAT archive or a directory of YOLO labels",
    )
    add(
        "--detector",
        metavar="NAME",
        help="builtin, a model-hub detector, a directory of one, or a Detectron2 config",
    )
    add = group.add_argument
    add("--detector-weights", metavar="FILE", help="for a Detectron2 config")
    add("--detect-every", type=parse_count, metavar="K", help="take detections on one frame in K")
    add("--sparse", action="store_true", help="a frame without rows is unlabelled, not empty")
    add("--boxes-only", action="store_true", help="track the supplied boxes without the images")
    add(
        "--classes",
        type=parse_names,
        default=[],
        metavar="A,B",
        help="class names to track, or all",
    )
    add_geometry_options(parser)
    add_model_options(parser)


def _check_options(args: argparse.Namespace) -> None:
    """Raise InputError for options that would have no effect."""
    is_config = Path(args.detector or "").suffix.lower() in (".yaml", ".yml", ".py")
    if args.detector_weights and not is_config:
        raise InputError(
            "--detector-weights has no effect without a Detectron2 config as --detector"
        )
    if args.sparse and args.detector:
        raise InputError("--sparse has no effect with --detector; it is for a detection file")
    unused = {
        "--detector": args.detector,
        "--device": args.device,
        "--backend": args.backend,
        "--gallery": args.gallery,
        "--preset": args.preset,
    }
    for name, value in unused.items():
        if args.boxes_only and value:
            raise InputError(f"{name} has no effect with --boxes-only, which runs no network")
    if args.gallery and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("--gallery needs one process; run it without torchrun")
    for key in args.set[::2]:
        if key.startswith("TRACKER.OFFLINE.") and not args.offline:
            raise InputError(f"--set {key} has no effect without --offline")
        if key.startswith(("SOLVER.", "DATASETS.", "DATALOADER.")):
            raise InputError(f"--set {key} has no effect: it is a training setting")


def _select_formats(args: argparse.Namespace) -> list[str]:
    from ..pipeline.summary import FILE_NAMES

    formats = ["mot", *(name for name in args.format if name != "summary")]
    if args.gallery and "jsonl" not in formats:
        formats.append("csv")  # MOT text has no column for global_id
    if "summary" in args.format or args.line or args.zone or args.ground:
        formats += FILE_NAMES
    return list(dict.fromkeys(formats + ["video"] * args.video))


def run(args: argparse.Namespace) -> int:
    from ..io.sources import BoxesOnlySequence, ImageDirectory, find_sources

    _check_options(args)
    geometry = create_geometry(args)
    sources = [source for text in args.sources for source in find_sources(text, args.fps)]
    if args.fps and not any(isinstance(source, ImageDirectory) for source in sources):
        raise InputError("--fps has no effect: it is for image sequences; a video has timestamps")
    if args.boxes_only and not (args.video or "dataset" in args.format):
        sources = [BoxesOnlySequence(s) if isinstance(s, ImageDirectory) else s for s in sources]
    require_detectron2()
    from ..engine.launch import torchrun_group
    from ..pipeline.runner import JobRunner
    from ..tracking.gallery import Gallery

    with (
        torchrun_group("gloo"),
        Gallery(args.gallery) if args.gallery else nullcontext() as gallery,
    ):
        runner = JobRunner(
            load_predictor(args, args.boxes_only),
            args.output,
            formats=_select_formats(args),
            geometry=geometry,
            gallery=gallery,
            detections=args.detections,
            detector=args.detector,
            detector_weights=args.detector_weights,
            detect_every=args.detect_every,
            sparse=args.sparse,
            classes=args.classes,
            offline=args.offline,
            overwrite=args.overwrite,
        )
        return 0 if runner.run(sources) else 1
