import os
from pathlib import Path

from .crowdhuman import register_crowdhuman
from .lite import register_lite_datasets
from .mot import register_mot_dataset
from .reid import register_reid_dataset


def register_builtin_datasets(root: Path) -> None:
    """Register the datasets of `datasets/README.md`."""
    for benchmark in ("MOT16", "MOT17", "MOT20"):
        name, directory = benchmark.lower(), root / benchmark
        register_mot_dataset(f"{name}_train", directory / "train")
        register_mot_dataset(f"{name}_train_half", directory / "train", half="first")
        register_mot_dataset(f"{name}_val_half", directory / "train", half="second")
        register_mot_dataset(f"{name}_test", directory / "test")
    crowdhuman = root / "crowdhuman"
    for split in ("train", "val"):
        register_crowdhuman(
            f"crowdhuman_{split}", crowdhuman / f"annotation_{split}.odgt", crowdhuman / "Images"
        )
    register_reid_dataset("market1501", root / "market1501" / "bounding_box_train")
    register_reid_dataset("cuhk03", root / "cuhk03-np" / "labeled" / "bounding_box_train")
    register_lite_datasets(root / "lite")


register_builtin_datasets(Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser())
