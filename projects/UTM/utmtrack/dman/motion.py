"""DMAN's motion model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..structures.boxes import convert_to_center_size, convert_to_corners, get_box_scales
from ..tracking.kalman import KalmanFilters

# Standard deviations for center x, center y, width and height, in box scales and seconds.
INITIAL_VELOCITY_STD = np.array([2.0, 0.3, 0.1, 0.2])
POSITION_NOISE_STD = np.array([0.04, 0.06, 0.17, 0.075])
VELOCITY_NOISE_STD = np.array([0.32, 0.08, 0.05, 0.1])
MANEUVER_NOISE_STD = np.array([4.0, 4.0, 0.0, 0.0])  # per unit of speed above MANEUVER_SPEED

MANEUVER_SPEED = 2.0  # in box scales per second; faster objects may change direction abruptly
MANEUVER_THRESHOLD = 3.0  # innovation, in standard deviations, that indicates such a change
MANEUVER_SECONDS = 0.07  # assumed time since it
PEAK_SPEED_SECONDS = 2.0  # time constant of `peak_speed`
VELOCITY_SECONDS = np.array([np.inf, np.inf, 1.0, 1.0])  # time constants of velocity damping
CAMERA_STD = 0.2  # error of the camera motion through parallax, relative to the displacement


@dataclass
class BoxMotion(KalmanFilters):
    """
    Kalman filters (N, 4) on center x, center y, width and height, in pixels and seconds.

    Attributes:
        peak_speed: (N,) decaying maximum of the speed, in box scales per second.
    """

    peak_speed: np.ndarray

    @classmethod
    def from_boxes(cls, boxes: np.ndarray, box_std: np.ndarray) -> Self:
        """Start filters at `boxes` (N, 4), whose center and size have the error `box_std`."""
        return cls(
            position=convert_to_center_size(boxes),
            velocity=np.zeros_like(boxes),
            position_variance=box_std**2,
            covariance=np.zeros_like(boxes),
            velocity_variance=(get_box_scales(boxes) * INITIAL_VELOCITY_STD) ** 2,
            peak_speed=np.zeros(len(boxes)),
        )

    @property
    def boxes(self) -> np.ndarray:
        return convert_to_corners(self.position)

    def predict_boxes(self, interval: float) -> None:
        """Advance by `interval` seconds."""
        scales = get_box_scales(self.boxes)
        speeds = np.hypot(*self.velocity[:, :2].T) / scales[:, 0]
        decay = np.exp(-interval / PEAK_SPEED_SECONDS)
        self.peak_speed = np.maximum(decay * self.peak_speed, speeds)
        maneuver_std = np.outer(np.maximum(self.peak_speed - MANEUVER_SPEED, 0), MANEUVER_NOISE_STD)
        velocity_std = np.hypot(VELOCITY_NOISE_STD, maneuver_std)
        # Damping, half before and half after the prediction, bounds the size during a long gap.
        damping = np.exp(-interval / 2 / VELOCITY_SECONDS)
        self.velocity *= damping
        self.predict(interval, (scales * POSITION_NOISE_STD) ** 2, (scales * velocity_std) ** 2)
        self.velocity *= damping
        self.position[:, 2:] = np.maximum(self.position[:, 2:], 1.0)

    def apply_camera_motion(self, mask: np.ndarray, transform: np.ndarray) -> None:
        """Apply the similarity `transform` (2, 3) to the boxes that `mask` (N,) selects."""
        linear, centers = transform[:, :2], self.position[mask, :2]
        shifts = centers @ linear.T + transform[:, 2] - centers
        self.position_variance[mask, :2] += CAMERA_STD**2 * (shifts**2).sum(axis=1, keepdims=True)
        self.position[mask, :2] += shifts
        self.position[mask, 2:] *= np.hypot(*linear[0])

    def correct_boxes(self, indices: np.ndarray, boxes: np.ndarray, box_std: np.ndarray) -> None:
        """Update the rows `indices` (M,) with measured `boxes` (M, 4) of error `box_std` (M, 4)."""
        measurements, variance = convert_to_center_size(boxes), box_std**2
        # After a maneuver, the variance that the innovation implies is attributed to the velocity.
        implied = ((measurements - self.position[indices]) / MANEUVER_THRESHOLD) ** 2
        excess = np.maximum(implied - self.position_variance[indices] - variance, 0)[:, :2]
        excess *= self.peak_speed[indices, None] > MANEUVER_SPEED
        self.position_variance[indices, :2] += excess
        self.covariance[indices, :2] += excess / MANEUVER_SECONDS
        self.velocity_variance[indices, :2] += excess / MANEUVER_SECONDS**2
        self.correct(indices, measurements, variance)
