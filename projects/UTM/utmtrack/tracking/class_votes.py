"""
A track's most frequent class. The votes of N tracks are one int64 array (N, 2, CLASS_CAPACITY):
`votes[:, 0]` holds class indices and `votes[:, 1]` their counts.
"""

import numpy as np

CLASS_CAPACITY = 4  # distinct classes counted for each track


def create_votes(classes: np.ndarray) -> np.ndarray:
    """Return the votes of new tracks that have `classes` (N,) and a count of 0."""
    votes = np.zeros((len(classes), 2, CLASS_CAPACITY), np.int64)
    votes[:, 0] = classes[:, None]
    return votes


def add_votes(votes: np.ndarray, indices: np.ndarray, classes: np.ndarray) -> None:
    """Count `classes` (M,) for the tracks `indices` (M,). A new class replaces the rarest."""
    is_equal, counts = votes[indices, 0] == classes[:, None], votes[indices, 1]
    is_counted = is_equal.any(axis=1)
    columns = np.where(is_counted, is_equal.argmax(axis=1), counts.argmin(axis=1))
    votes[indices, 0, columns] = classes
    votes[indices, 1, columns] = votes[indices, 1, columns] * is_counted + 1


def get_majority_classes(votes: np.ndarray) -> np.ndarray:
    """Return each track's most frequent class, (N,)."""
    return votes[np.arange(len(votes)), 0, votes[:, 1].argmax(axis=1)]


def has_class(votes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return (M, N): whether each of `classes` (M,) is among the classes of each track."""
    return (classes[:, None, None] == votes[:, 0]).any(axis=2)
