"""Compares a tracker's output with the ground truth of a scene."""

import torch
from torchvision.ops import box_iou


def get_object_ids(tracks, rows):
    """Return the id of the track on each ground-truth box of `rows`, or None."""
    overlaps = box_iou(torch.tensor(rows[:, :4]).float(), tracks.pred_boxes.tensor)
    return [tracks.ID[row.argmax()].item() if (row > 0.5).any() else None for row in overlaps]


def summarize_tracks(tracks):
    return tracks.ID.tolist(), tracks.pred_boxes.tensor.tolist(), tracks.scores.tolist()


def assert_stable_ids(tracker, scene, get_detections=lambda index, rows: rows):
    """Assert one id for each object, from the fourth frame on. Return the last tracks."""
    ids = []
    for index, (frame, rows) in enumerate(scene):
        tracks = tracker.update(frame, get_detections(index, rows))
        ids.append(get_object_ids(tracks, rows))
    assert sorted(tracks.ID.tolist()) == list(range(1, len(rows) + 1))
    assert set(ids[-1]) == set(tracks.ID.tolist())
    assert all(frame_ids == ids[-1] for frame_ids in ids[3:])
    return tracks
