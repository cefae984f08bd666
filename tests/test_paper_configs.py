"""The paper's configs. Only the depth and widths of their network are reduced."""

import pickle

import pytest
import torch
from detectron2.modeling import build_model
from torch.testing import assert_close

from model_helpers import get_trained_modules, make_clip
from scenes import ROOT, make_block_sequence
from utmtrack import InputError, Tracker, model_zoo
from utmtrack.checkpoint.checkpointer import StrictCheckpointer
from utmtrack.checkpoint.initial_weights import load_initial_weights
from utmtrack.inference.build import build_predictor
from utmtrack.modeling.proposals import TrackletFeatures

CONFIGS = sorted(ROOT.glob("configs/MOT*/*.yaml")) + sorted(ROOT.glob("configs/ablations/*.yaml"))
SMALL_NETWORK = {
    "MODEL.RESNETS.DEPTH": 50,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.EMBEDDING_HEAD.CONV_DIMS": [16],
}


def load_config(path, overrides=SMALL_NETWORK):
    cfg = model_zoo.get_config(path)
    cfg.MODEL.DEVICE, cfg.INPUT.MIN_SIZE_TEST = "cpu", 64
    cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE = cfg.MODEL.RPN.POST_NMS_TOPK_TEST = 8
    cfg.MODEL.RPN.PRE_NMS_TOPK_TRAIN = 100
    cfg.merge_from_list([item for pair in overrides.items() for item in pair])
    return cfg


@pytest.fixture(scope="module")
def faster_rcnn(tmp_path_factory):
    """A plain Faster R-CNN, and its checkpoint in the format of Detectron2's model zoo."""
    torch.manual_seed(0)
    overrides = {
        "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
        "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
        "MODEL.PROPOSAL_GENERATOR.NAME": "RPN",
    }
    model = build_model(load_config(CONFIGS[0], SMALL_NETWORK | overrides)).eval()
    with torch.no_grad():
        # Without this scaling, the activations of the random layers overflow.
        for name, value in model.state_dict().items():
            if name.endswith(("conv3.norm.weight", "stem.conv1.norm.weight")):
                value *= 0.03
        model.roi_heads.box_predictor.cls_score.bias[0] = 9  # every box is a person
    path = tmp_path_factory.mktemp("zoo") / "model_final.pkl"
    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    path.write_bytes(pickle.dumps({"model": weights, "__author__": "test"}, protocol=2))
    return model, path


def load_model(cfg, checkpoint_path):
    model = build_model(cfg)
    load_initial_weights(model, str(checkpoint_path), ["person"])
    return model


def test_full_size_network_is_resnet_101_with_the_coco_head():
    model = build_model(load_config(CONFIGS[0], {}))
    assert len(model.backbone.bottom_up.res4) == 23
    assert model.roi_heads.box_predictor.cls_score.weight.shape == (81, 1024)


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_config_builds_trains_and_tracks(path, faster_rcnn):
    cfg = load_config(path)
    model = load_model(cfg, faster_rcnn[1])
    assert {"embedding_head", "box_head"} <= get_trained_modules(model, [make_clip(0, length=2)])

    is_public = cfg.TEST.PUBLIC_DETECTIONS
    predictor = build_predictor(cfg, model, "torch")
    tracker = Tracker(
        predictor, **({} if is_public else {"detector": "builtin", "detect_every": 1})
    )
    ids = [
        set(tracker.update(frame, [[*box, 1] for box in boxes] if is_public else None).ID.tolist())
        for frame, boxes in make_block_sequence(0, length=3)
    ]
    assert ids[1] & ids[2]


@torch.no_grad()
def test_faster_rcnn_checkpoint_gives_the_same_boxes(faster_rcnn):
    plain, path = faster_rcnn
    model = load_model(load_config(CONFIGS[0]), path).eval()
    inputs = [{"image": torch.from_numpy(make_block_sequence(0)[0][0]).permute(2, 0, 1)}]
    expected, actual = (m(inputs)[0]["instances"] for m in (plain, model))
    assert len(expected) > 0
    assert actual.pred_boxes.tensor.equal(expected.pred_boxes.tensor)
    assert actual.scores.equal(expected.scores)

    # Tracklet proposals are refined to the same boxes, because IAFE starts as the identity.
    images, heads = plain.preprocess_image(inputs), plain.roi_heads
    features = plain.backbone(images.tensor)
    proposals, _ = plain.proposal_generator(images, features)
    boxes = proposals[0].proposal_boxes
    pooled = heads.box_pooler([features[name] for name in heads.box_in_features], [boxes])
    predictions = heads.box_predictor(heads.box_head(pooled))
    (expected_boxes,) = heads.box_predictor.predict_boxes(predictions, proposals)
    tracklets = TrackletFeatures(boxes.tensor[None], torch.randn(1, len(boxes), 7, 7, 16))
    (actual,), _ = model.roi_heads(images, features, [proposals[0][:0]], tracklets=tracklets)
    assert_close(actual.pred_boxes.tensor, expected_boxes[:, :4])


def test_tracking_heads_may_be_missing_only_at_the_start_of_training(faster_rcnn):
    with pytest.raises(InputError, match=r"missing: .*(iafe|memory|matcher)"):
        StrictCheckpointer(build_model(load_config(CONFIGS[0]))).load(str(faster_rcnn[1]))
