import numpy as np
from scipy.optimize import linear_sum_assignment


def solve_assignment(affinities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """
    Return the row and column indices of the one-to-one matching with the largest sum of
    `affinities` (N, M). Only pairs with a positive affinity are matched.
    """
    rows, columns = linear_sum_assignment(np.maximum(affinities, 0), maximize=True)
    is_matched = affinities[rows, columns] > 0
    return rows[is_matched], columns[is_matched]
