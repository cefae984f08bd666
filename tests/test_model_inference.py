"""`UTM.forward` in eval mode, and the predictor that runs the same heads."""

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.structures import Boxes, Instances
from torch.testing import assert_close

from scenes import make_linear_sequence
from utmtrack import InputError, Tracker, model_zoo
from utmtrack.inference import utm_predictor
from utmtrack.inference.build import load_predictor
from utmtrack.structures.boxes import compute_iou
from utmtrack.tracking.frame import PreprocessedFrame

SIZE_OPTIONS = ["INPUT.MIN_SIZE_TEST", 288]


@pytest.fixture(scope="module")
def predictor():
    options = [*SIZE_OPTIONS, "TRACKER.LOOK_SCALE", 1, "MODEL.CROP_BACKBONE", ""]
    return load_predictor(None, "cpu", "torch", options)


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def scene(predictor):
    """A preprocessed frame, its three boxes, and the frame as a model input."""
    image, rows = make_linear_sequence(1)[0]
    frame = predictor.preprocess(image)
    pixels = torch.from_numpy(frame.image[:, :, ::-1].copy()).permute(2, 0, 1)
    return frame, rows[:, :4] * frame.scale, {"image": pixels}


def create_instances(size, boxes):
    return Instances(size, pred_boxes=Boxes(torch.from_numpy(boxes)))


def run_model(model, *inputs):
    return [output["instances"] for output in model(list(inputs))]


def get_empty_tracklets(predictor):
    return np.zeros((0, 4)), predictor.create_memory_bank().roi_features


def test_default_predictor_detects_and_embeds():
    cfg = model_zoo.get_config("utm-lite")
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", *SIZE_OPTIONS])
    image, rows = make_linear_sequence(1)[0]
    instances = DefaultPredictor(cfg)(image)["instances"]
    boxes = instances.pred_boxes.tensor[instances.scores > 0.5].numpy()
    assert (compute_iou(rows[:, :4], boxes).max(axis=1) > 0.5).all()
    assert_close(instances.pred_embeddings.norm(dim=1), torch.ones(len(instances)))


def test_forward_and_predictor_agree_and_apply_iafe(predictor, scene):
    frame, boxes, inputs = scene
    inputs["detections"] = create_instances(frame.size, boxes)
    (plain,) = run_model(predictor.model, inputs)
    (enhanced,) = run_model(predictor.model, inputs | {"tracklets": plain[:2]})
    assert enhanced.tracklet_indices.tolist() == [0, 1, -1, -1, -1]
    assert not torch.allclose(enhanced.pred_embeddings[2:4], plain.pred_embeddings[:2], atol=1e-3)

    tracklets = plain.pred_boxes.tensor[:2].numpy(), plain.roi_features[:2]
    outputs = predictor.run_heads(frame, boxes, *tracklets)
    expected = {
        "boxes": enhanced.pred_boxes.tensor,
        "box_std": enhanced.pred_box_std,
        "scores": enhanced.scores,
        "classes": enhanced.pred_classes,
        "same_identity_scores": enhanced.same_identity_scores,
        "visibility": enhanced.pred_visibility,
        "embeddings": enhanced.pred_embeddings,
        "roi_features": enhanced.roi_features,
    }
    for name, column in vars(outputs).items():
        np.testing.assert_allclose(column, expected[name], atol=2e-3, err_msg=name)
    embeddings, _ = predictor.embed(frame, outputs.boxes[2:], *tracklets)
    np.testing.assert_allclose(embeddings, outputs.embeddings[2:], atol=1e-4)


def test_look_scale_equals_running_on_a_smaller_frame(predictor, scene):
    frame, boxes, _ = scene
    size = frame.size[0] // 2, frame.size[1] // 2
    small_frame = PreprocessedFrame(cv2.resize(frame.image, size[::-1]), size, size)
    scale = np.tile(np.divide(size, frame.size)[::-1], 2)
    features = predictor.run_heads(frame, boxes[:2], *get_empty_tracklets(predictor)).roi_features
    expected = predictor.run_heads(small_frame, boxes * scale, boxes[:2] * scale, features)

    variant = predictor.with_options(["TRACKER.LOOK_SCALE", 0.5])
    variant.propose(frame)  # its feature maps are at the full size, and must not be used
    actual = variant.run_heads(frame, boxes, boxes[:2], features)
    np.testing.assert_allclose(actual.boxes * scale, expected.boxes, atol=1e-3)
    np.testing.assert_allclose(actual.box_std * scale, expected.box_std, atol=1e-3)
    np.testing.assert_allclose(actual.embeddings, expected.embeddings, atol=1e-4)
    embeddings, _ = variant.embed(frame, actual.boxes[2:], boxes[:2], features)
    np.testing.assert_allclose(embeddings, expected.embeddings[2:], atol=1e-4)


@pytest.mark.parametrize("scale", [0, 1.5, float("nan")])
def test_look_scale_outside_its_range_is_an_error(predictor, scale):
    with pytest.raises(InputError, match=r"expected 0 < TRACKER\.LOOK_SCALE <= 1"):
        Tracker(predictor.with_options(["TRACKER.LOOK_SCALE", scale]))


def test_mixed_batch_equals_single_images(predictor, scene):
    frame, boxes, inputs = scene
    detections = create_instances(frame.size, boxes)
    (tracklets,) = run_model(predictor.model, inputs | {"detections": detections})
    batch = [
        {"image": inputs["image"].flip(2)},
        inputs | {"tracklets": tracklets[:1]},
        inputs | {"tracklets": tracklets, "detections": detections},
        inputs | {"tracklets": tracklets[:0], "detections": detections[:0]},
    ]
    for actual, image_inputs in zip(run_model(predictor.model, *batch), batch, strict=True):
        (expected,) = run_model(predictor.model, image_inputs)
        assert actual.tracklet_indices.equal(expected.tracklet_indices)
        assert_close(actual.pred_boxes.tensor, expected.pred_boxes.tensor, atol=0.01, rtol=0)
        assert_close(actual.pred_embeddings, expected.pred_embeddings, atol=1e-3, rtol=0)


def test_supplied_boxes_are_rescaled_and_never_clipped_or_suppressed(predictor, scene):
    frame, boxes, inputs = scene
    boxes = np.concatenate([boxes, boxes, [[-60, -60, -20, 20]]])
    height, width = frame.size
    scaled = {"detections": create_instances((2 * height, 2 * width), 2 * boxes)}
    expected, actual = run_model(
        predictor.model,
        inputs | {"detections": create_instances(frame.size, boxes)},
        inputs | scaled | {"height": 3 * height, "width": 3 * width},
    )
    assert len(actual) == 7 and actual.pred_boxes.tensor[-1, 0] < 0
    assert_close(actual.pred_boxes.tensor, 3 * expected.pred_boxes.tensor, atol=0.01, rtol=0)
    assert scaled["detections"].pred_boxes.tensor[-1, 0] == -120


def test_second_refinement_step_starts_from_the_boxes_of_the_first(predictor, scene):
    frame, boxes, _ = scene
    tracklets = get_empty_tracklets(predictor)
    first = predictor.run_heads(frame, boxes + 4, *tracklets, with_embeddings=False)
    expected = predictor.run_heads(frame, first.boxes, *tracklets)
    actual = predictor.run_heads(frame, boxes + 4, *tracklets, refinement_steps=2)
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-3)
    assert len(predictor.run_heads(frame, boxes[:0], *tracklets)) == 0


# bfloat16 has 8 significant bits. The shipped model's int8 layers about double that error.
@pytest.mark.parametrize(("options", "error"), [(["MODEL.INT8_RANGES", []], 0.05), ([], 0.08)])
def test_compiled_back_end_agrees_with_pytorch(predictor, scene, options, error):
    compiled = load_predictor(None, "cpu", "openvino", SIZE_OPTIONS + options)
    frame, boxes, _ = scene
    compiled_frame = compiled.preprocess(frame.image)
    predictor.run_backbone([frame], with_rpn=True)
    compiled.run_backbone([compiled_frame], with_rpn=True)
    for actual, expected in zip(
        compiled_frame.outputs[frame.size], frame.outputs[frame.size], strict=True
    ):
        assert (actual - expected).norm() < error * expected.norm()
    for count in (3, 1):
        arguments = frame, boxes[:count], *get_empty_tracklets(predictor)
        actual, expected = (p.run_heads(*arguments, with_rpn=True) for p in (compiled, predictor))
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.5)
        assert ((actual.embeddings * expected.embeddings).sum(axis=1) > 0.999).all()


def test_propose_decodes_anchors_as_detectron2_does(predictor, scene, monkeypatch):
    (frame, _, inputs), model = scene, predictor.model
    images = model.preprocess_image([inputs])
    (proposals,), _ = model.proposal_generator(images, model.extract_features(images.tensor))
    expected = proposals.proposal_boxes[proposals.objectness_logits > 0].tensor.numpy()
    assert len(expected) > 0
    assert 0.8 < compute_iou(expected[:1], predictor.propose(frame)[0]).max() < 0.99
    monkeypatch.setattr(utm_predictor, "VOTING_IOU", 0.999)
    clipped = predictor.propose(frame)[0].clip(0, frame.size[::-1] * 2)  # as Detectron2's are
    assert (compute_iou(expected, clipped).max(axis=1) > 0.99).all()


def test_collapsed_rpn_box_stays_finite(predictor, scene):
    predictor.run_backbone([frame := scene[0]], with_rpn=True)
    outputs = frame.outputs[frame.size]
    outputs[-1] = torch.full_like(outputs[-1], -1e3)
    boxes, _ = predictor.propose(frame)
    assert len(boxes) and np.isfinite(boxes).all()
