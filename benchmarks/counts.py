"""
Missed and false crossings of three vertical lines, for result directories. Each counter is scored
against what it counts on the ground truth.

    python benchmarks/counts.py datasets/lite/mot17-val YOLOX RESULTS [RESULTS ...]
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import supervision as sv
from tabulate import tabulate

from utmtrack.evaluation.comparison import read_comparisons
from utmtrack.io.image_size import read_image_size
from utmtrack.io.mot_format import MotTable
from utmtrack.io.sequence import find_sequences
from utmtrack.pipeline.summary.regions import CountingLine, compute_anchors
from utmtrack.structures.boxes import compute_iou
from utmtrack.tracking.assignment import solve_assignment

LINE_POSITIONS = (0.25, 0.5, 0.75)  # as fractions of the width
# Two crossings agree if they have one direction, are this close in time, and their boxes overlap.
MAX_SECONDS, MIN_IOU = 1.0, 0.2


def find_crossings(
    table: MotTable, counter: str, x: float, size: tuple[int, int]
) -> Iterator[list]:
    """Yield the frame, the direction and the box of each crossing of the line at `x`."""
    line = CountingLine([x, 0, x, size[0]])
    # LineZone ignores a box that passes the line's ends, so its line extends past the image.
    zone = sv.LineZone(sv.Point(x, -size[0]), sv.Point(x, 2 * size[0]))
    for frame, rows in enumerate(table.get_frame_slices(table.frames.max())):
        ids, boxes = table[rows].ids, table[rows].boxes
        if counter == "LineZone":
            masks = zone.trigger(sv.Detections(boxes, tracker_id=ids))
            crossings = [(i, side) for side, mask in enumerate(masks) for i in ids[mask]]
        else:
            found = line.find_crossings(ids, boxes, compute_anchors(boxes, size))
            crossings = [(i, line.directions.index(direction)) for i, direction in found]
        yield from ([frame, side, *boxes[ids == i][0]] for i, side in crossings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path)
    parser.add_argument("detector")
    parser.add_argument("results", nargs="+", type=Path)
    args, rows = parser.parse_args(), []
    sequences = [s for s in find_sequences(args.split) if s.name.endswith(args.detector)]
    for results in args.results:
        for counter in ("UTM", "LineZone"):
            counts = Counter()
            for sequence in sequences:
                ((_, ground_truth, table),) = read_comparisons(sequence.directory, results)
                size = read_image_size(sequence)
                for position in LINE_POSITIONS:
                    expected, actual = (
                        np.reshape([*find_crossings(t, counter, position * size[1], size)], (-1, 6))
                        for t in (ground_truth.table[ground_truth.classes >= 0], table)
                    )
                    is_close = np.abs(expected[:, :1] - actual[:, 0]) <= MAX_SECONDS * sequence.fps
                    is_close &= expected[:, 1:2] == actual[:, 1]
                    ious = compute_iou(expected[:, 2:], actual[:, 2:])
                    count = len(solve_assignment(is_close * ious - MIN_IOU)[0])
                    counts.update(
                        all=len(expected), missed=len(expected) - count, false=len(actual) - count
                    )
            rows.append([results, counter, counts["all"], counts["missed"], counts["false"]])
    print(tabulate(rows, ["results", "counter", "crossings", "missed", "false"], "pipe"))


if __name__ == "__main__":
    main()
