import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode, configurable
from detectron2.utils import comm
from torch.utils.data import Dataset

from ..errors import InputError
from .clip_samplers import MosaicSampler, Record, StaticImageSampler, VideoSampler
from .datasets.catalog import check_class_names, check_excluded_prefixes, get_records, remap_classes
from .mapper import ClipMapper
from .pasting import PasteSampler


class ClipDataset(Dataset):
    """
    An infinite sequence of training clips. A clip depends only on its index and the seed, so a
    resumed run gets the same clips as an uninterrupted one.
    """

    @configurable
    def __init__(
        self,
        *,
        names: Sequence[str],
        mapper: ClipMapper,
        class_names: Sequence[str] = ("person",),
        clip_length: int = 3,
        frame_gap: Sequence[float] = (0.05, 1.5),
        weights: Sequence[float] = (),
        pretrain_names: Sequence[str] = (),
        pretrain_clip_count: int = 0,
        excluded_videos: Sequence[str] = (),
        mosaic_size: int = 352,
        keep_untracked: bool = False,
        paste_probability: float = 0.0,
        seed: int = -1,
    ) -> None:
        """
        Args:
            names: names or paths of the training datasets.
            mapper: maps a clip of dataset dicts to the model's input.
            class_names: the model's classes. Objects of other classes are background.
            clip_length: number of frames in a clip.
            frame_gap: (minimum, maximum) seconds between consecutive frames of a clip.
            weights: relative sampling weight of each of `names`. Empty: equal weights.
            pretrain_names: datasets of the first `pretrain_clip_count` clips.
            excluded_videos: name prefixes of the videos to leave out.
            mosaic_size: side of a mosaic of re-identification images, in pixels.
            keep_untracked: keep the objects of other classes, to learn to follow and embed them.
            paste_probability: that masked objects of the datasets are pasted into a clip.
            seed: negative for a random seed that all training processes share.
        """
        self.names = list(names)
        self.pretrain_names = list(pretrain_names) if pretrain_clip_count else []
        self.pretrain_clip_count = pretrain_clip_count
        if not self.names:
            raise InputError("""DATASETS.TRAIN is empty; set it as in '["path/to/sequences"]'""")
        if pretrain_clip_count and not pretrain_names:
            raise InputError("SOLVER.STAGE_ENDS includes pre-training; DATASETS.PRETRAIN is empty")
        self.probabilities = _normalize_weights(weights, len(names))
        self.mapper = mapper
        self.clip_length = clip_length
        self.seed = seed if seed >= 0 else comm.shared_random_seed()

        datasets = _read_datasets([*self.pretrain_names, *names], tuple(excluded_videos))
        for name, records in datasets.items():
            if "person" not in records[0]:
                datasets[name] = remap_classes(name, records, class_names, keep_untracked)
        identities = itertools.count()
        self.samplers = {
            name: _build_sampler(records, identities, frame_gap, mosaic_size)
            for name, records in datasets.items()
        }
        self.paste_sampler = PasteSampler(itertools.chain(*datasets.values()), paste_probability)
        self.num_identities = next(identities)
        check_class_names(class_names, datasets)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "names": cfg.DATASETS.TRAIN,
            "mapper": ClipMapper(cfg),
            "class_names": cfg.MODEL.ROI_HEADS.CLASS_NAMES,
            "clip_length": cfg.INPUT.CLIP.LENGTH,
            "frame_gap": cfg.INPUT.CLIP.GAP,
            "weights": cfg.DATASETS.TRAIN_WEIGHTS,
            "pretrain_names": cfg.DATASETS.PRETRAIN,
            "pretrain_clip_count": cfg.SOLVER.STAGE_ENDS[0] * cfg.SOLVER.IMS_PER_BATCH,
            "excluded_videos": cfg.DATASETS.LEAVE_OUT,
            "mosaic_size": cfg.INPUT.WINDOW.SIZE,
            "keep_untracked": cfg.MODEL.ROI_HEADS.ANY_OBJECT,
            "paste_probability": cfg.INPUT.CLIP.PASTE_PROBABILITY,
            "seed": cfg.SEED,
        }

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.mapper(self._sample_clip(index))

    def get_image_size(self, index: int) -> tuple[int, int]:
        """Return the (height, width) of the frames of `self[index]`, without decoding them."""
        return self.mapper.sample_crop(self._sample_clip(index)).size

    def _sample_clip(self, index: int) -> list[Record]:
        """Draw clip `index`. This also seeds the global generator that the mapper draws from."""
        np.random.seed([self.seed, index])
        if index < self.pretrain_clip_count:
            name = np.random.choice(self.pretrain_names)
        else:
            name = np.random.choice(self.names, p=self.probabilities)
        clip = self.samplers[name](self.clip_length)
        if "tiles" not in clip[0]:
            clip[0] = clip[0] | {"pasted_objects": self.paste_sampler()}
        return clip


def _normalize_weights(weights: Sequence[float], dataset_count: int) -> np.ndarray:
    values = np.array(weights or [1] * dataset_count, float)
    if len(values) != dataset_count or values.min() < 0 or not 0 < values.sum() < np.inf:
        raise InputError(
            f"expected {dataset_count} DATASETS.TRAIN_WEIGHTS >= 0 with a positive sum, one for "
            f"each dataset of DATASETS.TRAIN, got {weights}"
        )
    return values / values.sum()


def _read_datasets(names: list[str], excluded_videos: tuple[str, ...]) -> dict[str, list[Record]]:
    """Return the records of each dataset, without the videos that have an excluded prefix."""
    datasets = {name: get_records(name) for name in dict.fromkeys(names)}
    videos = (r["video"] for records in datasets.values() for r in records if "video" in r)
    check_excluded_prefixes(excluded_videos, videos)
    for name, records in datasets.items():
        datasets[name] = [r for r in records if not r.get("video", "").startswith(excluded_videos)]
        if not datasets[name]:
            raise InputError(f"DATASETS.LEAVE_OUT excludes all of dataset {name!r}")
        for record in datasets[name]:
            if "file_name" not in record:
                raise InputError(f"dataset {name!r}: {record['video']} has no images")
            if "annotations" not in record and "person" not in record:
                raise InputError(f"dataset {name!r}: {record['file_name']} has no ground truth")
            if not os.path.isfile(record["file_name"]):
                raise InputError(f"dataset {name!r}: {record['file_name']}: no such file")
    return datasets


def _build_sampler(
    records: list[Record], identities: Iterator[int], frame_gap: Sequence[float], mosaic_size: int
) -> Callable[[int], list[Record]]:
    if "person" in records[0]:
        return MosaicSampler(records, identities, mosaic_size)
    if "video" in records[0]:
        return VideoSampler(records, identities, frame_gap)
    return StaticImageSampler(records)
