"""Training on objects of any class, on pasted objects and on partly labelled datasets."""

import json

import cv2
import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from PIL import Image

from model_helpers import build_tiny_model, get_trained_modules, make_clip, make_ground_truth
from training_helpers import build_config
from utmtrack import InputError, model_zoo
from utmtrack.checkpoint.checkpointer import StrictCheckpointer
from utmtrack.checkpoint.initial_weights import load_initial_weights
from utmtrack.checkpoint.model_file import save_model
from utmtrack.data.clip_dataset import ClipDataset
from utmtrack.data.clip_samplers import FIRST_PASTED_IDENTITY
from utmtrack.data.datasets import lite
from utmtrack.data.pasting import PastedObject, animate_objects, paste_objects
from utmtrack.modeling.targets import UNTRACKED_CLASS, GroundTruth

BOX = np.array([20.0, 30, 80, 100])  # of the white object in each photo


def get_class_options(*names):
    return "MODEL.ROI_HEADS.CLASS_NAMES", list(names), "MODEL.ROI_HEADS.NUM_CLASSES", len(names)


@pytest.fixture
def photos(tmp_path):
    """Twenty photos in VOC's layout, with a motorbike in the even ones and a dog in the others."""
    directory = tmp_path / "stills/voc2012"
    (directory / "images").mkdir(parents=True)
    (directory / "masks").mkdir()
    mask = np.zeros((128, 128), np.uint8)
    mask[30:100, 20:80] = 1
    for index in range(20):
        cv2.imwrite(str(directory / f"images/{index:02}.png"), cv2.merge([255 * mask] * 3))
        Image.fromarray(mask).save(directory / f"masks/{index:02}.png")
    content = {
        "images": [{"id": i, "file_name": f"{i:02}.png"} for i in range(20)],
        "categories": [{"id": 0, "name": "motorbike"}, {"id": 1, "name": "dog"}],
        "annotations": [
            {"id": i, "image_id": i, "category_id": i % 2, "bbox": [20, 30, 60, 70]}
            for i in range(20)
        ],
    }
    (directory / "instances.json").write_text(json.dumps(content))
    return directory


@pytest.fixture
def lite_datasets(photos, tmp_path, monkeypatch):
    """Register `lite_*` for the photos, in place of the builtin ones."""
    for catalog in (DatasetCatalog, MetadataCatalog):
        entries = {name: x for name, x in catalog.data.items() if not name.startswith("lite_")}
        monkeypatch.setattr(catalog, "data", entries)
    lite.register_lite_datasets(tmp_path)


def test_held_out_photos_and_people_are_not_in_the_training_splits(lite_datasets, tmp_path):
    crops = tmp_path / "stills/market1501/bounding_box_train"
    crops.mkdir(parents=True)
    for index in range(40):
        (crops / f"{index // 2 + 1:04}_c{index % 2}s1.jpg").touch()
    for name, key, sizes in [("voc", "file_name", [19, 1]), ("market1501", "person", [18, 2])]:
        splits = [{r[key] for r in DatasetCatalog.get(f"lite_{name}{s}")} for s in ("", "_val")]
        assert list(map(len, splits)) == sizes and splits[0].isdisjoint(splits[1])


@pytest.mark.parametrize("any_object", [False, True])
def test_other_classes_are_kept_only_for_a_model_of_any_object(lite_datasets, tmp_path, any_object):
    options = ["DATASETS.TRAIN", ("lite_voc",), "MODEL.ROI_HEADS.ANY_OBJECT", any_object]
    options += [*get_class_options("motorcycle"), "INPUT.CLIP.PASTE_PROBABILITY", 1.0]
    dataset = ClipDataset(build_config(tmp_path, tmp_path, *options))
    objects = Instances.cat([dataset[index]["frames"][0]["instances"] for index in range(12)])
    expected = {0, UNTRACKED_CLASS} if any_object else {0}
    is_pasted = objects.gt_ids >= FIRST_PASTED_IDENTITY
    assert {*objects.gt_classes[is_pasted].tolist()} == expected
    assert {*objects.gt_classes[~is_pasted].tolist()} == expected
    assert objects.gt_boxes.tensor.min() >= 0 and objects.gt_boxes.tensor.max() <= 96


@pytest.mark.parametrize("seed", range(10))
def test_pasted_objects_fill_their_boxes_and_move(photos, seed):
    np.random.seed(seed)
    source = {"file_name": str(photos / "images/00.png"), "box": BOX, "category_id": -(seed % 2)}
    source["instance_mask_file_name"] = str(photos / "masks/00.png")
    frames = animate_objects([source], (200, 300), 3)
    for first, *_ in frames:
        image, _ = paste_objects(np.zeros((200, 300, 3), np.uint8), np.zeros((0, 4)), [first])
        if first.box.min() >= 0 and (first.box[2:] <= [300, 200]).all():
            ys, xs = np.nonzero(first.layer[..., 3] > 127)
            assert [xs.min(), ys.min(), xs.max(), ys.max()] == pytest.approx(first.box, abs=2.5)
            assert len(xs) > 0.35 * np.prod(first.box[2:] - first.box[:2])
            assert np.median(image[ys, xs]) > 150
    assert len({tuple(objects[0].box) for objects in frames}) == 3
    assert len({objects[0].identity for objects in frames}) == 1


def test_pasted_objects_reduce_the_visibility_of_those_behind_them():
    layers = np.zeros((2, 10, 20, 4), np.uint8)
    layers[0, :, 5:15], layers[1, :, 13:] = 255, 255
    objects = [PastedObject(layer, BOX, 0, 0) for layer in layers]
    boxes = np.array([[0, 0, 10, 10], [-5, 0, 5, 10], [30, 0, 40, 10]])
    _, uncovered = paste_objects(np.zeros((10, 20, 3), np.uint8), boxes, objects)
    assert uncovered.tolist() == [0.5, 1, 1, 0.8, 1]


@pytest.mark.parametrize(("is_unlabelled", "probability"), [(False, 1 / 3), (True, 1.3 / 3)])
def test_background_may_be_of_a_class_that_the_dataset_does_not_label(is_unlabelled, probability):
    heads = build_tiny_model(*get_class_options("person", "car")).roi_heads
    torch.nn.init.zeros_(heads.box_predictor.cls_score.weight)
    targets = GroundTruth.from_instances([make_ground_truth(torch.zeros(0, 4))], "cpu")
    targets = targets._replace(is_class_unlabelled=torch.tensor([[False, is_unlabelled, False]]))
    proposals = [Instances((96, 96), proposal_boxes=Boxes(torch.tensor([[10, 10, 30, 50.0]])))]
    losses = heads(None, {"p3": torch.rand(1, 16, 12, 12)}, proposals, targets)[1]
    assert losses["loss_cls"].item() == pytest.approx(-np.log(probability))


def test_untracked_objects_train_the_regressor_and_are_background_to_the_detector():
    model, clip = build_tiny_model("MODEL.ROI_HEADS.ANY_OBJECT", True), make_clip(0)
    for frame in clip["frames"]:
        frame["instances"].gt_classes[:] = UNTRACKED_CLASS
    assert {"iafe", "embedding_head"} <= get_trained_modules(model, [clip])
    predictor = model.roi_heads.box_predictor
    assert predictor.bbox_pred.weight.grad.any() and predictor.cls_score.bias.grad[-1] < 0
    assert not model.proposal_generator.rpn_head.anchor_deltas.weight.grad.any()


def test_fine_tuning_keeps_the_classifiers_of_shared_classes(tmp_path):
    options = get_class_options("person", "car", "bus")
    stored, cfg = build_tiny_model(*options), model_zoo.get_config("utm-lite")
    stored.roi_heads.box_predictor.cls_score.bias.data = torch.tensor([1.0, 2, 3, 4])
    cfg.merge_from_list(list(options))
    save_model(tmp_path / "model.safetensors", cfg, stored)
    model = build_tiny_model(*get_class_options("Car", "fish"))
    load_initial_weights(model, str(tmp_path / "model.safetensors"), ["Car", "fish"])
    assert model.roi_heads.box_predictor.cls_score.bias.tolist() == [2, 0, 4]


def test_only_fine_tuning_may_change_the_number_of_anchors():
    cfg = model_zoo.get_config("utm-lite")
    cfg.MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS = [[0.7]]
    checkpointer = StrictCheckpointer(build_model(cfg))
    load_initial_weights(checkpointer.model, "utm-lite", cfg.MODEL.ROI_HEADS.CLASS_NAMES)
    with pytest.raises(InputError, match="4 of another shape: proposal_generator"):
        checkpointer.load("utm-lite")
