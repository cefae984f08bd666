"""Trajectories of kinds of motion that the real ones lack."""

import numpy as np

from .clips import TrajectoryClip, deform_boxes, mirror_boxes
from .distributions import sample_log_uniform, sample_process

IMAGE_SIZE = (720, 1280)
EXTENT = np.array(IMAGE_SIZE[::-1], float)


def sample_synthetic_clip(rng: np.random.Generator, length: int) -> TrajectoryClip:
    """A clip of `length` frames from one of the generators below."""
    generators = [
        simulate_upright_group,
        simulate_arena,
        simulate_stream,
        simulate_projectiles,
        simulate_doorway,
    ]
    generator = generators[rng.choice(len(generators), p=[0.33, 0.22, 0.25, 0.07, 0.13])]
    interval = 1 / rng.choice([6, 10, 10, 15, 15, 20, 20, 25, 25, 30, 30, 60])
    return TrajectoryClip.create(generator(rng, length, interval), interval, IMAGE_SIZE)


def simulate_upright_group(rng: np.random.Generator, length: int, interval: float) -> np.ndarray:
    """Articulated bodies that stay together on a ground plane, seen from the side."""
    count = round(float(sample_log_uniform(rng, 2, 16)))
    shape = (length, count, 2)

    def sample(low: float, high: float, shape: tuple[int, ...] = shape) -> np.ndarray:
        return sample_process(rng, shape, sample_log_uniform(rng, low, high) / interval, 2)

    # Positions on the ground are in body heights: along the image, and away from the camera.
    spread = np.sqrt(count) * rng.uniform(0.15, 0.5) * np.array([1, rng.uniform(0.3, 1)])
    homes = (
        _fold(rng.normal(0, 0.7, shape[1:]) + sample(0.7, 3) * rng.uniform(0.3, 1), 1.7) * spread
    )
    synchrony = rng.random()
    steps = synchrony * sample(0.15, 0.6, (length, 1, 2)) + (1 - synchrony**2) ** 0.5 * sample(
        0.15, 0.6
    )
    ground = _separate(homes + steps * rng.uniform(0.02, 0.2), 0.3)

    distance = rng.uniform(3, 10) + 1.7 * spread[1]
    scales = (
        min(sample_log_uniform(rng, 150, 450), 330 / spread[0])
        * distance
        / (distance + ground[..., 1])
    )
    camera_height = rng.uniform(0.3, 2.0)
    bottoms = 0.8 * EXTENT[1] + camera_height * (scales - scales.mean())
    crouches = np.logaddexp(3 * (sample(0.15, 0.8)[..., 0] - 1), 0) * rng.uniform(0, 0.15)
    heights = scales * np.exp(rng.normal(0, 0.05, count) - crouches)
    widths = scales * rng.uniform(0.28, 0.45) * np.exp(rng.normal(0, 0.08, count) + crouches / 2)
    centers = EXTENT[0] / 2 + ground[..., 0] * scales
    boxes = np.stack([centers - widths / 2, bottoms - heights, centers + widths / 2, bottoms], 2)
    return deform_boxes(rng, boxes, interval, rng.uniform(0.05, 0.3))


def simulate_arena(rng: np.random.Generator, length: int, interval: float) -> np.ndarray:
    """Elongated bodies in a closed area, seen from above, that rest, turn and dart."""
    count = round(float(sample_log_uniform(rng, 1, 16)))
    size = min(sample_log_uniform(rng, 25, 260), 280 / np.sqrt(count))
    burstiness = rng.choice([0, 1, 1.5, 2.5])
    time_constant = sample_log_uniform(rng, 0.04, 0.6) / interval
    activity = np.exp(
        burstiness * (sample_process(rng, (length, count), time_constant) - burstiness / 2)
    )
    speeds = np.minimum(sample_log_uniform(rng, 0.3, 4) * activity * interval, 2.5)
    turns = rng.standard_t(4, speeds.shape) * np.sqrt(speeds) * sample_log_uniform(rng, 0.2, 1.5)
    headings = rng.uniform(0, 2 * np.pi, count) + np.cumsum(turns, axis=0)
    directions = np.stack([np.cos(headings), np.sin(headings)], axis=2)
    limits = np.maximum(EXTENT * rng.uniform(0.55, 1) - size, size) / 2
    paths = (
        rng.uniform(-1, 1, (count, 2)) * limits
        + np.cumsum(directions * speeds[..., None], 0) * size
    )
    centers = EXTENT / 2 + _separate(_fold(paths, limits), size * rng.uniform(0, 0.7))
    thickness = rng.uniform(0.15, 1)
    sizes = size * np.hypot(directions, thickness * directions[..., ::-1])
    sizes *= np.exp(rng.normal(0, rng.uniform(0, 0.2), (count, 1)))
    boxes = np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=2)
    return deform_boxes(rng, boxes, interval, rng.uniform(0, 0.08))


def simulate_stream(rng: np.random.Generator, length: int, interval: float) -> np.ndarray:
    """Rigid objects that cross the image one after another, and may stop and start."""
    size = sample_log_uniform(rng, 40, 200) * sample_log_uniform(rng, 0.6, 1.6, 2)
    step = size[0] * sample_log_uniform(rng, 0.04, 0.7)
    is_moving = np.ones(length, bool)
    if rng.random() < 0.4:
        is_moving = sample_process(rng, (length,), 1.5 / interval, 2) > rng.uniform(-1, 0.5)
    travel = np.cumsum(step * is_moving)
    spacing = size[0] * sample_log_uniform(rng, 1.4, 8)
    count = min(int((travel[-1] + EXTENT[0]) / spacing) + 1, 80)
    irregularity = rng.choice([0, rng.random()])
    starts = EXTENT[0] * rng.uniform(-0.1, 1) - spacing * (
        np.arange(count) + irregularity * rng.random(count)
    )
    x = starts + travel[:, None] * (1 + irregularity * rng.normal(0, 0.15, count))
    y = (
        EXTENT[1] / 2
        + irregularity * rng.uniform(-250, 250, count)
        + rng.normal(0, 0.1) * (x - 640)
    )
    centers = np.stack([EXTENT[0] - x if rng.random() < 0.5 else x, y], axis=2)
    sizes = size * np.exp(irregularity * rng.normal(0, 0.2, (count, 1)))
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=2)


def simulate_projectiles(rng: np.random.Generator, length: int, interval: float) -> np.ndarray:
    """A few small objects that fly and bounce, at up to several of their sizes in each frame."""
    count, size = rng.integers(1, 4), sample_log_uniform(rng, 8, 50)
    frames = np.arange(length)[:, None]
    step = sample_log_uniform(rng, 5, 50)
    x = rng.uniform(-640, 640, count) + frames * step * rng.uniform(-1, 1, count)
    phases = (rng.random(count) + frames * step * rng.uniform(0.3, 1, count) / 1200) % 1
    y = 680 - rng.uniform(200, 640, count) * (1 - np.abs(2 * phases - 1) ** rng.choice([1, 2, 2]))
    centers = np.stack([640 + _fold(x, 640 - size), y], axis=2)
    return np.concatenate([centers - size / 2, centers + size / 2], axis=2)


def simulate_doorway(rng: np.random.Generator, length: int, interval: float) -> np.ndarray:
    """Objects that enter at one border in turn and go back out. Some of them return."""
    size = sample_log_uniform(rng, 30, 150) * np.array([1, rng.uniform(0.7, 3)])
    boxes, start, index = np.full((length, length, 4), np.nan), 0, -1
    return_probability, bottom = rng.uniform(0, 0.6), rng.uniform(size[1], EXTENT[1])
    while start < length:
        index += int(index < 0 or rng.random() > return_probability)
        frames = np.arange(start, min(start + rng.uniform(1, 3) / interval, length), dtype=int)
        depths = np.sin(np.pi * np.linspace(0, 1, len(frames) + 2)[1:-1]) * rng.uniform(1, 3)
        ends = np.column_stack([depths * size[0], np.full(len(frames), bottom)])
        ends[:, 1] += rng.normal(0, 0.04) * size[1]
        boxes[frames, index] = np.hstack([ends - size * rng.uniform(0.92, 1.08, 2), ends])
        start = frames[-1] + 1 + round(sample_log_uniform(rng, 0.2, 2) / interval)
    boxes = boxes[:, : index + 1]
    return mirror_boxes(boxes, EXTENT[0]) if rng.random() < 0.5 else boxes


def _fold(values: np.ndarray, limit: np.ndarray | float) -> np.ndarray:
    """Reflect `values` into the range from -limit to limit."""
    return np.abs((values - limit) % (4 * limit) - 2 * limit) - limit


def _separate(positions: np.ndarray, distance: float) -> np.ndarray:
    """Push apart, continuously in time, the `positions` (T, K, 2) within about `distance`."""
    differences = positions[:, :, None] - positions[:, None]
    squares = (differences**2).sum(axis=3, keepdims=True) / (distance**2 + 1e-9)
    return positions + (differences * np.exp(-squares) / (2 * np.sqrt(squares + 0.1))).sum(axis=2)
