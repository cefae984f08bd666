import numpy as np
import pytest

from utmtrack.visualization.drawing import TrackPainter, get_id_color


def count_label_pixels(corners):
    """Return the number of pixels in the colour of each box, which is tiny."""
    image, ids = np.zeros((300, 400, 3), np.uint8), np.arange(1, len(corners) + 1)
    boxes = np.hstack([corners, np.add(corners, 1)])
    TrackPainter().draw(image, 0, ids, boxes, ["person 1"] * len(ids))
    return np.array([(image == get_id_color(i)).all(axis=2).sum() for i in ids])


@pytest.mark.parametrize(
    "corners", [[(100, 100), (110, 102), (105, 99)], [(100, 0), (110, 0)], [(395, 100), (-30, 100)]]
)
def test_labels_are_neither_covered_by_each_other_nor_cut_off(corners):
    (expected,) = count_label_pixels([(100, 100)])
    np.testing.assert_allclose(count_label_pixels(corners), expected, rtol=0.05)
