"""The datasets of the shipped models, in the layout that datasets/README.md describes."""

from functools import partial
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from .catalog import Record
from .coco import load_coco_dataset
from .mot import register_mot_dataset
from .reid import load_reid_dataset

# The last part of a dataset, by file name, is its validation split.
VALIDATION_PHOTO_FRACTION = 0.05
VALIDATION_PERSON_FRACTION = 0.1
COCO_NAMES = {"aeroplane": "airplane", "motorbike": "motorcycle", "van": "car"}
# Directory and `zoom` of each set of photos. The zoom brings its objects to the sizes that they
# have in videos: VOC's fill the photo, and VisDrone's are a few pixels wide.
PHOTO_DATASETS = {"voc": ("voc2012", 0.68), "visdrone": ("visdrone2019", 2.0)}


def register_lite_datasets(root: Path) -> None:
    """Register the datasets `lite_*` of the directory `root`."""
    for split in ("train", "trajectories", "val"):
        register_mot_dataset(f"lite_{split}", root / split)
    register_mot_dataset("lite_train_with_vehicles", root / "train", with_vehicles=True)
    stills = root / "stills"
    DatasetCatalog.register(
        "lite_coco", partial(_load_photos, "lite_coco", stills / "coco256", 0.8)
    )
    for suffix, is_validation in (("", False), ("_val", True)):
        for key, (directory, zoom) in PHOTO_DATASETS.items():
            name = f"lite_{key}{suffix}"
            load = partial(_load_photo_split, name, stills / directory, zoom, is_validation)
            DatasetCatalog.register(name, load)
        load = partial(_load_people, stills / "market1501" / "bounding_box_train", is_validation)
        DatasetCatalog.register(f"lite_market1501{suffix}", load)


def _load_photos(name: str, directory: Path, zoom: float) -> list[Record]:
    """Return the records in order of their file names, with COCO's class names."""
    records, source_names = load_coco_dataset(directory / "instances.json", directory / "images")
    source_names = [COCO_NAMES.get(class_name, class_name) for class_name in source_names]
    class_names = list(dict.fromkeys(source_names))
    MetadataCatalog.get(name).set(thing_classes=class_names)
    masks = {path.stem: str(path) for path in directory.glob("masks/*.png")}
    for record in records:
        record["zoom"] = zoom
        if mask := masks.get(Path(record["file_name"]).stem):
            record["instance_mask_file_name"] = mask
        for annotation in record["annotations"]:
            annotation["category_id"] = class_names.index(source_names[annotation["category_id"]])
    return sorted(records, key=lambda record: record["file_name"])


def _load_photo_split(name: str, directory: Path, zoom: float, is_validation: bool) -> list[Record]:
    records = _load_photos(name, directory, zoom)
    boundary = round(len(records) * (1 - VALIDATION_PHOTO_FRACTION))
    return records[boundary:] if is_validation else records[:boundary]


def _load_people(directory: Path, is_validation: bool) -> list[Record]:
    records = load_reid_dataset(directory)
    people = sorted({record["person"] for record in records})
    held_out = set(people[round(len(people) * (1 - VALIDATION_PERSON_FRACTION)) :])
    return [record for record in records if (record["person"] in held_out) == is_validation]
