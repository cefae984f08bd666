import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ...io.images import fit_size, resize_image
from ...structures import Tracks
from ...structures.boxes import compute_inside_fractions, compute_intersections, get_box_areas
from ...visualization.regions import draw_line, draw_zone
from .geometry import SceneGeometry
from .record import TrackRecord
from .regions import CountingLine, Zone, compute_anchors

HEAT_CELL_SIZE = 8  # pixels
BACKGROUND_SIDE, CROP_SIDE = 1280, 160  # at most, in pixels
MAX_CROPS = 2000  # later tracks get none, which bounds the page's size
MIN_CROP_GAIN = 1.1  # factor in quality for which a track's crop is replaced

logger = logging.getLogger(__name__)


class Crossing(NamedTuple):
    time: float
    line_index: int
    direction: str
    track_id: int


class Summary:
    """
    Accumulates one video's tracks, frame by frame.

    Attributes:
        records: of each track id.
        crossings: in the order of time.
        heat: the number of boxes that stood in each cell (column, row) of HEAT_CELL_SIZE pixels.
        times: of the first and of the last frame.
        background: the first image, reduced; None without images.
    """

    def __init__(
        self,
        name: str,
        geometry: SceneGeometry,
        class_names: Sequence[str],
        image_size: tuple[int, int] | None = None,
    ) -> None:
        """`class_names` is indexed by `Tracks.classes`; `image_size` is height and width."""
        self.name, self.geometry, self.class_names = name, geometry, class_names
        self.image_size = image_size
        self.lines, self.zones = [*map(CountingLine, geometry.lines)], [*map(Zone, geometry.zones)]
        self.records: dict[int, TrackRecord] = {}
        self.crossings: list[Crossing] = []
        self.heat: Counter[tuple[int, int]] = Counter()
        self.times: list[float] = []
        self.background: np.ndarray | None = None
        self._line_counts = [dict.fromkeys(line.directions, 0) for line in self.lines]
        self._zone_counts, self._crop_count = [0] * len(self.zones), 0
        if image_size is not None:
            self._warn_of_outside_regions(*image_size)

    def add_frame(self, time: float, tracks: Tracks, image: np.ndarray | None = None) -> None:
        """Add the `tracks` at `time` seconds. Their crops are taken from the BGR `image`."""
        self.times[1:] = [time] * (1 if self.times else 2)
        anchors = compute_anchors(tracks.boxes, self.image_size)
        self.heat.update(map(tuple, (anchors // HEAT_CELL_SIZE).astype(int).tolist()))
        for index, line in enumerate(self.lines):
            for track_id, direction in line.find_crossings(tracks.ids, tracks.boxes, anchors):
                self.crossings.append(Crossing(time, index, direction, track_id))
                self._line_counts[index][direction] += 1
        is_inside = np.zeros((len(tracks), len(self.zones)), bool)
        for index, zone in enumerate(self.zones):
            is_inside[:, index] = zone.find_inside(anchors)
        self._zone_counts = is_inside.sum(axis=0).tolist()

        positions = self.geometry.convert_to_ground(anchors) @ [1, 1j]
        columns = tracks.ids.tolist(), tracks.classes.tolist(), positions.tolist(), is_inside
        for track_id, class_index, position, is_in_zones in zip(*columns, strict=True):
            if track_id not in self.records:
                self.records[track_id] = TrackRecord(time, is_in_zones)
            class_name = self.class_names[class_index]
            self.records[track_id].add_frame(time, class_name, position, is_in_zones)
        if image is not None:
            self._add_image(tracks, image)

    def count_crossings(self) -> list[tuple[int, str, str, int]]:
        """Return line number, class, direction and count, for each class that was tracked."""
        counts = Counter(
            (c.line_index, self.records[c.track_id].class_name, c.direction) for c in self.crossings
        )
        class_names = sorted({record.class_name for record in self.records.values()})
        return [
            (index + 1, name, direction, counts[index, name, direction])
            for index, line in enumerate(self.lines)
            for name in class_names
            for direction in line.directions
        ]

    def draw_regions(self, image: np.ndarray) -> None:
        """Draw the zones with their present counts, and the lines with theirs so far, in place."""
        for index, (zone, count) in enumerate(zip(self.zones, self._zone_counts, strict=True)):
            draw_zone(image, zone.points, f"zone {index + 1}: {count}")
        for index, (line, counts) in enumerate(zip(self.lines, self._line_counts, strict=True)):
            text = ", ".join(f"{count} {direction}" for direction, count in counts.items())
            draw_line(image, line.points, f"line {index + 1}: {text}")

    def _warn_of_outside_regions(self, height: int, width: int) -> None:
        """Log each line or zone whose bounding box does not intersect the image."""
        for kind, regions in (("line", self.lines), ("zone", self.zones)):
            for number, points in enumerate((region.points for region in regions), 1):
                if (points.min(axis=0) >= (width, height)).any() or (points.max(axis=0) < 0).any():
                    logger.warning(
                        f"{self.name}: {kind} {number} is outside the {width}x{height} image, "
                        "so it counts nothing"
                    )

    def _add_image(self, tracks: Tracks, image: np.ndarray) -> None:
        """A good crop is large, confident, inside the image and not covered by another box."""
        size, boxes = (image.shape[0], image.shape[1]), tracks.boxes
        if self.background is None:
            self.background = resize_image(image, *fit_size(size, BACKGROUND_SIDE))
        areas = get_box_areas(boxes)
        covered = (compute_intersections(boxes, boxes) * (boxes[:, 3] > boxes[:, 3:])).sum(axis=1)
        visibility = compute_inside_fractions(boxes, size) * (1 - covered / areas).clip(0.01)
        qualities = np.sqrt(areas) * visibility**3 * tracks.scores * (0.1 + tracks.is_observed)
        corners = boxes.round().clip(0).astype(int).tolist()
        for track_id, quality, (x1, y1, x2, y2) in zip(tracks.ids, qualities, corners, strict=True):
            record, crop = self.records[track_id], image[y1:y2, x1:x2]
            has_room = record.crop is not None or self._crop_count < MAX_CROPS
            if crop.size and has_room and quality > MIN_CROP_GAIN * record.crop_quality:
                self._crop_count += record.crop is None
                crop = resize_image(crop, *fit_size(crop.shape[:2], CROP_SIDE))
                record.crop, record.crop_quality = cv2.imencode(".jpg", crop)[1].tobytes(), quality
