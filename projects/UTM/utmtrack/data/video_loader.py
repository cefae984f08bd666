from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.utils import comm

from ..errors import InputError
from ..io.images import read_image
from .datasets.catalog import get_records
from .sharding import get_balanced_shard
from .workers import map_in_workers


class VideoLoader:
    """
    Yields the frames of this process's videos in order, each as a batch of one dataset dict with
    `image`, a BGR array. A video is never split across processes.
    """

    @configurable
    def __init__(self, *, dataset_name: str, num_workers: int = 4) -> None:
        """
        Args:
            dataset_name: name or path of a dataset of videos.
            num_workers: maximum number of loader processes.
        """
        records = get_video_records(dataset_name)
        videos = [list(frames) for _, frames in groupby(records, itemgetter("video"))]
        shard = get_balanced_shard(list(map(len, videos)), comm.get_rank(), comm.get_world_size())
        self.records = [record for index in shard for record in videos[index]]
        self.num_workers = num_workers

    @classmethod
    def from_config(cls, cfg: CfgNode, dataset_name: str) -> dict[str, Any]:
        return {"dataset_name": dataset_name, "num_workers": cfg.DATALOADER.NUM_WORKERS}

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[list[dict[str, Any]]]:
        return map_in_workers(_load_frame, self.records, self.num_workers)


def get_video_records(dataset_name: str) -> list[dict[str, Any]]:
    """Return the records of a dataset, which must consist of videos."""
    records = get_records(dataset_name)
    if "video" not in records[0]:
        raise InputError(f"dataset {dataset_name!r} has no videos to test tracking on")
    for record in records:
        if "file_name" not in record:
            raise InputError(f"dataset {dataset_name!r}: {record['video']} has no images")
    return records


def _load_frame(record: dict[str, Any]) -> list[dict[str, Any]]:
    return [record | {"image": read_image(record["file_name"])}]
