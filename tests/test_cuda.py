"""The GPU path against the CPU's. Without a GPU, `test_other_device.py` checks it on a mock."""

import warnings

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from scenes import make_linear_sequence
from utmtrack import InputError, Tracker

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def assert_same_tracks(gpu_tracks, cpu_tracks):
    """Compare sorted boxes: tracks of equal score may be numbered in another order."""
    gpu_tracks, cpu_tracks = (
        sorted(tracks.pred_boxes.tensor.tolist()) for tracks in (gpu_tracks, cpu_tracks)
    )
    assert len(gpu_tracks) >= 3
    np.testing.assert_allclose(gpu_tracks, cpu_tracks, atol=1)


def test_gpu_and_torch_back_end_are_the_default(network):
    assert (network.device.type, network.backend) == ("cuda", "torch")
    with pytest.raises(InputError, match="use torch"):
        Tracker(backend="openvino")


@pytest.mark.parametrize(
    ("model", "detector"), [("utm-lite", None), ("utm-lite", "builtin"), ("dman", None)]
)
def test_tracks_are_as_on_the_cpu_and_a_saved_state_moves_between_them(model, detector, tmp_path):
    gpu, cpu = (
        Tracker(model, fps=10, detector=detector, **options)
        for options in ({}, {"device": "cpu", "backend": "torch"})
    )
    for t, (frame, rows) in enumerate(make_linear_sequence(12)):
        gpu_tracks, cpu_tracks = (
            tracker.update(frame, None if detector else rows) for tracker in (gpu, cpu)
        )
        if t == 6:
            gpu.save(tmp_path / "gpu")
            cpu.save(tmp_path / "cpu")
            gpu.restore(tmp_path / "cpu")
            cpu.restore(tmp_path / "gpu")
    assert_same_tracks(gpu_tracks, cpu_tracks)
    assert sorted(gpu_tracks.ID.tolist()) == sorted(cpu_tracks.ID.tolist())


def test_run_heads_synchronizes_once(network):
    image, rows = make_linear_sequence(1)[0]
    frame = network.preprocess(image)
    boxes = rows[:, :4] * frame.scale
    first = network.run_heads(frame, boxes, boxes[:0], network.create_memory_bank().roi_features)
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        network.run_heads(frame, boxes, first.boxes, first.roi_features, refinement_steps=2)
        torch.cuda.set_sync_debug_mode("default")
    locations = [(w.filename, w.lineno) for w in caught if "called a sync" in str(w.message)]
    assert len(locations) == 1, locations


def test_detections_on_the_gpu_come_back_there_with_their_fields(utm_tracker):
    frame, rows = make_linear_sequence(1)[0]
    rows = torch.from_numpy(rows).cuda()
    detections = Instances(
        frame.shape[:2], pred_boxes=Boxes(rows[:, :4]), scores=rows[:, 4], row=rows
    )
    tracks = utm_tracker.update(frame, detections)
    assert len(tracks) == 3 and tracks.ID.is_cuda
    assert tracks.row.equal(rows[tracks.detection_index])
