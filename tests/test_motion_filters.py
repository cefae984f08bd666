"""The Kalman filters against the textbook matrix form."""

import numpy as np
import pytest

from utmtrack.tracking.kalman import KalmanFilters
from utmtrack.tracking.motion_bank import (
    COMPENSATED,
    advance_filters,
    compensate_common_motion,
    create_filters,
)


@pytest.mark.parametrize("seed", range(3))
def test_filters_equal_the_matrix_form(seed):
    rng = np.random.default_rng(seed)
    position_noise, velocity_noise = rng.uniform(0.1, 2, 2)
    mean, covariance = rng.normal(size=2), np.array([[2.0, 0.5], [0.5, 3.0]])
    filters = KalmanFilters(*(np.array([x]) for x in [*mean, 2.0, 0.5, 3.0]))
    for interval, measurement, variance in rng.uniform(0.02, 1, (20, 3)):
        transition = np.array([[1, interval], [0, 1]])
        acceleration = np.array([[interval**3 / 3, interval**2 / 2], [interval**2 / 2, interval]])
        noise = velocity_noise * acceleration + np.diag([position_noise * interval, 0])
        mean, covariance = transition @ mean, transition @ covariance @ transition.T + noise
        gain = covariance[:, 0] / (covariance[0, 0] + variance)
        mean, covariance = (
            mean + gain * (measurement - mean[0]),
            covariance - np.outer(gain, covariance[0]),
        )

        filters.predict(interval, position_noise, velocity_noise)
        filters.correct(np.array([0]), np.array([measurement]), variance)
        actual = np.concatenate(list(vars(filters).values()))
        np.testing.assert_allclose(actual, [*mean, *covariance[np.triu_indices(2)]])


def test_every_filter_converges_to_a_constant_velocity():
    box, velocity = np.array([[100.0, 50, 20, 40]]), np.array([30, -10, 0, 0])
    filters = create_filters(box, np.full((1, 4), 0.03))
    for index in range(1, 60):
        advance_filters(filters, 0.1, is_lost=np.array([False]))
        filters.correct(np.array([0]), (box + velocity * index / 10)[:, None], 0.03**2)
    np.testing.assert_allclose(filters.velocity[0] - velocity, 0, atol=0.1)


def test_sizes_stay_positive_while_a_shrinking_tracklet_is_lost():
    filters = create_filters(np.array([[100.0, 50, 20, 40]]), np.full((1, 4), 0.03))
    filters.velocity[:, :, 2:] = -500
    for _ in range(100):
        advance_filters(filters, 0.1, is_lost=np.array([True]))
    assert (filters.position[:, :, 2:] > 0).all()


def test_common_motion_ignores_an_outlier_and_moves_only_the_compensated_filters():
    filters = create_filters(np.ones((1, 4)), np.full((1, 4), 0.03))
    shift = compensate_common_motion(filters, np.array([[10.0, -4]] * 19 + [[900, 900]]), 0.1)
    np.testing.assert_allclose(shift, [10, -4], rtol=0.1)
    expected = np.ones_like(filters.position)
    expected[:, COMPENSATED, :2] += shift
    np.testing.assert_allclose(filters.position, expected)
