"""
How often a person keeps their id across an occlusion (visibility under 0.1) or an absence.

    python benchmarks/gaps.py datasets/lite/val YOLOX RESULTS [RESULTS ...]
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tabulate import tabulate

from utmtrack.evaluation.events import UNTRACKED, find_events
from utmtrack.evaluation.metrics import Comparison, read_comparisons
from utmtrack.io.sequence import find_sequences

BIN_EDGES = (0.5, 1, 3)  # seconds
SIDE_SECONDS = 1.0  # how near to a gap the person must be tracked, before and after


def classify_gaps(comparison: Comparison, fps: float) -> Iterator[tuple[float, str]]:
    """Yield each gap's length, and "kept", "untracked" on a side, or "switched"."""
    events, ground_truth = find_events(comparison), comparison.ground_truth
    is_visible = ground_truth.visibility[events.rows] >= 0.1
    rows, result_rows = events.rows[is_visible], events.result_rows[is_visible]
    times, people = ground_truth.table.frames[rows] / fps, ground_truth.table.ids[rows]
    is_tracked, ids = result_rows != UNTRACKED, np.append(comparison.results.ids, -1)[result_rows]
    for person in np.unique(people):
        is_person = people == person
        for start, end in zip(times[is_person], times[is_person][1:], strict=False):
            if (seconds := end - start - 1 / fps) < BIN_EDGES[0]:
                continue
            before = ids[is_person & is_tracked & (times <= start) & (times > start - SIDE_SECONDS)]
            after = ids[is_person & is_tracked & (times >= end) & (times < end + SIDE_SECONDS)]
            if not len(before) or not len(after):
                yield seconds, "untracked"
                continue
            first, second = (np.bincount(side).argmax() for side in (before, after))
            is_stolen = ~is_person & is_tracked & (ids == first) & (times > start) & (times < end)
            yield seconds, "kept" if first == second and not is_stolen.any() else "switched"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path)
    parser.add_argument("detector")
    parser.add_argument("results", nargs="+", type=Path)
    args = parser.parse_args()
    table = []
    for results in args.results:
        outcomes = defaultdict(list)
        for sequence in find_sequences(args.split):
            if sequence.name.endswith(args.detector):
                (comparison,) = read_comparisons(sequence.directory, results)
                for seconds, outcome in classify_gaps(comparison, sequence.fps):
                    outcomes[np.digitize(seconds, BIN_EDGES)].append(outcome)
        groups = [outcomes[1], outcomes[2], outcomes[3], [v for g in outcomes.values() for v in g]]
        failed = [f"{len(group) - group.count('kept')} of {len(group)}" for group in groups]
        table.append([str(results), *failed, groups[-1].count("untracked")])
    print(
        tabulate(
            table, ["failed", "0.5 to 1 s", "1 to 3 s", "over 3 s", "all", "untracked"], "pipe"
        )
    )


if __name__ == "__main__":
    main()
