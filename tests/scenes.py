"""Scenes with known ground truth."""

from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np

ROOT = Path(__file__).parents[1]
DEMO = ROOT / "demo" / "pets.mp4"
# Frame index and x1, y1, x2, y2 of three isolated people in the demo clip.
PERSON_CROPS = [(70, 616, 265, 654, 369), (51, 593, 217, 630, 311), (70, 215, 183, 250, 269)]


@cache
def read_demo_frames():
    with av.open(DEMO) as video:
        return [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]


@cache
def get_background():
    median = np.median(read_demo_frames()[::8], axis=0).astype(np.uint8)
    mask = np.zeros(median.shape[:2], np.uint8)
    mask[104:160, 676:724] = 1  # two people who stand still remain in the median
    return cv2.inpaint(median, mask, 3, cv2.INPAINT_TELEA)


def render_frame(positions):
    """A frame with real people at {person: (left, top)}, and their rows of box and score."""
    frame, rows = get_background().copy(), []
    for person, position in positions.items():
        index, x1, y1, x2, y2 = PERSON_CROPS[person]
        crop = read_demo_frames()[index][y1:y2, x1:x2]
        mask = cv2.absdiff(crop, get_background()[y1:y2, x1:x2]).max(axis=2) > 20
        left, top = map(round, position)
        frame[top : top + y2 - y1, left : left + x2 - x1][mask] = crop[mask]
        rows.append([left, top, left + x2 - x1, top + y2 - y1, 0.9])
    return frame, np.array(rows, float).reshape(-1, 5)


def make_linear_sequence(length):
    """Three people, well apart, at 10 frames a second."""
    return [
        render_frame({0: (60 + 4 * t, 190), 1: (330 + 3 * t, 260), 2: (660 - 3 * t, 230)})
        for t in range(length)
    ]


def make_oscillating_sequence(length, speed):
    """Three people who oscillate past each other, at up to `speed` pixels a frame."""
    frequencies, phases = np.array([0.12, 0.17, 0.2]), np.array([0, 2, 4])
    lefts = 340 + speed / frequencies * np.sin(np.arange(length)[:, None] * frequencies + phases)
    return [render_frame({i: (x, 200 + 25 * i) for i, x in enumerate(row)}) for row in lefts]


def make_bouncing_sequence(length, speed):
    """Two balls that fall and rise at `speed` pixels a frame."""
    scene = []
    for t in range(length):
        corners = np.c_[
            [150 + 5 * t, 600 - 5 * t], 150 + abs((speed * t + np.r_[0, 130]) % 500 - 250)
        ]
        frame = get_background().copy()
        for center, color in zip(
            (corners + 18).tolist(), [(0, 90, 250), (250, 60, 0)], strict=True
        ):
            cv2.circle(frame, center, 18, color, cv2.FILLED)
        scene.append((frame, np.c_[corners, corners + 36, [[0.9, 32]] * 2]))
    return scene


def add_box_noise(scene):
    """Add Gaussian noise of one pixel to the boxes."""
    rng = np.random.default_rng(0)
    for frame, rows in scene:
        yield frame, np.c_[rng.normal(rows[:, :4], 1), rows[:, 4:]]


def make_block_sequence(seed, length=16, count=3, size=128):
    """Two-coloured blocks that drift over noise: (frame, boxes) for each frame."""
    rng = np.random.default_rng(seed)
    background = cv2.resize(rng.integers(90, 150, (8, 8, 3), np.uint8), (size, size))
    colors = rng.choice([0, 255], (count, 2, 3))
    starts = np.c_[np.linspace(14, size - 30, count), rng.uniform(16, size - 56, count)]
    speeds = rng.uniform(-0.6, 0.6, (count, 2))
    scene = []
    for t in range(length):
        frame, corners = background.copy(), (starts + t * speeds).astype(int)
        for (x, y), (upper, lower) in zip(corners, colors, strict=True):
            frame[y : y + 20, x : x + 16], frame[y + 20 : y + 40, x : x + 16] = upper, lower
        scene.append((frame, np.c_[corners, corners + np.array([16, 40])].astype(float)))
    return scene


def write_sequence(directory, scene, fps=10):
    """A MOTChallenge sequence, whose detections are its true boxes."""
    for part in ("img1", "gt", "det"):
        (directory / part).mkdir(parents=True)
    ground_truth = detections = ""
    for number, (frame, rows) in enumerate(scene, 1):
        cv2.imwrite(str(directory / "img1" / f"{number:06d}.jpg"), frame)
        for track_id, (x1, y1, x2, y2, *_) in enumerate(rows, 1):
            ground_truth += f"{number},{track_id},{x1},{y1},{x2 - x1},{y2 - y1},1,1,1\n"
            detections += f"{number},-1,{x1},{y1},{x2 - x1},{y2 - y1},0.9\n"
    (directory / "gt/gt.txt").write_text(ground_truth)
    (directory / "det/det.txt").write_text(detections)
    (directory / "seqinfo.ini").write_text(f"[Sequence]\nframeRate={fps}\nseqLength={len(scene)}\n")
    return directory


def write_video(path, frames, times=None, codec="libx264", rotation=0, pixels="yuv420p", **options):
    with av.open(str(path), "w", options=options) as video:
        stream = video.add_stream(codec, 10)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.time_base = base = Fraction(1, 10 if times is None else 1000)
        stream.codec_context.pix_fmt = pixels
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts, frame.time_base = (
                index if times is None else round(times[index] / base),
                base,
            )
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path
