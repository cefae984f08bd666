"""
Datasets are lists of Detectron2's standard dicts, one per image. Frames of a video add:

- `video`: its name; `frame`: the number, from 1; `fps`;
- `scene`: equal for videos that show the same footage, and thus the same identities;
- `detections`: rows of x1, y1, x2, y2, score, if the video has a detection file;
- `ground_truth_file`: the path of its labels, in a MOTChallenge sequence;
- in each annotation, `track_id` and `visibility`. `iscrowd` marks a region to ignore.

An image may have `zoom`, which scales its training crops, and `instance_mask_file_name`, a PNG in
which each object has its own label from 1 to 254.

Frames of a sequence without images have no `file_name`.
Re-identification crops have only `file_name` and `person`.
"""

from . import builtin  # noqa: F401  (registers the builtin datasets)
from .coco import register_coco_dataset
from .crowdhuman import register_crowdhuman
from .mot import register_mot_dataset
from .reid import register_reid_dataset

__all__ = [
    "register_coco_dataset",
    "register_crowdhuman",
    "register_mot_dataset",
    "register_reid_dataset",
]
