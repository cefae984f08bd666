"""Random numbers for the simulators."""

from typing import Any

import numpy as np
from scipy.signal import lfilter


def sample_log_uniform(
    rng: np.random.Generator, low: float, high: float, size: int | None = None
) -> Any:
    """Return a float, or an array of `size`."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def sample_process(
    rng: np.random.Generator, shape: tuple[int, ...], time_constant: float, order: int = 1
) -> np.ndarray:
    """
    Stationary Gaussian noise of unit variance that is correlated along axis 0.

    Args:
        time_constant: in steps of axis 0.
        order: 1 gives an Ornstein-Uhlenbeck process; 2 gives one with a continuous velocity.
    """
    pole = np.exp(-1 / max(time_constant, 1e-3))
    if order == 1:
        values = rng.standard_normal(shape)
        values[1:] *= np.sqrt(1 - pole**2)
        return lfilter([1], [1, -pole], values, axis=0)
    warm_up = int(4 * time_constant) + 1
    values = rng.standard_normal((shape[0] + warm_up, *shape[1:]))
    gain = np.sqrt((1 - pole**2) ** 3 / (1 + pole**2))
    return lfilter([gain], [1, -2 * pole, pole**2], values, axis=0)[warm_up:]
