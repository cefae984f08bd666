"""A summary as one self-contained HTML page."""

import base64
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from ...io.images import fit_size
from .summary import BACKGROUND_SIDE, HEAT_CELL_SIZE, Summary
from .tables import build_track_table

MAX_ROWS = 5000  # tracks on the page; tracks.csv has all
NUM_TIME_STEPS = 400  # of a chart


def render_page(summary: Summary) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    header, *rows = build_track_table(summary)
    height, width = size = summary.image_size or _estimate_image_size(summary)
    start, end = summary.times or (0, 0)
    return environment.get_template("summary.html").render(
        summary=summary,
        start=start,
        end=end,
        charts=_build_charts(summary, np.linspace(start, end, NUM_TIME_STEPS)),
        heat_map=cv2.imencode(".jpg", _render_heat_map(summary, size))[1].tobytes(),
        width=width,
        height=height,
        header=header,
        rows=rows[:MAX_ROWS],
    )


def _build_charts(summary: Summary, times: np.ndarray) -> dict[str, dict[str, Any]]:
    """Return the values at `times` of each series of each chart."""

    def count_until(events: list[float], side: Any = "right") -> np.ndarray:
        return np.searchsorted(sorted(events), times, side)

    records = summary.records.values()
    present = count_until([record.first_time for record in records])
    present -= count_until([record.last_time for record in records], "left")
    events: list[dict[str, list[float]]] = [
        {direction: [] for direction in line.directions} for line in summary.lines
    ]
    for crossing in summary.crossings:
        events[crossing.line_index][crossing.direction].append(crossing.time)
    return {"Tracks present": {"tracks": present.tolist()}} | {
        f"Crossings of line {number}": {name: count_until(t).tolist() for name, t in series.items()}
        for number, series in enumerate(events, 1)
    }


def _estimate_image_size(summary: Summary) -> tuple[int, int]:
    """Return the height and width that contain all tracks, lines and zones."""
    cells = np.array([(8, 8), *summary.heat]) + 3
    regions = [line.points for line in summary.lines] + [zone.points for zone in summary.zones]
    width, height = np.concatenate([cells * HEAT_CELL_SIZE, *regions]).max(axis=0)
    return int(height), int(width)


def _render_heat_map(summary: Summary, image_size: tuple[int, int]) -> np.ndarray:
    height, width = fit_size(image_size, BACKGROUND_SIDE)
    background: np.ndarray = np.full((height, width, 3), 60, np.uint8)
    if summary.background is not None:
        background = cv2.resize(summary.background, (width, height))
    centers = (np.reshape([*summary.heat], (-1, 2))[:, ::-1] + 0.5) * HEAT_CELL_SIZE
    rows, columns = centers.clip(0, image_size).T
    counts, *_ = np.histogram2d(
        rows,
        columns,
        bins=(height, width),
        range=np.column_stack([(0, 0), image_size]),
        weights=[*summary.heat.values()],
    )
    # The square root keeps paths visible beside the places where objects wait.
    density = cv2.GaussianBlur(counts.astype(np.float32), (0, 0), max(width / 120, HEAT_CELL_SIZE))
    density = np.sqrt(density / (density.max() or 1))
    colors = cv2.applyColorMap((255 * density).astype(np.uint8), cv2.COLORMAP_TURBO)
    opacity = np.minimum(2.5 * density, 0.75)
    return cv2.blendLinear(colors, background, opacity, 1 - opacity)
