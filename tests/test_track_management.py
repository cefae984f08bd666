"""Assignment, class voting and tracklet removal against brute-force solutions."""

import itertools
from collections import Counter

import numpy as np
import pytest

from utmtrack.tracking.assignment import solve_assignment
from utmtrack.tracking.class_votes import add_votes, create_votes, get_majority_classes, has_class
from utmtrack.tracking.limits import find_expired


@pytest.mark.parametrize("seed", range(10))
def test_assignment_maximizes_the_sum_of_positive_affinities(seed):
    affinities = np.random.default_rng(seed).normal(-0.3, 1, (3, 5))
    expected = max(
        affinities[range(3), columns].clip(0).sum()
        for columns in itertools.permutations(range(5), 3)
    )
    assert affinities[solve_assignment(affinities)].sum() == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_majority_class_is_the_most_frequent(seed):
    labels = np.random.default_rng(seed).choice([0, 3, 7, 90], (15, 6))
    votes = create_votes(labels[0])
    for classes in labels:
        add_votes(votes, np.arange(6), classes)
    for track_labels, majority in zip(labels.T, get_majority_classes(votes), strict=True):
        counts = Counter(track_labels)
        assert counts[majority] == max(counts.values())
    assert has_class(votes, np.array([7, 8])).tolist() == [[7 in x for x in labels.T], [False] * 6]


def test_rare_classes_do_not_displace_the_majority():
    votes = create_votes(np.array([5]))
    for label in [5, 5, *range(10, 20)]:
        add_votes(votes, np.array([0]), np.array([label]))
    assert get_majority_classes(votes).tolist() == [5]


def test_oldest_lost_tracklets_expire_first():
    ages, is_lost = np.array([3, 11, 4, 1, 2, 10]), np.array([1, 1, 0, 1, 1, 0], bool)
    is_expired = find_expired(ages, is_lost, lost_seconds=10, max_lost=2)
    assert np.flatnonzero(is_expired).tolist() == [0, 1]
