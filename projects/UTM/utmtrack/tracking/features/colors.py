import numpy as np

from ..color_templates import NUM_CELLS, BoxColors, ColorTemplates, compute_distances
from .encoding import stack_features

COLOR_DIM = 15
NOISE_FLOOR = 0.02  # colour distances below it are not told apart


def encode_distances(distances: np.ndarray) -> np.ndarray:
    """Return the logarithm of colour `distances`; 0 for a typical one between two frames."""
    return np.log(distances + NOISE_FLOOR) + 1.6


def compare_colors(colors: BoxColors, templates: ColorTemplates, indices: np.ndarray) -> np.ndarray:
    """
    Return the features (K, COLOR_DIM) of K `colors` against the `templates` at `indices` (K,);
    zeros where there is no template.
    """
    seconds, deviations = templates.color_weights[indices], templates.color_deviations[indices]
    weights = colors.visibility * seconds / (seconds + 0.1) + 1e-4
    # Cells that have been stable show the object, rather than its background.
    stable_weights = weights / (deviations + NOISE_FLOOR) ** 2
    totals = weights.sum(axis=1, keepdims=True)
    weights, stable_weights = weights / totals, stable_weights / stable_weights.sum(1)[:, None]

    differences = colors.values[:, None] - templates.colors[indices]
    offsets = differences @ weights[:, None, :, None]  # as from a change of light
    variants = differences, differences[:, :, 1:], differences - offsets
    distances = encode_distances(np.concatenate(list(map(compute_distances, variants)), axis=1))
    surprises = distances[:, :2] - encode_distances(deviations)[:, None]
    features = stack_features(
        distances @ weights[:, :, None],
        surprises @ stable_weights[:, :, None],
        surprises[:, 0].reshape(-1, 3, NUM_CELLS // 3).mean(axis=2),
        encode_distances(compute_distances(offsets)),
        totals / NUM_CELLS,
        encode_distances(deviations.mean(axis=1, keepdims=True)),
    )
    return features * (seconds[:, :1] > 0)
