"""Clip sampling, crop decoding and the data loaders."""

import itertools
import os
import shutil

import cv2
import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from scenes import make_block_sequence, write_sequence
from training_helpers import build_config, write_block_dataset, write_coco_dataset
from utmtrack import InputError
from utmtrack.data.augmentation import RandomObjectCrop
from utmtrack.data.clip_dataset import ClipDataset
from utmtrack.data.clip_samplers import VideoSampler
from utmtrack.data.crop import PADDING_VALUE, Crop, read_crop, read_image_size
from utmtrack.data.datasets import register_reid_dataset
from utmtrack.data.datasets.catalog import get_records
from utmtrack.data.train_loader import GROUP_ITERATIONS
from utmtrack.data.workers import get_worker_count, map_in_workers
from utmtrack.engine.trainer import Trainer
from utmtrack.inference.dataset_tracker import DatasetTracker
from utmtrack.io.images import read_image


def measure_bright_box(image):
    """Return the XYXY box of a white rectangle on a darker background."""
    ys, xs = np.nonzero(image.mean(axis=2) > 127)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def get_checksums(loader, batch_count):
    batches = itertools.islice(loader, batch_count)
    return [[clip["frames"][0]["image"].sum().item() for clip in batch] for batch in batches]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_random_crops_show_an_object_where_they_map_its_box(tmp_path, suffix):
    image, path = np.zeros((603, 805, 3), np.uint8), str(tmp_path / f"image.{suffix}")
    image[211:402, 333:517] = 255
    cv2.imwrite(path, image)
    rng = np.random.default_rng(0)
    for scale in [0.06, 0.12, 0.2, 0.3, 0.5, 0.7, 1.0, 1.6]:
        origin, extent = rng.uniform(-50, 150, 2), rng.uniform(620, 900, 2)
        size = tuple(int(side) for side in extent[::-1] * scale)
        expected = (np.array([[333, 211], [517, 402]]) - origin) * size[::-1] / extent
        crop = Crop(origin, extent, size)
        assert crop.apply_box(np.array([[333, 211, 517, 402]]))[0] == pytest.approx(expected.flat)
        assert measure_bright_box(read_crop(path, crop)) == pytest.approx(expected.flat, abs=0.8)


def test_downscaled_jpeg_crop_decodes_a_reduced_image(tmp_path, monkeypatch):
    path, decoded_shapes, imread = str(tmp_path / "image.jpg"), [], cv2.imread
    cv2.imwrite(path, np.zeros((1080, 1920, 3), np.uint8))

    def record_shape(*arguments):
        decoded_shapes.append((image := imread(*arguments)).shape[:2])
        return image

    monkeypatch.setattr("cv2.imread", record_shape)
    for side in (200, 390, 400):
        image = read_crop(path, Crop(np.array([-20, 0]), np.array([side, side]), (100, 100)))
        assert image[0, 0, 0] == PADDING_VALUE and image[50, 50, 0] == 0
    assert decoded_shapes == [(540, 960), (540, 960), (270, 480)]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_size_and_reduced_decoding_follow_exif_orientation(tmp_path, suffix, orientation):
    pixels, path = np.zeros((80, 160, 3), np.uint8), str(tmp_path / f"image.{suffix}")
    pixels[8:40, 16:64] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    image = read_image(path)
    height, width = read_image_size(path)
    assert (height, width) == image.shape[:2]
    half = read_crop(path, Crop(np.zeros(2), np.array([width, height]), (height // 2, width // 2)))
    assert [2 * edge for edge in measure_bright_box(half)] == measure_bright_box(image)


@pytest.mark.parametrize("flip", ["horizontal", "vertical"])
@pytest.mark.parametrize("uses_crops", [True, False])
def test_clip_shares_one_augmentation_that_also_maps_the_boxes(tmp_path, uses_crops, flip):
    frame, box = np.zeros((120, 200, 3), np.uint8), np.array([[60, 20, 80, 70.0]])
    frame[20:70, 60:80] = 255
    write_sequence(tmp_path / "train", [(frame, box)] * 5)
    options = ["INPUT.WINDOW.ENABLED", uses_crops, "INPUT.CLIP.COLOR_JITTER", True]
    options += ["INPUT.MIN_SIZE_TRAIN", (80, 160), "INPUT.RANDOM_FLIP", flip]
    dataset, corners = ClipDataset(build_config(tmp_path, tmp_path, *options)), set()
    for index in range(10):
        first, second = dataset[index]["frames"]
        assert first["image"].equal(second["image"])
        assert first["image"].shape[1:] == dataset.get_image_size(index)
        for box in first["instances"].gt_boxes.tensor:
            x1, y1, x2, y2 = box.clamp(min=0).round().int().tolist()
            interior = first["image"][:, y1 + 2 : y2 - 2, x1 + 2 : x2 - 2].float()
            if interior.numel():
                assert interior.mean() > 120
                corners.add((x1, y1))
    assert len(corners) > 2


@pytest.mark.parametrize(
    ("max_height", "crop_height", "box_height"), [(0, 96, 110), (300, 288, 200)]
)
def test_crop_grows_or_scales_down_for_a_tall_object(max_height, crop_height, box_height):
    box = np.array([[180, 100, 220, 300.0]])
    np.random.seed(1)
    crop = RandomObjectCrop(96, max_height, (1, 1), 400, 400)((400, 400), box)
    _, top, _, bottom = crop.apply_box(box)[0]
    assert crop.size == (crop_height, 96)
    assert bottom - top == pytest.approx(box_height, rel=0.09)
    sampler = RandomObjectCrop(96, 0, (1, 1), 400, 400, max_width=max_height)
    assert sampler((400, 400), box[:, [1, 0, 3, 2]]).size == (96, crop_height)


@pytest.mark.parametrize(("video_length", "clip_length"), [(300, 3), (40, 31), (31, 31), (5, 31)])
def test_clip_repeats_a_frame_only_if_the_video_is_shorter(video_length, clip_length):
    shared = {"video": "a", "scene": "a", "fps": 30, "annotations": []}
    records = [shared | {"frame": number} for number in range(1, video_length + 1)]
    sampler = VideoSampler(records, itertools.count(), (0.05, 1.5))
    np.random.seed(0)
    for _ in range(50):
        numbers = [record["frame"] for record in sampler(clip_length)]
        assert len(numbers) == clip_length and numbers == sorted(numbers)
        assert len(set(numbers)) == min(video_length, clip_length)


def test_track_ids_are_shared_only_by_copies_of_a_video(tmp_path):
    write_block_dataset(tmp_path)
    shutil.copytree(tmp_path / "train/scene0", tmp_path / "train/scene0-SDP")
    assert ClipDataset(build_config(tmp_path, tmp_path)).num_identities == 6
    cfg = build_config(tmp_path, tmp_path, "DATASETS.LEAVE_OUT", ["scene0"])
    assert ClipDataset(cfg).num_identities == 3


def test_static_images_become_clips_with_camera_motion(tmp_path):
    names = [write_coco_dataset(tmp_path / "coco")]
    dataset = ClipDataset(build_config(tmp_path, tmp_path, "DATASETS.TRAIN", names))
    first, second = dataset[0]["frames"]
    assert dataset.num_identities == 0 and not first["image"].equal(second["image"])
    assert set(first["instances"].gt_ids.tolist()) & set(second["instances"].gt_ids.tolist())


def test_sparse_labels_keep_their_timestamps(tmp_path, network):
    records = get_records(write_coco_dataset(tmp_path / "coco", frame_step=30))
    first, second = VideoSampler(records, itertools.count(), (0.8, 0.8))(2)
    assert second["frame"] - first["frame"] == 30

    model, timestamps = DatasetTracker(network), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("utmtrack.Tracker.update", lambda *a: timestamps.append((a[0], a[3])))
        for record in records[:2] * 2:
            model([record | {"image": None, "detections": []}])
    trackers, seconds = zip(*timestamps, strict=True)
    assert seconds == (0, 1, 0, 1)
    assert trackers[0] is trackers[1] and trackers[1] is not trackers[2]


def test_pretraining_batches_are_mosaics_of_reid_images(tmp_path):
    write_block_dataset(tmp_path)
    for person, camera in itertools.product((2, 7, 11), (1, 2)):
        path = tmp_path / f"{person:04d}_c{camera}s1_000451_03.jpg"
        cv2.imwrite(str(path), np.full((128, 64, 3), 20 * person, np.uint8))
    register_reid_dataset(name := str(tmp_path / "reid"), tmp_path)
    options = ["DATASETS.PRETRAIN", [name], "SOLVER.STAGE_ENDS", (3, 4, 5)]
    loader = Trainer.build_train_loader(build_config(tmp_path, tmp_path, *options))
    assert loader.dataset.num_identities == 3 + 6
    clips = [clip for batch in itertools.islice(loader, 5) for clip in batch]
    assert [clip["identities_only"] for clip in clips] == [True] * 6 + [False] * 4
    for frame in clips[0]["frames"]:
        x, y = frame["instances"].gt_boxes.get_centers().long().T
        expected = np.array([40, 140, 220])[frame["instances"].gt_ids]
        assert frame["image"][0, y, x].tolist() == pytest.approx(expected, abs=2)


def test_batches_group_clips_by_size_and_use_each_clip_once(tmp_path):
    boxes = np.array([[10, 10, 30, 60.0], [60, 10, 100, 190]])
    write_sequence(tmp_path / "train", [(np.zeros((200, 200, 3), np.uint8), boxes)] * 3)
    options = ["INPUT.WINDOW.MAX_HEIGHT", 192, "INPUT.MIN_SIZE_TEST", 200]
    loader = Trainer.build_train_loader(build_config(tmp_path, tmp_path, *options))
    batches = list(itertools.islice(loader, GROUP_ITERATIONS))
    heights = [{clip["frames"][0]["image"].shape[1] for clip in batch} for batch in batches]
    assert {96} in heights and {192} in heights and heights.count({96, 192}) <= 1

    indices = list(itertools.islice(loader.generate_batch_indices(), 2 * GROUP_ITERATIONS))
    assert sorted(np.ravel(indices)) == list(range(4 * GROUP_ITERATIONS))
    for loader.start_iter in (1, GROUP_ITERATIONS, GROUP_ITERATIONS + 5):
        assert (next(loader.generate_batch_indices()) == indices[loader.start_iter]).all()


@pytest.mark.parametrize(
    ("core_count", "process_count", "expected"), [(1, 1, 0), (2, 1, 1), (2, 2, 0), (32, 2, 4)]
)
def test_worker_count_follows_the_cores(monkeypatch, core_count, process_count, expected):
    monkeypatch.setattr(os, "process_cpu_count", lambda: core_count)
    monkeypatch.setattr("detectron2.utils.comm.get_local_size", lambda: process_count)
    assert get_worker_count(4) == expected


def create_arrays(seed):
    values = torch.randn(seed + 1, 5, generator=torch.Generator().manual_seed(seed))
    return [values, values.T, values[:, ::2], values[:0], values > 0, values.double().numpy()]


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded", "ignore:'pin_memory'")
@pytest.mark.parametrize("pin_memory", [False, True])
def test_workers_return_writable_arrays_of_any_layout(monkeypatch, pin_memory):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    results = list(map_in_workers(create_arrays, range(4), 1, pin_memory))
    torch.testing.assert_close(results, [create_arrays(seed) for seed in range(4)], rtol=0, atol=0)
    assert all(arrays[-1].flags.writeable for arrays in results)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_workers_give_the_same_batches_and_plain_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    sequence = write_sequence(tmp_path / "train", make_block_sequence(0, length=3))
    serial, parallel = (
        build_config(tmp_path, tmp_path, "DATALOADER.NUM_WORKERS", count) for count in (0, 2)
    )
    expected = get_checksums(Trainer.build_train_loader(serial), 5)
    assert get_checksums(Trainer.build_train_loader(parallel), 5) == expected

    loader = Trainer.build_test_loader(parallel, str(sequence))
    assert [record["frame"] for (record,) in loader] == [1, 2, 3]
    (sequence / "img1/000002.jpg").write_text("damaged")
    with pytest.raises(InputError, match=r"\A[^\n]*000002\.jpg"):
        list(loader)
