from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances

from ..io.images import read_image, resize_image
from ..structures.boxes import compute_inside_fractions
from .augmentation import (
    RandomObjectCrop,
    RandomPhotometricDistortion,
    RandomResize,
    perturb_frame,
    sample_camera_motion,
)
from .clip_samplers import Record
from .crop import PADDING_VALUE, Crop, read_crop, read_image_size
from .datasets.catalog import get_annotation_boxes
from .pasting import PastedObject, animate_objects, paste_objects

# A supplied detection is kept if more than this fraction of its area is inside the crop.
MIN_DETECTION_INSIDE = 0.3


class ClipMapper:
    """
    Maps a clip of dataset dicts to the model's training input. All frames of a clip share one
    augmentation, except mosaics. The boxes of videos are not clipped to the crop, so the model
    learns full-body boxes.
    """

    @configurable
    def __init__(
        self,
        *,
        crop_sampler: Callable[[tuple[int, int], np.ndarray, float], Crop],
        augmentations: Sequence[T.Augmentation],
        image_format: str,
        min_visibility: float,
        amodal_classes: Sequence[int] = (0,),
    ) -> None:
        """
        Args:
            crop_sampler: draws the region and size of the output from an image's (height, width),
                XYXY boxes (N, 4) and zoom: a `RandomObjectCrop` or a `RandomResize`.
            augmentations: applied to the cropped frames.
            image_format: "BGR" or "RGB".
            min_visibility: a visible fraction up to this value is set to 0.
            amodal_classes: the classes whose boxes extend past the crop in static images too.
                Photos label the visible part, and pedestrian videos the whole body.
        """
        self.crop_sampler = crop_sampler
        self.augmentations = T.AugmentationList(augmentations)
        self.image_format = image_format
        self.min_visibility = min_visibility
        self.amodal_classes = amodal_classes

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options, window = cfg.INPUT, cfg.INPUT.WINDOW
        test_size = options.MIN_SIZE_TEST, options.MAX_SIZE_TEST
        train_size = options.MIN_SIZE_TRAIN, options.MAX_SIZE_TRAIN
        augmentations = [RandomPhotometricDistortion()] if options.CLIP.COLOR_JITTER else []
        if (flip := options.RANDOM_FLIP) != "none":
            augmentations.append(
                T.RandomFlip(horizontal=flip == "horizontal", vertical=flip == "vertical")
            )
        return {
            "crop_sampler": (
                RandomObjectCrop(
                    window.SIZE, window.MAX_HEIGHT, window.ZOOM, *test_size, window.MAX_WIDTH
                )
                if window.ENABLED
                else RandomResize(*train_size, options.MIN_SIZE_TRAIN_SAMPLING)
            ),
            "augmentations": augmentations,
            "image_format": options.FORMAT,
            "min_visibility": options.CLIP.MIN_VISIBILITY,
            "amodal_classes": [
                index
                for index, name in enumerate(cfg.MODEL.ROI_HEADS.CLASS_NAMES)
                if name.lower() == "person"
            ],
        }

    def __call__(self, clip: list[Record]) -> dict[str, Any]:
        """
        Returns:
            `frames`, a list of dicts with `image` (C, H, W), `instances` (see `modeling.targets`)
            and `detections` (N, 4); `identities_only`, True if the boxes are not detection
            targets; and `unlabelled_classes`, whose objects may be in the clip without a box.
        """
        clip_crop = self.sample_crop(clip)
        # The image is a placeholder: the transform is drawn from its size.
        placeholder = np.zeros((*clip_crop.size, 3), np.uint8)
        transform = self.augmentations(T.AugInput(placeholder))
        pasted = animate_objects(clip[0].get("pasted_objects", ()), clip_crop.size, len(clip))
        frames = []
        for record, objects in zip(clip, pasted, strict=True):
            crop = clip_crop
            if _is_static(record):
                crop = sample_camera_motion(_get_image_size(record)).compose(clip_crop)
            elif "tiles" in record:  # each mosaic stands for another camera
                transform = self.augmentations(T.AugInput(placeholder))
            frames.append(self._map_frame(record, crop, transform, objects))
        return {
            "frames": frames,
            "identities_only": "tiles" in clip[0],
            "unlabelled_classes": clip[0].get("unlabelled_classes", []),
        }

    def sample_crop(self, clip: list[Record]) -> Crop:
        """Draw the crop of `clip` from its middle frame. No image is decoded."""
        record = clip[len(clip) // 2]
        size = _get_image_size(record)
        if "tiles" in record:
            return Crop(np.zeros(2), np.array(size[::-1]), size)
        visible = [
            a
            for a in record["annotations"]
            if not a.get("iscrowd") and a.get("visibility", 1) > self.min_visibility
        ]
        boxes = get_annotation_boxes(visible)
        boxes = boxes[_compute_inside_fraction(boxes, size).numpy() > 0]
        return self.crop_sampler(size, boxes, record.get("zoom", 1.0))

    def _map_frame(
        self, record: Record, crop: Crop, transform: T.Transform, pasted: list[PastedObject]
    ) -> dict[str, Any]:
        is_mosaic = "tiles" in record
        image = _render_mosaic(record) if is_mosaic else read_crop(record["file_name"], crop)
        size, source_boxes = crop.size, get_annotation_boxes(record["annotations"])
        inside_source = _compute_inside_fraction(source_boxes, _get_image_size(record))
        inside_source = F.pad(inside_source, (0, len(pasted)), value=1)
        boxes = crop.apply_box(source_boxes)
        image, uncovered = paste_objects(image, boxes, pasted)
        image = transform.apply_image(perturb_frame(image) if _is_static(record) else image)
        boxes = transform.apply_box(np.vstack([boxes, *(p.box for p in pasted)]))
        annotations = record["annotations"] + [p._asdict() for p in pasted]

        def get_column(key: str, default: Any, dtype: torch.dtype) -> torch.Tensor:
            return torch.tensor([a.get(key, default) for a in annotations], dtype=dtype)

        inside_crop = _compute_inside_fraction(boxes, size)
        # An annotation's visibility already excludes the part outside the source image.
        visibility = (
            get_column("visibility", 1.0, torch.float) * torch.from_numpy(uncovered).float()
        )
        visibility *= (inside_crop / inside_source).clamp(max=1)
        classes = get_column("category_id", 0, torch.long)
        is_clipped = ~np.isin(classes, self.amodal_classes)
        is_clipped[: len(source_boxes)] &= _is_static(record)
        boxes[is_clipped] = boxes[is_clipped].clip(0, size[::-1] * 2)
        instances = Instances(
            size,
            gt_boxes=Boxes(boxes),
            gt_classes=classes,
            gt_ids=get_column("identity", -1, torch.long),
            gt_visibility=visibility * (visibility > self.min_visibility),
            gt_ignore=get_column("iscrowd", False, torch.bool),
        )
        detections = record.get("detections", np.zeros((0, 4)))[:, :4]
        detections = transform.apply_box(crop.apply_box(detections))
        is_inside = _compute_inside_fraction(detections, size) > MIN_DETECTION_INSIDE
        channels = image.transpose(2, 0, 1)[:: -1 if self.image_format == "RGB" else 1]
        return {
            "image": torch.from_numpy(channels.copy()),
            "instances": instances[(inside_crop > 0) & (inside_source > 0)],
            "detections": Boxes(detections).tensor[is_inside],
        }


def _is_static(record: Record) -> bool:
    return "video" not in record and "tiles" not in record


def _get_image_size(record: Record) -> tuple[int, int]:
    if "tiles" in record:
        return record["height"], record["width"]
    return read_image_size(record["file_name"])


def _render_mosaic(record: Record) -> np.ndarray:
    mosaic = np.full((record["height"], record["width"], 3), PADDING_VALUE, np.uint8)
    for file_name, x, y, width, height in record["tiles"]:
        mosaic[y : y + height, x : x + width] = resize_image(read_image(file_name), height, width)
    return mosaic


def _compute_inside_fraction(boxes: np.ndarray, image_size: tuple[int, int]) -> torch.Tensor:
    """Return the fraction (N,) of each box's area inside the image; 0 for an invalid box."""
    is_valid = np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    fractions = np.zeros(len(boxes), np.float32)
    fractions[is_valid] = compute_inside_fractions(boxes[is_valid], image_size)
    return torch.from_numpy(fractions)
