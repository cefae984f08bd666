"""The crops, the backbone that runs on them, its file and its distillation."""

import runpy
import sys

import numpy as np
import pytest
import torch
from detectron2.modeling import build_model
from safetensors.torch import load_file

from scenes import ROOT, make_linear_sequence, render_frame
from utmtrack import InputError, Tracker, model_zoo
from utmtrack.checkpoint.crop_backbone import DEFAULT_NAME, find_crop_backbone, save_crop_backbone
from utmtrack.inference.build import build_predictor, load_predictor
from utmtrack.inference.utm_predictor import CROP_BATCH_SIZE
from utmtrack.modeling.distillation import build_crop_model
from utmtrack.modeling.pooler import CropFeatures, GatherPooler, pool_rois
from utmtrack.structures.boxes import compute_iou
from utmtrack.structures.crops import CROP_EXTENT, MAX_BOX_EXTENT, CropLayout


@pytest.fixture(scope="module")
def predictor():
    return load_predictor(None, "cpu", "torch")


def sample_boxes(seed, count):
    rng = np.random.default_rng(seed)
    corners, sizes = rng.uniform(0, 200, (count, 2)), np.exp(rng.uniform(1, 6, (count, 2)))
    return np.hstack([corners, corners + sizes])


def run_heads(predictor, image, boxes):
    frame, features = predictor.preprocess(image), predictor.create_memory_bank().roi_features
    outputs = predictor.run_heads(frame, boxes * frame.scale, np.zeros((0, 4)), features)
    outputs.boxes /= frame.scale
    return outputs


@pytest.mark.parametrize("seed", range(5))
def test_each_box_is_inside_the_margins_of_its_crop_and_near_copies_share_it(seed):
    boxes = sample_boxes(seed, 6)
    boxes = np.vstack([boxes, boxes + 0.2])
    scales, offsets, indices = CropLayout.from_boxes(boxes)
    assert indices[:6].tolist() == indices[6:].tolist()
    for box, index in zip(boxes, indices, strict=True):
        corners = box.reshape(2, 2) * scales[index] + offsets[index]
        assert (np.abs(corners - CROP_EXTENT / 2) <= MAX_BOX_EXTENT / 2 + 1e-6).all()


@pytest.mark.parametrize("height", [10, 70, 170, 330])
def test_crop_pixels_show_the_points_that_the_layout_maps_to_them(height):
    y, x = np.mgrid[:511, :509]
    image = np.dstack([x // 2, y // 2, np.full_like(x, 255)]).astype(np.uint8)
    layout = CropLayout.from_boxes(np.array([[200.0, 90, 200 + height / 3, 90 + height]]))
    (crop,) = layout.extract_crops(image, (0, 0, 0))
    for row, column in [(15, 10), (48, 32), (80, 50)]:
        point = (np.array([column, row]) + 0.5 - layout.offsets[0]) / layout.scales[0]
        np.testing.assert_allclose(crop[row, column, :2], point / 2 - 0.5, atol=1.1)


def test_pooling_from_crops_samples_the_image_coordinates_of_each_box():
    boxes = sample_boxes(0, 8)
    layout = CropLayout.from_boxes(np.vstack([boxes, boxes]))
    centers = 8 * np.stack(np.meshgrid(np.arange(8), np.arange(12))) + 4
    coordinates = (centers - layout.offsets[:, :, None, None]) / layout.scales[:, :, None, None]
    features = CropFeatures.from_layout(torch.from_numpy(coordinates).float(), layout)
    rois = torch.from_numpy(np.vstack([boxes, boxes])).float()
    pooled = pool_rois(GatherPooler((1, 1), 1 / 8, 2), [features], rois, torch.zeros(16).long())
    torch.testing.assert_close(pooled.flatten(1), (rois[:, :2] + rois[:, 2:]) / 2)


def test_shipped_crop_backbone_refines_scores_and_tells_people_apart(network):
    assert network.crop_backbone is not None
    first, rows = make_linear_sequence(1)[0]
    second, moved_rows = render_frame({0: (500, 300), 1: (100, 330), 2: (300, 150)})
    loose_boxes = np.vstack([rows[:, :4] + [-9, -6, 12, 16], [[400, 450, 440, 550]]])
    outputs = run_heads(network, first, loose_boxes)
    before, after = (compute_iou(x, rows[:, :4]).diagonal() for x in (loose_boxes, outputs.boxes))
    assert (after > before + 0.05).all()
    moved = run_heads(network, second, moved_rows[:, :4])
    assert moved.scores.mean() > 0.5 and moved.scores.min() > outputs.scores[3]
    assert (moved.embeddings @ outputs.embeddings.T).argmax(axis=1).tolist() == [0, 1, 2]


def test_outputs_of_a_box_do_not_depend_on_the_other_crops(predictor):
    image, boxes = make_linear_sequence(1)[0][0], sample_boxes(1, 15)
    boxes = boxes[(compute_iou(boxes, boxes) > 0.4).sum(axis=1) == 1]
    assert len(boxes) > CROP_BATCH_SIZE
    together, alone = run_heads(predictor, image, boxes), run_heads(predictor, image, boxes[-1:])
    np.testing.assert_allclose(together.embeddings[-1:], alone.embeddings, atol=1e-4)


@pytest.mark.parametrize("size", [(2, 3), (5, 300), (90, 120)])
def test_no_boxes_and_extreme_boxes_give_finite_outputs(predictor, size):
    image = np.zeros((*size, 3), np.uint8)
    boxes = np.array([[0, 0, 1e-3, 1e-3], [-1e5, -1e5, 1e5, 1e5], [900, 0, 9000, 1]])
    assert len(run_heads(predictor, image, boxes[:0])) == 0
    assert np.isfinite(run_heads(predictor, image, boxes).embeddings).all()


def test_other_weights_do_not_get_the_shipped_crop_backbone(predictor):
    model = build_crop_model(predictor.model)  # any other weights
    other = build_predictor(predictor.cfg, model, "torch")
    assert other.crop_backbone is None
    other = other.with_options(["MODEL.CROP_BACKBONE", str(find_crop_backbone(DEFAULT_NAME))])
    with pytest.raises(InputError, match=r"utm-lite-crops.* distilled from other weights"):
        Tracker(other).update(*make_linear_sequence(1)[0])


@pytest.mark.parametrize("content", [None, b"", b"text"])
def test_missing_or_damaged_file_is_an_error_that_names_it(predictor, tmp_path, content):
    if content is not None:
        (tmp_path / "crops.bin").write_bytes(content)
    variant = predictor.with_options(["MODEL.CROP_BACKBONE", str(tmp_path / "crops.bin")])
    with pytest.raises(InputError, match=r"crops\.bin: .*MODEL\.CROP_BACKBONE"):
        Tracker(variant).update(*make_linear_sequence(1)[0])


def test_accurate_preset_runs_on_whole_frames():
    assert load_predictor(preset="accurate").crop_backbone is None


def test_look_scale_with_a_crop_backbone_is_a_warning(caplog):
    load_predictor(options=["TRACKER.LOOK_SCALE", 0.5])
    assert "LOOK_SCALE applies only" in caplog.text


def test_backbone_without_stages_is_refused():
    cfg = model_zoo.get_config("utm-lite")
    cfg.merge_from_list(["MODEL.TIMM.NAME", "resnet10t", "MODEL.DEVICE", "cpu"])
    with pytest.raises(InputError, match="MobileNets"):
        build_crop_model(build_model(cfg))


def test_distillation_approaches_the_teacher(predictor, sequence, tmp_path, monkeypatch):
    options = f"""
        --frames 6 MODEL.WEIGHTS utm-lite OUTPUT_DIR {tmp_path} DATASETS.TRAIN ["{sequence}"]
        DATASETS.TRAIN_WEIGHTS () MODEL.ROI_HEADS.CLASS_NAMES [] INPUT.CLIP.COLOR_JITTER False
        SOLVER.MAX_ITER 12 SOLVER.WARMUP_ITERS 2 SOLVER.IMS_PER_BATCH 12
    """
    monkeypatch.setattr(sys, "argv", ["distill", *options.split()])
    runpy.run_path(str(ROOT / "tools/distill_crop_backbone.py"), run_name="__main__")
    path = tmp_path / "crop_backbone.safetensors"
    assert load_file(path).keys() == load_file(find_crop_backbone(DEFAULT_NAME)).keys()

    initial_path = tmp_path / "initial.safetensors"
    save_crop_backbone(initial_path, build_crop_model(predictor.model), predictor.fingerprint, [])
    image, rows = make_linear_sequence(1)[0]
    teacher, initial, trained = (
        run_heads(predictor.with_options(["MODEL.CROP_BACKBONE", str(name)]), image, rows[:, :4])
        for name in ("", initial_path, path)
    )
    before, after = ((x.roi_features - teacher.roi_features).norm() for x in (initial, trained))
    assert after < 0.9 * before
