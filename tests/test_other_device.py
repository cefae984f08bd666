"""Tensor placement and host-device synchronizations, on a mock GPU."""

import copy

import numpy as np
import pytest
import torch

from model_helpers import build_tiny_model, compute_losses, make_clip
from other_device import DEVICE, OtherDevice
from scenes import make_linear_sequence
from utmtrack import Tracker
from utmtrack.inference.build import build_predictor, load_predictor
from utmtrack.inference.predictor import ObjectCrop


@pytest.fixture
def device(monkeypatch):
    # `torch.as_tensor` with a device bypasses the dispatch mode.
    as_tensor = torch.as_tensor
    monkeypatch.setattr(
        torch,
        "as_tensor",
        lambda data, dtype=None, device=None: as_tensor(data, dtype=dtype).to(device),
    )
    return OtherDevice()


def load_cpu_predictor(model):
    return load_predictor(model, "cpu", "torch", ["INPUT.MIN_SIZE_TEST", 192])


def copy_to_device(predictor):
    return build_predictor(predictor.cfg, copy.deepcopy(predictor.model).to(DEVICE))


@pytest.mark.parametrize("model", ["utm-lite", "dman"])
def test_tracks_saved_state_and_attention_equal_those_on_the_cpu(device, model, tmp_path):
    def run_predictor(predictor):
        tracker = Tracker(predictor, fps=5)
        for t, (image, rows) in enumerate(make_linear_sequence(4)):
            tracks = tracker.update(image, rows[t == 2 :])
            tracker.save(tmp_path / "state")
            tracker.restore(tmp_path / "state")
        crop = ObjectCrop(frame := predictor.preprocess(image), rows[:1, :4] * frame.scale)
        _, attention_maps, _ = predictor.explain(crop, [crop, crop])
        return [tracks.ID, tracks.pred_boxes.tensor, attention_maps[0][2]]

    predictor = load_cpu_predictor(model)
    with torch.inference_mode():
        expected = run_predictor(predictor)
        with device:
            actual = run_predictor(copy_to_device(predictor))
    assert len(expected[0]) == 3
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0.01)


def test_heads_and_memory_synchronize_once_for_each_frame(device):
    predictor, (image, rows) = load_cpu_predictor("utm-lite"), make_linear_sequence(1)[0]
    with torch.inference_mode(), device:
        predictor = copy_to_device(predictor)
        predictor.run_backbone([frame := predictor.preprocess(image)])
        boxes, memory = rows[:, :4] * frame.scale, predictor.create_memory_bank()
        slots = memory.allocate(len(boxes), np.zeros(0, int))
        device.synchronizations.clear()
        outputs = predictor.run_heads(
            frame, boxes, boxes, memory.get_roi_features(slots), refinement_steps=2
        )[np.arange(len(boxes))]
        memory.update(slots, outputs.embeddings, outputs.roi_features, outputs.visibility)
        assert outputs.roi_features.device == DEVICE
    assert len(device.synchronizations) == 1


def test_training_operations_and_synchronizations_do_not_grow_with_the_batch(device):
    model, counts = build_tiny_model(), []
    with device:
        model.to(DEVICE)
    # The first iteration includes one-time work, and its axes of length 1 save a copy.
    for clip_count in (2, 4, 8):
        clips = [make_clip(seed, identities_only=seed % 2 == 1) for seed in range(clip_count)]
        with OtherDevice() as counter:
            sum(compute_losses(model, clips).values()).backward()
        counts.append((counter.operation_count, len(counter.synchronizations)))
    assert counts[1] == counts[2]
