"""A summary's CSV files."""

from typing import Any

from ...io.writers import format_csv
from .summary import Summary


def build_track_table(summary: Summary) -> list[list[Any]]:
    """Return the header, and one row for each id."""
    unit = summary.geometry.unit
    header = ["id", "class", "first_time", "last_time", f"distance_{unit}", f"speed_{unit}_per_s"]
    header += [f"seconds_in_zone_{number}" for number in range(1, len(summary.zones) + 1)]
    rows: list[list[Any]] = [header]
    for track_id, record in sorted(summary.records.items()):
        values = [record.first_time, record.last_time, record.distance, record.mean_speed]
        values += record.zone_seconds.tolist()
        rows.append([track_id, record.class_name, *(round(value, 3) for value in values)])
    return rows


def format_tracks(summary: Summary) -> str:
    return format_csv(build_track_table(summary))


def format_counts(summary: Summary) -> str:
    return format_csv([("line", "class", "direction", "count"), *summary.count_crossings()])
