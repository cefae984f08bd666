import json
import math
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode
from pycocotools.coco import COCO

from ...errors import InputError
from ...io.files import read_text
from ...io.sequence import ASSUMED_FPS


def register_coco_dataset(name: str, json_file: str | Path, image_root: str | Path) -> None:
    """
    Register COCO JSON. If it has `videos`, then images need `video_id` and `frame_id` (or
    `frame_index`), and annotations `track_id` (or `instance_id`). Otherwise the images are static.
    """

    def load() -> list[dict[str, Any]]:
        records, class_names = load_coco_dataset(Path(json_file), Path(image_root))
        MetadataCatalog.get(name).set(thing_classes=class_names)
        return records

    DatasetCatalog.register(name, load)


def load_coco_dataset(json_file: Path, image_root: Path) -> tuple[list[dict[str, Any]], list[str]]:
    """Return one record per image, and the class names that `category_id` indexes."""
    text, coco = read_text(json_file), COCO()
    try:
        coco.dataset = json.loads(text)
        coco.createIndex()
        _check_references(coco)
        class_indices = {key: i for i, key in enumerate(sorted(coco.cats))}
        records = {
            key: {
                "file_name": str(image_root / image["file_name"].replace("\\", "/")),
                "image_id": key,
                "annotations": [_convert_annotation(a, class_indices) for a in coco.imgToAnns[key]],
            }
            for key, image in coco.imgs.items()
        }
        frames = (
            _group_into_videos(coco, records, json_file) if coco.dataset.get("videos") else None
        )
        return frames or list(records.values()), [coco.cats[key]["name"] for key in class_indices]
    except KeyError as error:
        raise InputError(f"{json_file}: {error} is missing") from None
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(f"{json_file}: not a COCO annotation file: {error}") from None


def _check_references(coco: COCO) -> None:
    """Raise for duplicate ids and dangling references, which pycocotools drops silently."""
    images, videos = coco.dataset["images"], coco.dataset.get("videos")
    _check_unique("the image id", [image["id"] for image in images])
    if unknown_ids := coco.imgToAnns.keys() - coco.imgs.keys():
        raise ValueError(f"an annotation's image_id, {unknown_ids.pop()!r}, is not in `images`")
    if videos:
        _check_unique("the video", [_get_video_name(video) for video in videos])
        _check_unique("(video_id, frame)", [(i["video_id"], _get_frame_number(i)) for i in images])
        if unknown_ids := {image["video_id"] for image in images} - {
            video["id"] for video in videos
        }:
            raise ValueError(f"an image's video_id, {unknown_ids.pop()!r}, is not in `videos`")


def _check_unique(description: str, values: list[Any]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise ValueError(f"{description} {value!r} occurs {count} times")


def _get_video_name(video: dict[str, Any]) -> str:
    """Return a name that is valid as the name of a result file."""
    name = str(video.get("name") or video.get("file_name") or video["id"])
    return re.sub(r"[/\\\0]", "-", name.strip())


def _get_frame_number(image: dict[str, Any]) -> int:
    return int(image["frame_index" if "frame_index" in image else "frame_id"])


def _convert_annotation(
    annotation: dict[str, Any], class_indices: dict[int, int]
) -> dict[str, Any]:
    left, top, width, height = map(float, annotation["bbox"])
    return {
        "bbox": [left, top, left + width, top + height],
        "bbox_mode": BoxMode.XYXY_ABS,
        "category_id": class_indices[annotation["category_id"]],
        "iscrowd": int(annotation.get("iscrowd") or annotation.get("ignore") or 0),
        "visibility": float(annotation.get("visibility", 1)),
        "track_id": annotation.get("track_id", annotation.get("instance_id")),
    }


def _group_into_videos(
    coco: COCO, records: dict[int, dict[str, Any]], path: Path
) -> list[dict[str, Any]]:
    images: dict[int, dict[int, int]] = defaultdict(dict)
    for key, image in coco.imgs.items():
        images[image["video_id"]][_get_frame_number(image)] = key
    frames = []
    for video in coco.dataset["videos"]:
        name, fps = _get_video_name(video), float(video.get("fps") or ASSUMED_FPS)
        if not 0 < fps < math.inf:
            raise ValueError(f"expected a finite fps > 0 for video {name!r}, got {fps}")
        video_fields = {"video": name, "scene": f"{path}/{name}", "fps": fps}
        first = min(images[video["id"]], default=0)
        for number, key in sorted(images[video["id"]].items()):
            if any(a["track_id"] is None and not a["iscrowd"] for a in records[key]["annotations"]):
                raise ValueError(f"an annotation of image {key} has no track_id or instance_id")
            frames.append(records[key] | video_fields | {"frame": number - first + 1})
    return frames
