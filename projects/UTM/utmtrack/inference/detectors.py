"""Third-party detectors: Detectron2 models and `transformers` models."""

import logging
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.data.transforms import AugInput
from detectron2.structures import Boxes, Instances
from safetensors import SafetensorError
from torch import Tensor, nn

from ..checkpoint.checkpointer import StrictCheckpointer
from ..errors import InputError
from ..export.backends import BACKENDS, CompilationError, TorchBackend
from ..io.classes import select_classes
from .detector_config import read_detector_config
from .predictor import Predictor

BUILTIN = "builtin"
HUB_DETECTOR = "facebook/detr-resnet-50"
MIN_HUB_SCORE = 0.3
MAX_DETECTIONS_PER_IMAGE = 1000  # Detectron2's default of 100 truncates crowds
_DETECTION_LIMIT_ATTRIBUTES = {"test_topk_per_image", "max_detections_per_image"}
# These `transformers` models ignore `pixel_mask` and predict boxes relative to the padded image.
# The others mask the padding and predict boxes relative to the unpadded image.
_MODEL_TYPES_WITHOUT_MASK = {"d_fine", "deimv2", "rt_detr", "rt_detr_v2", "yolos"}

logger = logging.getLogger(__name__)


class Detector:
    """
    Maps a BGR frame to `Instances` on the CPU. Subclasses implement `detect`.

    Attributes:
        class_names: the name of each class index.
        classes: the class indices to keep. None keeps all.
    """

    class_names: list[str]
    classes: list[int] | None = None

    def detect(self, frame: np.ndarray) -> Instances:
        raise NotImplementedError

    @torch.inference_mode()
    def __call__(self, frame: np.ndarray) -> Instances:
        instances = self.detect(frame).to("cpu")
        if self.classes is None:
            return instances
        return instances[torch.isin(instances.pred_classes, torch.tensor(self.classes))]


def build_detector(
    name: str, network: Predictor, classes: Sequence[str] = (), weights: str | None = None
) -> Detector:
    """
    Args:
        name: a Detectron2 config (`.yaml`, or a LazyConfig `.py`), or a `transformers` detector
            on the model hub or in a directory.
        network: the detector runs on its device and back end.
        classes: names to keep, or ["all"]. Default: the network's `default_classes`, if the
            detector has them.
        weights: overrides the weights that a Detectron2 config names.
    """
    detector: Detector
    if name.lower().endswith((".yaml", ".yml", ".py")):
        detector = Detectron2Detector(Path(name), weights, network.device)
    elif weights:
        raise InputError(f"--detector-weights needs a Detectron2 config as detector, got {name!r}")
    else:
        detector = HubDetector(name, network.device, network.backend)
    supported = {class_name.lower() for class_name in network.default_classes}
    shared = [class_name for class_name in detector.class_names if class_name.lower() in supported]
    detector.classes = select_classes(classes or shared or ["all"], detector.class_names, name)
    return detector


class Detectron2Detector(Detector):
    """A Detectron2 model, with the test-time preprocessing of its config."""

    def __init__(self, path: Path, weights: str | None, device: torch.device) -> None:
        config = read_detector_config(path)
        model = config.model
        head: Any = getattr(model, "roi_heads", model)
        if not hasattr(head, "num_classes") or getattr(model, "proposal_generator", True) is None:
            raise InputError(f"{path}: this {type(model).__name__} does not detect from an image")
        if not (weights := weights or config.weights):
            raise InputError(f"{path}: the config names no weights; pass --detector-weights")
        StrictCheckpointer(model).load(weights)
        for module in model.modules():
            for attribute in vars(module).keys() & _DETECTION_LIMIT_ATTRIBUTES:
                setattr(module, attribute, MAX_DETECTIONS_PER_IMAGE)
        self.model = model.to(device).eval()
        self.augmentations, self.image_format = config.augmentations, config.image_format
        self.class_names = _find_class_names(config.dataset_names, head.num_classes)

    def detect(self, frame: np.ndarray) -> Instances:
        inputs = AugInput(frame[:, :, ::-1] if self.image_format == "RGB" else frame)
        self.augmentations(inputs)
        image = torch.as_tensor(inputs.image.astype(np.float32).transpose(2, 0, 1))
        height, width = frame.shape[:2]
        return self.model([{"image": image, "height": height, "width": width}])[0]["instances"]


def _find_class_names(dataset_names: Sequence[str], class_count: int) -> list[str]:
    """
    Return the names of the first dataset with `class_count` classes, or else the indices as text.
    A fine-tuned config often still names the COCO datasets of its base.
    """
    for dataset_name in dataset_names:
        class_names = MetadataCatalog.get(dataset_name).get("thing_classes", ())
        if len(class_names) == class_count:
            return list(class_names)
    return [str(index) for index in range(class_count)]


class HubDetector(Detector):
    """A `transformers` object detector, such as `facebook/detr-resnet-50`."""

    def __init__(self, name: str, device: torch.device, backend: str) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            self.processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
            model, loading_info = transformers.AutoModelForObjectDetection.from_pretrained(
                name,
                trust_remote_code=False,
                use_safetensors=True,
                dtype=torch.float32,  # the default is the checkpoint's dtype
                output_loading_info=True,
            )
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"cannot load the detector {name!r}: {str(error).splitlines()[0]}\n"
                f"With a network, `hf download {name}` fetches it; `--detector builtin` needs none."
            ) from None
        # transformers initializes missing weights at random.
        if missing_keys := sorted(loading_info["missing_keys"]):
            raise InputError(f"{name}: the checkpoint lacks {', '.join(missing_keys[:8])}")
        self.uses_mask = model.config.model_type not in _MODEL_TYPES_WITHOUT_MASK
        labels = model.config.id2label
        self.class_names = [labels.get(index, str(index)) for index in range(max(labels) + 1)]
        self.model = BACKENDS[backend](_LogitsAndBoxes(model).eval().to(device))

    def detect(self, frame: np.ndarray) -> Instances:
        image = torch.from_numpy(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)).permute(2, 0, 1)
        height, width = target_size = frame.shape[:2]
        with self.model.limit_threads():
            inputs = self.processor(image, return_tensors="pt", input_data_format="channels_first")
            pixels, mask = inputs["pixel_values"], inputs.get("pixel_mask")
            if mask is not None and not mask.all():  # padded below or to the right
                mask = mask.float()
                if self.uses_mask:
                    pixels = torch.cat([pixels, mask[:, None]], dim=1)
                else:
                    target_size = height / mask[0, :, 0].mean(), width / mask[0, 0].mean()
            logits, boxes = self._run_model(pixels)
        (result,) = self.processor.post_process_object_detection(
            SimpleNamespace(logits=logits, pred_boxes=boxes), MIN_HUB_SCORE, [target_size]
        )
        return Instances(
            (height, width),
            pred_boxes=Boxes(result["boxes"]),
            scores=result["scores"],
            pred_classes=result["labels"],
        )

    def _run_model(self, pixels: Tensor) -> list[Tensor]:
        try:
            return self.model(pixels)
        except CompilationError as error:  # such as RF-DETR's antialiased interpolation
            logger.warning(f"the detector runs on PyTorch: {str(error).splitlines()[0]}")
            self.model = TorchBackend(self.model.layers)
            return self.model(pixels)


class _LogitsAndBoxes(nn.Module):
    """Adapts a `transformers` detector to the interface of the back ends."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def extra_repr(self) -> str:
        """The config is part of the OpenVINO cache key."""
        return self.model.config.to_json_string(use_diff=False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """`pixels` is (N, 3, H, W), or (N, 4, H, W) with `pixel_mask` as the last channel."""
        if pixels.shape[1] == 3:
            outputs = self.model(pixel_values=pixels)
        else:
            outputs = self.model(pixel_values=pixels[:, :3], pixel_mask=pixels[:, 3].long())
        return [outputs.logits, outputs.pred_boxes]
