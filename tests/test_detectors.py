"""Third-party detectors with tiny random weights, against their own libraries' inference."""

import csv
from pathlib import Path
from types import SimpleNamespace

import cv2
import detectron2
import numpy as np
import pytest
import torch
import transformers
import yaml
from detectron2.config import LazyConfig, get_cfg, instantiate
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from safetensors.torch import load_file, save_file

from detector_helpers import write_tiny_detector
from scenes import get_background
from utmtrack import InputError, Tracker
from utmtrack.inference.detectors import Detectron2Detector, HubDetector, build_detector

CPU = torch.device("cpu")
ZOO_DIRECTORY = Path(detectron2.__file__).parent / "model_zoo/configs"
DETR_SIZE = {"shortest_edge": 48, "longest_edge": 64}


@pytest.fixture(autouse=True)
def seed_torch():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture
def frame():
    return np.ascontiguousarray(get_background()[:96, :128])


def write_zoo_detector(directory, base, **model_overrides):
    """Write a three-class variant of a model zoo config. Return it and Detectron2's predictor."""
    path, weights = directory / "detector.yaml", directory / "weights.pth"
    model = {
        "DEVICE": "cpu",
        "WEIGHTS": str(weights),
        "PIXEL_STD": [57.0] * 3,
        "RESNETS": {"WIDTH_PER_GROUP": 4, "RES2_OUT_CHANNELS": 16, "STEM_OUT_CHANNELS": 8},
        "FPN": {"OUT_CHANNELS": 8},
        "RPN": {"POST_NMS_TOPK_TEST": 5},
        "ROI_HEADS": {"NUM_CLASSES": 3},
        "ROI_BOX_HEAD": {"FC_DIM": 8},
        "RETINANET": {"NUM_CLASSES": 3, "PRIOR_PROB": 0.3, "TOPK_CANDIDATES_TEST": 8},
    }
    content = {
        "_BASE_": str(ZOO_DIRECTORY / base),
        "MODEL": model | model_overrides,
        "INPUT": {"MIN_SIZE_TEST": 64, "FORMAT": "RGB"},
    }
    path.write_text(yaml.safe_dump(content))
    cfg = get_cfg()
    cfg.merge_from_file(str(path))
    model = build_model(cfg)
    legacy_buffers = {"pixel_mean": model.pixel_mean, "pixel_std": model.pixel_std}
    torch.save({"model": model.state_dict() | legacy_buffers}, weights)
    return path, DefaultPredictor(cfg)


def assert_equal_detections(actual, expected):
    assert actual.pred_classes.tolist() == expected.pred_classes.tolist() != []
    torch.testing.assert_close(actual.pred_boxes.tensor, expected.pred_boxes.tensor)
    torch.testing.assert_close(actual.scores, expected.scores)


@pytest.mark.parametrize("name", ["faster_rcnn", "retinanet"])
def test_fine_tuned_zoo_config_matches_default_predictor(tmp_path, network, frame, name):
    path, predictor = write_zoo_detector(tmp_path, f"COCO-Detection/{name}_R_50_FPN_1x.yaml")
    detector = Detectron2Detector(path, None, CPU)
    assert_equal_detections(detector(frame), predictor(frame)["instances"])
    assert detector.class_names == ["0", "1", "2"]
    assert build_detector(str(path), network).classes is None


def test_coco_model_keeps_only_people_by_default(tmp_path, network):
    base = "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"
    path, _ = write_zoo_detector(tmp_path, base, ROI_HEADS={"NUM_CLASSES": 80})
    detector = Tracker(network, detector=path).detector
    assert detector.class_names[:3] == ["person", "bicycle", "car"] and detector.classes == [0]
    with pytest.raises(InputError, match="detector's 80 class_names"):
        Tracker(network, detector=detector, class_names=["person"])


def test_config_dumped_by_detectron2_main_loads(tmp_path, frame):
    path = tmp_path / "config.yaml"
    write_tiny_detector(path, tmp_path / "weights.pth", named=True)
    expected = Detectron2Detector(path, None, CPU)(frame)
    content = yaml.safe_load(path.read_text()) | {"FLOAT32_PRECISION": ""}
    content["DATALOADER"]["REPEAT_SQRT"] = True
    content["SOLVER"] |= {"BASE_LR_END": 0.0, "NUM_DECAYS": 3, "RESCALE_INTERVAL": False}
    content["MODEL"]["ROI_BOX_HEAD"] |= {
        "USE_FED_LOSS": False,
        "USE_SIGMOID_CE": False,
        "FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
        "FED_LOSS_NUM_CLASSES": 50,
    }
    path.write_text(yaml.safe_dump(content))
    assert_equal_detections(Detectron2Detector(path, None, CPU)(frame), expected)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("MODEL: {ROI_HEADS: {NUM_CLASS: 3}}", "NUM_CLASS"),
        ("model: {_target_: builtins.print}", "pass the .py"),
        ("SEED: !!python/object/apply:eval ['print(1)']", "only arithmetic"),
        ("SEED: !!python/object/apply:eval ['[].__class__']", "only arithmetic"),
        ("SEED: !!python/object/apply:eval ['9**9**9']", "out of range|too large"),
        ("SEED: !!python/object/apply:print [1]", "constructor"),
    ],
)
def test_invalid_yaml_config_is_rejected(tmp_path, content, message):
    (path := tmp_path / "config.yaml").write_text(f"VERSION: 2\n{content}")
    with pytest.raises(InputError, match=rf"config\.yaml.*({message})"):
        Detectron2Detector(path, None, CPU)


def test_lazy_config_matches_its_test_mapper_and_model(tmp_path, frame):
    path, weights = tmp_path / "detector.py", tmp_path / "weights.pth"
    path.write_text(
        "from detectron2.config import LazyConfig\n"
        f"common = {str(ZOO_DIRECTORY / 'common')!r}\n"
        "model = LazyConfig.load(f'{common}/models/retinanet.py').model\n"
        "model.update(test_score_thresh=0.0, test_topk_candidates=4, pixel_std=[57.0] * 3)\n"
        "model.backbone.bottom_up.stages.update(depth=18)\n"
        "del model.backbone.bottom_up.stages['stride_in_1x1']\n"
        "model.backbone.top_block.in_channels = 512\n"
        "dataloader = LazyConfig.load(f'{common}/data/coco.py').dataloader\n"
        "dataloader.test.mapper.augmentations[0].short_edge_length = 64\n"
        "dataloader.train.mapper.image_format = 'RGB'\n"
        f"train = dict(init_checkpoint={str(weights)!r})\n"
    )
    cfg = LazyConfig.load(str(path))
    model = instantiate(cfg.model).eval()
    torch.save(model.state_dict(), weights)
    cv2.imwrite(image_path := str(tmp_path / "frame.png"), frame)
    with torch.no_grad():
        (expected,) = model([instantiate(cfg.dataloader.test.mapper)({"file_name": image_path})])
    detector = build_detector(str(path), SimpleNamespace(device=CPU, default_classes=[]))
    assert_equal_detections(detector(frame), expected["instances"])
    assert detector.class_names[0] == "person"


def test_command_takes_config_and_weights(sequence, utm, tmp_path):
    config, weights = tmp_path / "rcnn.yaml", tmp_path / "weights.pth"
    write_tiny_detector(config, weights, named=False)
    arguments = ["track", sequence, "-o", tmp_path / "out", "--detector", config, "--format", "csv"]
    arguments += ["--backend", "torch", "--set", "INPUT.MIN_SIZE_TEST", 96]
    assert "--detector-weights" in utm(*arguments)[2]
    assert utm(*arguments, "--detector-weights", weights)[0] == 0
    rows = csv.DictReader((tmp_path / "out/walk.csv").read_text().splitlines())
    assert {row["class"] for row in rows} == {"1"}


def write_detr(directory, dtype=torch.float32, **processor_options):
    """Write a DETR that always detects one car in the central half of its input."""
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    config = transformers.DetrConfig(
        backbone_config=backbone,
        id2label={0: "cat", 1: "car"},
        d_model=32,
        encoder_layers=1,
        decoder_layers=1,
        num_queries=1,
    )
    model = transformers.DetrForObjectDetection(config)
    with torch.no_grad():
        model.class_labels_classifier.bias[1] = 20
        model.bbox_predictor.layers[-1].weight.zero_()
        model.bbox_predictor.layers[-1].bias.zero_()
    model.to(dtype).save_pretrained(directory)
    processor = transformers.DetrImageProcessor(size=DETR_SIZE, **processor_options)
    processor.save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_hub_checkpoint_of_any_dtype_detects(tmp_path, network, frame, dtype):
    detector = build_detector(write_detr(tmp_path, dtype), network)
    instances = detector(frame)
    assert [detector.class_names[index] for index in instances.pred_classes] == ["car"]
    np.testing.assert_allclose(instances.pred_boxes.tensor, [[32, 24, 96, 72]], atol=0.5)


def test_padded_detr_matches_transformers_with_pixel_mask(tmp_path, frame):
    directory = write_detr(tmp_path, pad_size={"height": 128, "width": 96})
    model = transformers.DetrForObjectDetection.from_pretrained(directory)
    for parameter in model.parameters():  # make the boxes depend on the input
        if parameter.ndim == 2:
            torch.nn.init.kaiming_normal_(parameter)
    model.save_pretrained(directory)
    detector = HubDetector(directory, CPU, "torch")
    with torch.no_grad():
        outputs = model(**detector.processor(frame[:, :, ::-1].copy(), return_tensors="pt"))
    (expected,) = detector.processor.post_process_object_detection(outputs, 0.3, [(96, 128)])
    assert len(expected["boxes"]) == 1
    torch.testing.assert_close(detector(frame).pred_boxes.tensor, expected["boxes"])


def test_padded_yolos_inverts_the_processors_annotation_transform(tmp_path, frame):
    config = transformers.YolosConfig(hidden_size=12, num_hidden_layers=1, num_detection_tokens=1)
    model = transformers.YolosForObjectDetection(config)
    with torch.no_grad():  # one box in the central half of the padded input
        model.class_labels_classifier.layers[-1].bias[1] = 20
        model.bbox_predictor.layers[-1].weight.zero_()
    model.save_pretrained(tmp_path)
    pad_size = {"height": 64, "width": 80}
    transformers.YolosImageProcessor(size=DETR_SIZE, pad_size=pad_size).save_pretrained(tmp_path)
    detector = HubDetector(str(tmp_path), CPU, "torch")
    ((x1, y1, x2, y2),) = detector(frame).pred_boxes.tensor.tolist()
    annotation = {"bbox": [x1, y1, x2 - x1, y2 - y1], "category_id": 1, "area": 1}
    inputs = detector.processor(
        frame, annotations={"image_id": 0, "annotations": [annotation]}, return_tensors="pt"
    )
    np.testing.assert_allclose(inputs["labels"][0]["boxes"], [[0.5] * 4], atol=1e-4)


def test_cache_key_covers_hub_config(tmp_path, frame):
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
    )
    model = transformers.RTDetrForObjectDetection(
        transformers.RTDetrConfig(
            backbone_config=backbone,
            encoder_in_channels=[8] * 3,
            decoder_in_channels=[16] * 3,
            encoder_hidden_dim=16,
            d_model=16,
            decoder_layers=1,
        )
    )
    transformers.RTDetrImageProcessor(size={"height": 64, "width": 64}).save_pretrained(tmp_path)
    for query_count in (30, 10):
        model.config.num_queries = query_count
        model.save_pretrained(tmp_path)
        assert len(HubDetector(str(tmp_path), CPU, "openvino")(frame)) == query_count


def test_rf_detr_matches_transformers_on_default_backend(tmp_path, frame):
    backbone = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    backbone |= {"model_type": "rf_detr_dinov2", "out_indices": [1, 2], "num_windows": 2}
    config = transformers.RfDetrConfig(
        backbone_config=backbone | {"patch_size": 8, "image_size": 32},
        d_model=32,
        decoder_layers=1,
        num_queries=4,
        group_detr=1,
    )
    model = transformers.RfDetrForObjectDetection(config).eval()
    torch.nn.init.ones_(model.class_embed.bias)
    processor = transformers.RfDetrImageProcessor(size={"height": 64, "width": 64})
    model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    with torch.no_grad():
        outputs = model(**processor(frame[:, :, ::-1].copy(), return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0.3, [frame.shape[:2]])
    actual = HubDetector(str(tmp_path), CPU, "openvino")(frame)
    assert len(actual) == 4
    torch.testing.assert_close(actual.pred_boxes.tensor, expected["boxes"])


def test_invalid_hub_detector_is_rejected(tmp_path, network):
    with pytest.raises(InputError, match="--detector builtin"):
        build_detector(str(tmp_path), network)
    directory, path = write_detr(tmp_path), tmp_path / "model.safetensors"
    with pytest.raises(InputError, match="needs a Detectron2 config"):
        build_detector(directory, network, weights="weights.pth")
    save_file({k: v for k, v in load_file(path).items() if "class_labels" not in k}, path)
    with pytest.raises(InputError, match="lacks class_labels_classifier"):
        build_detector(directory, network)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="cannot load the detector"):
        build_detector(directory, network)
