"""Image sequences, and the search for sources in directories."""

import struct
import threading

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from utmtrack import InputError, read_video
from utmtrack.io.images import read_image
from utmtrack.io.prefetch import DEPTH
from utmtrack.io.sequence import Sequence
from utmtrack.io.sources import find_sources
from video_helpers import encode_video, make_numbered_images


def create_files(directory, names):
    for name in names.split():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        ("000001 000002 000004", [1, 2, 4]),
        ("000002 000003", [2, 3]),
        ("0 1 3", [1, 2, 4]),
        ("1 6 11", [1, 6, 11]),
        ("img001 img003", [1, 3]),
        ("frame_0_left frame_2_left", [1, 3]),
        ("IMG_4501 IMG_4507", [1, 2]),
        ("1700000000100 1700000000200", [1, 2]),
        ("a1 b7 c", [1, 2, 3]),
        ("01 1 5", [1, 2, 3]),
    ],
)
def test_frame_numbers_come_from_image_names(tmp_path, stems, expected):
    create_files(tmp_path, " ".join(f"{stem}.jpg" for stem in stems.split()))
    sequence = Sequence(tmp_path)
    assert list(sequence.frame_paths) == expected and sequence.length == expected[-1]
    assert sequence.frame_paths[expected[-1]].stem == stems.split()[-1]


def test_excerpt_with_its_own_length_is_counted(tmp_path):
    create_files(tmp_path, "img1/301.jpg img1/302.jpg")
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nseqLength=2\n")
    assert list(Sequence(tmp_path).frame_paths) == [1, 2]


@pytest.mark.parametrize(
    ("stems", "ground_truth_frames"),
    [("0 1 3", [0, 1, 3]), ("1 2 4", [1, 2, 4]), ("frame_000000 frame_000005", [1, 2])],
)
def test_cvat_frame_numbers_map_to_their_images(tmp_path, stems, ground_truth_frames):
    create_files(tmp_path, " ".join(["gt/labels.txt", *(f"img1/{s}.PNG" for s in stems.split())]))
    sequence = Sequence(tmp_path)
    numbers = np.add(ground_truth_frames, sequence.ground_truth_offset)
    assert [sequence.frame_paths[number].stem for number in numbers] == stems.split()


@pytest.mark.parametrize(("dtype", "name"), [(np.uint16, "a.png"), (np.float32, "a.tif")])
def test_high_bit_depth_is_scaled_to_its_range_despite_a_hot_pixel(tmp_path, dtype, name):
    expected = np.kron([[0, 51], [204, 255]], np.ones((8, 8)))
    values = (7500 + 2 * expected).astype(dtype)
    values[12, 12] = 65535
    cv2.imwrite(str(tmp_path / name), values)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.dstack([expected] * 3))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_orientation_is_applied(tmp_path, name):
    image, exif = np.zeros((48, 64, 3), np.uint8), Image.Exif()
    image[:16, :16], exif[ExifTags.Base.Orientation] = 255, 6  # rotate clockwise
    Image.fromarray(image).save(tmp_path / name, exif=exif)
    assert np.abs(read_image(tmp_path / name) - np.rot90(image, -1).astype(int)).mean() < 3


@pytest.mark.parametrize("size", [(16400, 2), (9000, 9000), (30000, 30000)])
def test_oversized_image_is_rejected_by_its_header(tmp_path, size):
    content = bytearray(cv2.imencode(".bmp", make_numbered_images(1)[0])[1])
    content[18:26] = struct.pack("<ii", *size)
    (tmp_path / "1.bmp").write_bytes(content)
    with pytest.raises(InputError, match=r"1\.bmp: its size.* past the limit"):
        list(read_video(tmp_path))


def test_prefetching_is_bounded_and_stops_with_the_caller(tmp_path, monkeypatch):
    def read_mock_image(path):
        threads.append(threading.current_thread())
        started.release()
        return make_numbered_images(1)[0]

    create_files(tmp_path, " ".join(f"{number}.jpg" for number in range(3 * DEPTH)))
    threads, started = [], threading.Semaphore(0)
    monkeypatch.setattr("utmtrack.io.sources.read_image", read_mock_image)
    frames = read_video(tmp_path, fps=2)
    assert [next(frames).time, next(frames).time] == [0, 0.5]
    assert all(started.acquire(timeout=10) for _ in range(DEPTH + 2))
    del frames
    assert len(threads) == DEPTH + 2 and not threads[0].is_alive()


@pytest.mark.parametrize(
    ("names", "expected", "skipped"),
    [
        ("a.mp4 b.MTS c.flv notes.txt .d.mp4", "a b c", ""),
        ("mon/cam.mp4 tue/cam.mp4 tue/x/y/1.jpg", "mon/cam tue/cam tue/x/y", ""),
        ("a.mp4 b.mp4 1.jpg 2.jpg 3.jpg", "root a b", ""),
        ("a.mp4 b.mp4 a.jpg c.xyz", "a b", "a.jpg, c.xyz"),
        ("train/s/img1/1.jpg test/t/seqinfo.ini test/t/v.mp4", "test/t train/s", ""),
        ("img1/1.jpg img1/2.jpg render.mp4", "root", "render.mp4"),
    ],
)
def test_each_file_in_a_directory_is_found_or_reported(tmp_path, caplog, names, expected, skipped):
    create_files(tmp_path / "root", names)
    (tmp_path / "root/cycle").symlink_to(tmp_path / "root")
    assert [source.name for source in find_sources(str(tmp_path / "root"))] == expected.split()
    assert f"skipped {skipped};" in caplog.text if skipped else not caplog.text


def test_read_video_rejects_a_directory_of_videos(tmp_path):
    create_files(tmp_path, "a.mp4 b.mp4")
    with pytest.raises(InputError, match="holds 2 videos"):
        read_video(tmp_path)


def test_thumbnail_beside_a_video_is_not_a_sequence(tmp_path):
    encode_video(tmp_path / "a.mp4", make_numbered_images(3))
    create_files(tmp_path, "preview.jpg seqinfo.ini")
    assert len(list(read_video(tmp_path))) == 3
