"""Batches of training examples."""

from collections.abc import Sequence

import numpy as np

from ...modeling.association import AssociationExample


def collate_examples(
    examples: Sequence[AssociationExample[np.ndarray]],
) -> AssociationExample[np.ndarray]:
    """Join the examples' graphs into one, whose components are the frames."""
    graphs, assignments, targets = zip(*examples, strict=True)
    graph, assignment, target = (
        type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
        for parts in (graphs, assignments, targets)
    )
    detections, tracklets, pairs, rows = np.array(
        [
            (
                len(g.detection_frames),
                len(g.tracklet_frames),
                len(g.pair_tracklets),
                len(a.row_tracklets),
            )
            for g, a in zip(graphs, assignments, strict=True)
        ]
    ).T
    frames = np.arange(len(examples))
    graph.detection_frames[:] = frames.repeat(detections)
    graph.tracklet_frames[:] = frames.repeat(tracklets)
    for indices, counts, repeats in [
        (graph.pair_detections, detections, pairs),
        (graph.pair_tracklets, tracklets, pairs),
        (assignment.row_detections, detections, rows),
        (assignment.row_tracklets, tracklets, rows),
    ]:
        indices += (counts.cumsum() - counts).repeat(repeats) * (indices >= 0)
    return AssociationExample(graph, assignment, target)
