from dataclasses import dataclass

import numpy as np

from ..structures import Table


@dataclass
class KalmanFilters(Table):
    """
    Independent one-dimensional constant-velocity Kalman filters, with time in seconds.

    Every field has one row for each tracklet. `position` and `velocity` have any trailing shape,
    and the three covariance entries broadcast against it.
    """

    position: np.ndarray
    velocity: np.ndarray
    position_variance: np.ndarray
    covariance: np.ndarray
    velocity_variance: np.ndarray

    def predict(
        self, interval: float, position_noise: np.ndarray, velocity_noise: np.ndarray
    ) -> None:
        """
        Args:
            interval: seconds to advance.
            position_noise, velocity_noise: variance that each gains per second.
        """
        noise = velocity_noise * interval
        self.position += self.velocity * interval
        self.position_variance += interval * (
            position_noise + 2 * self.covariance + interval * (self.velocity_variance + noise / 3)
        )
        self.covariance += interval * (self.velocity_variance + noise / 2)
        self.velocity_variance += noise

    def correct(
        self, indices: np.ndarray, measurements: np.ndarray, variance: np.ndarray | float
    ) -> None:
        """Update the rows `indices` with measured positions whose noise has `variance`."""
        position_variance, covariance = self.position_variance[indices], self.covariance[indices]
        precision = 1 / (position_variance + variance)
        position_gain, velocity_gain = position_variance * precision, covariance * precision
        innovation = measurements - self.position[indices]
        self.position[indices] += position_gain * innovation
        self.velocity[indices] += velocity_gain * innovation
        self.velocity_variance[indices] -= velocity_gain * covariance
        self.covariance[indices] = velocity_gain * variance
        self.position_variance[indices] = position_gain * variance
