"""Camera motion and scene cuts on scenes whose true motion is known."""

import cv2
import numpy as np
import pytest

from scenes import get_background, read_demo_frames
from utmtrack.tracking.camera import CameraMotionEstimator
from utmtrack.tracking.frame import PreprocessedFrame

HEIGHT, WIDTH = 360, 480
CORNERS = np.array([[0, 0, 1], [WIDTH, 0, 1], [0, HEIGHT, 1], [WIDTH, HEIGHT, 1]])
NO_BOXES = np.zeros((0, 4))


def estimate_motions(frames, boxes=None):
    """Return the `CameraMotion` of each frame at 10 fps. `boxes[i]` are frame i's objects."""
    estimator, motions = CameraMotionEstimator(), []
    for index, frame in enumerate(frames):
        size = frame.shape[:2]
        thumbnail = PreprocessedFrame(
            frame.clip(0, 255).astype(np.uint8), size, size
        ).gray_thumbnail
        foreground = boxes[index - 1] if boxes and index else NO_BOXES
        motions.append(estimator.update(thumbnail, size, foreground, index / 10))
    return motions


def get_shot_indices(frames):
    return [motion.shot_index for motion in estimate_motions(frames)]


def assert_static_camera(motions):
    for motion in motions:
        assert motion.shot_index == 0
        np.testing.assert_allclose(CORNERS @ motion.transform.T, CORNERS[:, :2], atol=1.5)


def crop_street(left=100, top=100):
    return get_background()[top : top + HEIGHT, left : left + WIDTH].astype(float)


def make_texture(seed, cell_size=12, amplitude=60, width=WIDTH):
    shape = HEIGHT // cell_size, width // cell_size, 1
    cells = np.random.default_rng(seed).uniform(-amplitude, amplitude, shape)
    return 120 + cv2.resize(cells.repeat(3, axis=2), (width, HEIGHT))


def convert_to_infrared(frame):
    y, x = np.mgrid[-1 : 1 : HEIGHT * 1j, -1 : 1 : WIDTH * 1j]
    intensity = 0.5 * frame.mean(axis=2) + 3 * (frame[..., 1] - frame[..., 0]).clip(0)
    return np.dstack([intensity * (0.3 + np.exp(-2 * (x**2 + y**2)))] * 3)


@pytest.mark.parametrize("seed", range(10))
def test_random_similarity_transform_is_measured(seed):
    rng, street = np.random.default_rng(seed), crop_street()
    angle, zoom = rng.uniform(-2, 2), rng.uniform(0.97, 1.03)
    expected = cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), angle, zoom)
    expected[:, 2] += rng.uniform(-60, 60, 2)
    moved = cv2.warpAffine(street, expected, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REPLICATE)
    motion = estimate_motions([street, street, moved * rng.uniform(0.5, 1.2)])[-1]
    assert motion.is_measured and motion.shot_index == 0
    np.testing.assert_allclose(CORNERS @ motion.transform.T, CORNERS @ expected.T, atol=1.5)


def test_jolt_of_a_quarter_of_the_width_is_measured():
    motion = estimate_motions([crop_street(), crop_street(), crop_street(left=220)])[-1]
    np.testing.assert_allclose(motion.transform, [[1, 0, -120], [0, 1, 0]], atol=0.5)


def test_demo_clip_has_a_static_camera():
    motions = estimate_motions(read_demo_frames()[:30])
    assert all(motion.is_measured for motion in motions[1:])
    assert_static_camera(motions)


@pytest.mark.parametrize(
    "change_light",
    [
        convert_to_infrared,
        lambda frame: 0.12 * frame,
        lambda frame: 2 * frame + 40,
        lambda frame: frame * np.linspace(0.1, 1.6, WIDTH)[:, None],
        lambda frame: np.random.default_rng(0).normal(0.2 * frame, 10),
    ],
    ids=["infrared", "dark", "flash", "gradient", "dark_and_noisy"],
)
def test_change_of_light_is_neither_cut_nor_pan(change_light):
    street = crop_street()
    assert_static_camera(estimate_motions([street] * 3 + [change_light(street)] * 2 + [street]))


@pytest.mark.parametrize("sigma", [3, 8, 30, 60])
def test_sensor_noise_is_neither_cut_nor_pan(sigma):
    frames = np.random.default_rng(sigma).normal(110, sigma, (12, 240, 320, 3))
    assert_static_camera(estimate_motions(frames))


@pytest.mark.parametrize("cell_size", [4, 12, 30])
@pytest.mark.parametrize("shore_height", [0, 60])
def test_water_is_neither_cut_nor_pan(cell_size, shore_height):
    frames = [make_texture(seed, cell_size) for seed in range(15)]
    for frame in frames:
        frame[:shore_height] = crop_street()[:shore_height]
    assert_static_camera(estimate_motions(frames))


@pytest.mark.parametrize(("speed", "width"), [(12, 330), (30, 280)])
def test_large_occluder_is_neither_cut_nor_pan(speed, width):
    occluder, frames = make_texture(0, width=width), []
    for left in range(-width - speed, WIDTH + speed, speed):
        canvas = np.pad(crop_street(), [(0, 0), (WIDTH, WIDTH), (0, 0)])
        canvas[:, WIDTH + left : WIDTH + left + width] = occluder
        frames.append(canvas[:, WIDTH:-WIDTH])
    assert_static_camera(estimate_motions(frames))


def test_objects_on_a_plain_background_are_neither_cut_nor_pan():
    frames, boxes = [], []
    for left in (20, 20, 20, 40, 60, 150):
        frames.append(np.full((HEIGHT, WIDTH, 3), 200.0))
        frames[-1][80:280, left : left + 200] = make_texture(0)[:200, :200]
        boxes.append(np.array([[left, 80, left + 200, 280]]))
    assert_static_camera(estimate_motions(frames, boxes))


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    "create_other",
    [
        lambda: make_texture(1),
        lambda: make_texture(2, cell_size=30, amplitude=30),
        lambda: crop_street()[::-1, ::-1].copy(),
        lambda: np.random.default_rng(0).normal(110, 5, (HEIGHT, WIDTH, 3)),
    ],
    ids=["texture", "faint_texture", "rotated", "plain"],
)
def test_cut_is_found_with_other_objects_at_the_same_positions(create_other, is_reversed):
    shots = [crop_street(), create_other()][:: -1 if is_reversed else 1]
    for seed, frame in enumerate(shots, 3):
        frame[150:190, 100:190] = frame[200:240, 300:390] = make_texture(seed)[:40, :90]
    motions = estimate_motions([shots[0]] * 3 + [shots[1]] * 3)
    assert [motion.shot_index for motion in motions] == [0, 0, 0, 1, 1, 1]
    assert not motions[3].is_measured and (motions[3].transform == np.eye(2, 3)).all()


@pytest.mark.parametrize("bars", [[(40, 40), (0, 0), (0, 0)], [(0, 0), (140, 140), (0, 0)]])
def test_black_bars_hide_neither_a_pan_nor_a_cut(bars):
    (top, _), (left, _), _ = bars
    frames = [crop_street(), crop_street(), crop_street(left=110), crop_street()[::-1, ::-1]]
    motions = estimate_motions([np.pad(f[2 * top :, 2 * left :], bars) for f in frames])
    assert [motion.shot_index for motion in motions] == [0, 0, 0, 1]
    np.testing.assert_allclose(motions[2].transform, [[1, 0, -10], [0, 1, 0]], atol=1)


def test_shot_resumes_after_a_brief_interruption_with_the_motion_during_it():
    interruption = [make_texture(1)] * 8 + [make_texture(2)] * 8
    frames = [crop_street()] * 3 + interruption + [crop_street(left=120), make_texture(3)]
    motions = estimate_motions(frames)
    assert [motion.shot_index for motion in motions] == [0] * 3 + [1] * 8 + [2] * 8 + [0, 3]
    np.testing.assert_allclose(motions[-2].transform, [[1, 0, -20], [0, 1, 0]], atol=0.5)


def test_shot_does_not_resume_after_a_long_interruption():
    assert get_shot_indices([crop_street()] * 3 + [make_texture(1)] * 30 + [crop_street()])[-1] == 2


def test_blank_frames_neither_cause_nor_hide_a_cut():
    frames = [crop_street()] * 3 + [np.random.default_rng(0).normal(20, 6, (HEIGHT, WIDTH, 3))] * 30
    assert get_shot_indices([*frames, crop_street()]) == [0] * 34
    assert get_shot_indices([*frames, make_texture(1)]) == [0] * 33 + [1]


def test_change_of_image_size_starts_a_shot():
    street = crop_street()
    assert get_shot_indices([street, street[:300], street[:300], street]) == [0, 1, 1, 0]


@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (3000, 2), (8, 8), (32, 32)])
def test_tiny_frames_are_not_measured(shape):
    frame = np.random.default_rng(0).uniform(0, 255, (*shape, 3))
    motions = estimate_motions([frame] * 3)
    assert [(motion.is_measured, motion.shot_index) for motion in motions] == [(False, 0)] * 3
