"""
Score a model on splits of SCENE-DETECTOR sequences. The backbone runs once for each scene, however
many detectors and variants there are.

    python benchmarks/accuracy.py datasets/lite/val --variant "TRACKER.REPORT_THRESHOLD 0.6"
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tabulate import tabulate

from utmtrack import Tracker
from utmtrack.cli.options import add_model_options, load_predictor, parse_names
from utmtrack.evaluation.metrics import COMBINED, Comparison, compute_scores
from utmtrack.inference.predictor import Predictor
from utmtrack.io.detection_file import DetectionFile
from utmtrack.io.files import write_atomically
from utmtrack.io.ground_truth import read_ground_truth
from utmtrack.io.mot_format import format_rows
from utmtrack.io.sequence import Sequence, find_sequences
from utmtrack.io.sources import BoxesOnlySequence, create_sequence_source
from utmtrack.pipeline.feature_cache import FeatureCache
from utmtrack.pipeline.offline import refine_offline

METRICS = ("HOTA", "DetA", "AssA", "MOTA", "IDF1", "IDSW")


def group_by_scene(split: Path, prefix: str = "") -> list[dict[str, Sequence]]:
    """Return the sequences, by detector, of each scene whose name has `prefix`."""
    scenes = defaultdict(dict)
    for sequence in find_sequences(split):
        scene, detector = sequence.name.rsplit("-", 1)
        if scene.startswith(prefix):
            scenes[scene][detector] = sequence
    return list(scenes.values())


def track_scene(
    predictor: Predictor,
    cache: FeatureCache,
    sequences: dict[str, Sequence],
    args: argparse.Namespace,
) -> Iterator[tuple[str, Comparison]]:
    """Yield the results on one scene, whose `sequences` are by detector, for each of `--boxes`."""
    for boxes in args.boxes or sequences:
        detector, _, every = boxes.partition("/")
        if detector not in (*sequences, "builtin", "truth"):
            continue
        sequence = sequences.get(detector, next(iter(sequences.values())))
        ground_truth = read_ground_truth(sequence.ground_truth_file, sequence.name)
        if detector == "builtin":
            tracker = Tracker(
                predictor,
                detector=detector,
                detect_every=int(every or 0) or None,
                classes=[args.class_name] if args.class_name else (),
            )
            detections = None
        else:
            tracker = Tracker(predictor, class_names=args.class_name and [args.class_name])
            detections = DetectionFile(sequence.detection_file, predictor.class_names, ())
        if detector == "truth":
            objects = ground_truth.table[ground_truth.classes >= 0]
            detections.frames, detections.rows = (
                objects.frames,
                np.c_[objects.boxes, objects.scores],
            )
        results = {boxes: cache.track(tracker, detections, int(every or 1))}
        if args.offline:
            steps = reversed(cache.get_steps(detections, int(every or 1)))
            results[f"{boxes} offline"] = refine_offline(tracker, results[boxes], steps)
        for name, tracks in results.items():
            yield name, Comparison(sequence.name, ground_truth, cache.convert_to_table(tracks))


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("splits", nargs="+", type=Path)
    add("--boxes", type=parse_names, help="detectors, builtin or truth; DPM/5 is every fifth frame")
    add("--boxes-only", action="store_true", help="track without the images")
    add("--class-name", help="of the supplied boxes or for builtin (default: the model's first)")
    add("--scene", default="", help="only the scenes whose name has this prefix")
    add("--variant", action="append", default=[], help="TRACKER or MODEL.MATCHER keys and values")
    add("--offline", action="store_true", help="also score after offline refinement")
    add("--save", type=Path, help="write the results to SAVE/SPLIT/")
    add_model_options(parser)
    return parser.parse_args(argv)


def measure_accuracy(
    argv: list[str] | None = None, metrics: tuple[str, ...] = METRICS
) -> list[tuple]:
    """Return rows of split, variant, boxes and `metrics`."""
    args = parse_arguments(argv)
    predictor = load_predictor(args, args.boxes_only)
    variants = {text: predictor.with_options(text.split()) for text in ["", *args.variant]}

    cells = defaultdict(list)
    for split in args.splits:
        for sequences in group_by_scene(split, args.scene):
            source = create_sequence_source(next(iter(sequences.values())))
            cache = FeatureCache.read(
                predictor, BoxesOnlySequence(source) if args.boxes_only else source
            )
            for text, variant in variants.items():
                for boxes, result in track_scene(variant, cache, sequences, args):
                    cells[split.name, text, boxes].append(result)
                    if args.save and not text and boxes in sequences:
                        table, path = result.results, args.save / split.name / f"{result.name}.txt"
                        rows = format_rows(table.frames, table.ids, table.boxes, table.scores)
                        write_atomically(path, rows.encode())
            del cache  # before the next one is read: it holds gigabytes

    return [
        (*key, *map(compute_scores(results)[COMBINED].get, metrics))
        for key, results in cells.items()
    ]


if __name__ == "__main__":
    headers = ("split", "variant", "boxes", *METRICS)
    print(tabulate(measure_accuracy(), headers, "pipe", floatfmt=".1f"))
