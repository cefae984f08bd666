"""Counts, stays and distances, on paths with known answers."""

import csv
import json

import av
import cv2
import numpy as np
import pytest

from scenes import make_block_sequence, write_sequence
from utmtrack.errors import InputError
from utmtrack.io.provenance import Provenance
from utmtrack.pipeline.summary.geometry import SceneGeometry
from utmtrack.pipeline.summary.record import TrackRecord
from utmtrack.pipeline.summary.result_file import summarize_file
from utmtrack.pipeline.summary.summary import Summary
from utmtrack.structures import Tracks
from video_helpers import share_predictors

VERTICAL_LINE = [300, 0, 300, 480]
SQUARE = [200, 200, 400, 200, 400, 400, 200, 400]


def summarize_path(points, image_size=(480, 640), **geometry):
    """Summarize one 40x100 box that stands at `points`, at 10 frames a second."""
    summary, ones = Summary("a", SceneGeometry(**geometry), ["person"], image_size), np.ones(1, int)
    for index, (x, y) in enumerate(points):
        if not np.isnan(x):
            boxes = np.array([[x - 20, y - 100, x + 20, y]], float)
            summary.add_frame(index / 10, Tracks(ones, boxes, ones, 0 * ones, ones, ones > 0))
    return summary


def get_directions(summary):
    return [crossing.direction for crossing in summary.crossings]


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("seed", range(12))
def test_direction_names_the_motion_whichever_end_of_the_line_comes_first(seed):
    rng = np.random.default_rng(seed)
    x, y = normal = np.exp(1j * rng.uniform(0, 2 * np.pi, 1)).view(float)
    ends = np.array([320, 240]) + rng.permutation([-1, 1])[:, None] * 100 * np.array([y, -x])
    path = np.array([320, 240]) + np.linspace(-80, 80, 20)[:, None] * normal
    expected = max({"right": x, "left": -x, "down": y, "up": -y}.items(), key=lambda p: p[1])[0]
    assert get_directions(summarize_path(path, lines=[ends.ravel()])) == [expected]


def test_object_that_lingers_on_a_line_counts_once():
    x = np.r_[np.linspace(200, 300, 10), 300 + 8 * np.sin(np.arange(99)), np.linspace(300, 400, 10)]
    path = np.c_[x, np.full(len(x), 300)]
    assert get_directions(summarize_path(path, lines=[VERTICAL_LINE])) == ["right"]
    there_and_back = summarize_path(np.r_[path, path[::-1]], lines=[VERTICAL_LINE])
    assert there_and_back.count_crossings() == [(1, "person", "right", 1), (1, "person", "left", 1)]


@pytest.mark.parametrize(
    ("line", "y", "expected"),
    [
        (VERTICAL_LINE, 520, ["right"]),
        ([300, 280, 300, 320], 300, ["right"]),
        ([300, 0, 300, 250], 300, []),
    ],
    ids=["feet-below-the-image", "line-shorter-than-the-box", "past-the-end"],
)
def test_line_counts_where_the_object_stands(line, y, expected):
    path = np.linspace([200, y], [400, y], 30)
    assert get_directions(summarize_path(path, lines=[line])) == expected


def test_object_that_crosses_while_it_is_occluded_counts_and_keeps_its_stay():
    path = np.linspace([105, 300], [505, 300], 41)
    path[15:25] = np.nan
    summary = summarize_path(path, lines=[VERTICAL_LINE], zones=[SQUARE])
    assert get_directions(summary) == ["right"]
    assert summary.records[1].zone_seconds == pytest.approx([2.0])
    assert (summary.records[1].distance, summary.records[1].mean_speed) == pytest.approx((400, 100))


@pytest.mark.parametrize("fps", [10, 30])
def test_distance_does_not_depend_on_the_rounding_of_times(fps):
    def compute_distance(times):
        record = TrackRecord(times[0], no_zones := np.zeros(0, bool))
        for time, position in zip(times, positions, strict=True):
            record.add_frame(time, "person", position, no_zones)
        return record.distance

    positions = np.random.default_rng(0).normal(0, 9, (200, 2)).cumsum(axis=0) @ [1, 1j]
    times = np.arange(2, 202) * (1 / fps)
    assert compute_distance(times) == compute_distance(times.round(3))


def test_region_outside_the_image_gives_a_warning(caplog):
    lines = [[300, -50, 300, 900], [0, -9, 99, -9]]
    summarize_path([], lines=lines, zones=[SQUARE, [700, 0, 900, 0, 900, 99]])
    assert caplog.messages == [
        f"a: {region} is outside the 640x480 image, so it counts nothing"
        for region in ("line 2", "zone 2")
    ]


def test_jitter_adds_little_distance():
    path = np.linspace([100, 300], [500, 300], 200) + np.random.default_rng(0).normal(
        0, 2, (200, 2)
    )
    assert np.hypot(*np.diff(path, axis=0).T).sum() > 700
    assert summarize_path(path).records[1].distance == pytest.approx(400, rel=0.03)


@pytest.mark.parametrize(
    "corners", [[(0, 0), (6, 0), (6, 8), (0, 8)], [(0, 0), (1, 9), (7, 7), (5, -1)]]
)
def test_distances_are_metres_under_perspective(corners):
    def project(points):
        x, y = np.transpose(points)
        return np.c_[320 + 400 * (x - 3) / (y + 6), 100 + 1500 / (y + 6)]

    corners = np.array(corners, float)
    distances = [
        np.hypot(*corners[a] - corners[b]) for a, b in [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]
    ]
    is_rectangle = distances[0] == distances[2]
    geometry = {
        "ground": project(corners).ravel(),
        "distances": distances[: 2 if is_rectangle else 5],
    }
    path = np.r_[project(np.linspace([1, 1], [4, 5], 21)), [[320, 50]]]  # ends above the horizon
    assert summarize_path(path, **geometry).records[1].distance == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        ({"lines": [[1, 2, 3]]}, "line 1: expected X1,Y1,X2,Y2"),
        ({"lines": [VERTICAL_LINE, [5, 5, 5, 5]]}, "line 2: its two ends"),
        ({"lines": [[0, 0, np.nan, 9]]}, "line 1: expected coordinates"),
        ({"lines": [[0.5, 0, 0.5, 1]]}, "expected pixels"),
        ({"zones": [[0, 0, 9, 9]]}, "zone 1: expected X,Y of 3"),
        ({"zones": [[0, 0, 9, 9, 18, 18]]}, "covers no pixel"),
        ({"zones": [[0, 0, 90, 0, 0, 50, 70, 50]]}, "edges cross"),
        ({"ground": SQUARE}, "needed together"),
        ({"ground": [0, 0, 9, 0, 0, 9, 9, 9], "distances": [1, 1]}, "ground: expected a convex"),
        ({"ground": SQUARE, "distances": [1, 1, 1, 1, 5]}, "distances: expected a convex"),
        ({"ground": SQUARE, "distances": [1, -1]}, "2 or 5 positive"),
    ],
)
def test_invalid_geometry_is_an_error(geometry, message):
    with pytest.raises(InputError, match=message):
        SceneGeometry(**geometry)


@pytest.fixture
def result(tmp_path):
    """One object that passes x = 300, with a class name that is a formula and markup."""
    rows = [
        f"{i + 1},{i / 10},7,=<b>,{180 + 20 * i},200,{220 + 20 * i},300,0.9,1" for i in range(11)
    ]
    path = tmp_path / "result.csv"
    path.write_text("\n".join(["frame,time,id,class,x1,y1,x2,y2,score,seen", *rows]))
    return path


def test_command_writes_both_tables_and_a_page_in_which_names_stay_text(result, utm, tmp_path):
    arguments = "summarize", result, "-o", tmp_path, "--line", "300,0,300,480", "--zone"
    assert utm(*arguments, "250,0,350,0,350,480,250,480")[0] == 0
    assert (tmp_path / "counts.csv").read_text().split() == [
        "line,class,direction,count",
        "1,'=<b>,right,1",
        "1,'=<b>,left,0",
    ]
    assert (tmp_path / "tracks.csv").read_text().split() == [
        "id,class,first_time,last_time,distance_px,speed_px_per_s,seconds_in_zone_1",
        "7,'=<b>,0.0,1.0,200.0,200.0,0.5",
    ]
    page = (tmp_path / "summary.html").read_text()
    assert "=&lt;b&gt;" in page and "=<b>" not in page
    status, _, messages = utm(*arguments, "0,0,9,0,9,9")
    assert status == 1 and "--overwrite" in messages


def test_result_without_times_needs_a_frame_rate_and_an_empty_one_is_valid(utm, tmp_path):
    (path := tmp_path / "a.txt").write_text("1,1,0,0,9,9,1\n21,1,30,40,9,9,1\n")
    assert "pass --fps or --video" in utm("summarize", path, "-o", tmp_path)[2]
    assert utm("summarize", path, "-o", tmp_path, "--fps", 10)[0] == 0
    assert read_csv(tmp_path / "tracks.csv")[0]["speed_px_per_s"] == "25.0"
    (path := tmp_path / "b.csv").write_text("frame,time,id,class,x1,y1,x2,y2,score,seen\n")
    assert utm("summarize", path, "-o", tmp_path, "--overwrite", "--line", "5,0,5,9")[0] == 0
    assert read_csv(tmp_path / "tracks.csv") == []


def test_invalid_time_is_an_error_that_names_its_line(result, utm, tmp_path):
    result.write_text(result.read_text().replace(",0.3,", ",#N/A,"))
    assert "line 5: the time is not a number" in utm("summarize", result, "-o", tmp_path)[2]


def test_summarize_file_takes_string_paths_and_checks_fps_and_image_size(result, tmp_path):
    scene = make_block_sequence(0, length=11)
    video = write_sequence(tmp_path / "blocks", scene)
    Provenance(image_size=scene[0][0].shape[:2]).write(result.with_suffix(""))
    assert summarize_file(str(result), SceneGeometry(), str(video)).background is not None
    with pytest.raises(InputError, match="expected a finite fps > 0, got 0"):
        summarize_file(result, SceneGeometry(), fps=0)
    Provenance(image_size=(480, 640)).write(result.with_suffix(""))
    with pytest.raises(InputError, match="expected frames of 640x480"):
        summarize_file(result, SceneGeometry(), video)


def test_result_is_never_overwritten_and_must_fit_the_video(result, utm, tmp_path):
    video = write_sequence(tmp_path / "blocks", make_block_sequence(0, length=4))
    assert "has no frame 5" in utm("summarize", result, "-o", tmp_path, "--video", video)[2]
    result = result.rename(tmp_path / "tracks.csv")
    assert "is an input" in utm("summarize", result, "-o", tmp_path, "--overwrite")[2]


@pytest.mark.parametrize("options", [[], ["--offline"]], ids=["online", "offline"])
def test_track_writes_the_summary_that_its_results_give(options, utm, tmp_path, monkeypatch):
    share_predictors(monkeypatch, "INPUT.MIN_SIZE_TEST", "128")
    scene = [
        (np.roll(f, 2 * t, 1), b + np.array([2, 0, 2, 0]) * t)
        for t, (f, b) in enumerate(make_block_sequence(0, 14, 1))
    ]
    video, output = write_sequence(tmp_path / "blocks", scene), tmp_path / "output"
    geometry = ["--line", "35,0,35,128", "--zone", "0,0,30,0,30,127,0,127"]
    formats = ["--video", "--format", "csv", "--format", "jsonl"]
    assert utm("track", video, "-o", output, *formats, *geometry, *options)[0] == 0
    assert [row["count"] for row in read_csv(output / "blocks.counts.csv")] == ["1", "0"]
    assert (output / "blocks.summary.html").read_text().count('alt="id ') == 1
    with av.open(output / "blocks.mp4") as container:
        image = next(container.decode(video=0)).to_ndarray(format="bgr24")
    assert cv2.norm(image[3, 35], np.uint8([0, 220, 255])) < 100

    (expected,) = read_csv(output / "blocks.tracks.csv")
    for name in ("blocks.csv", "blocks.jsonl"):
        assert utm("summarize", output / name, "-o", tmp_path / name, *geometry)[0] == 0
        assert read_csv(tmp_path / name / "counts.csv") == read_csv(output / "blocks.counts.csv")
        (row,) = read_csv(tmp_path / name / "tracks.csv")
        assert float(row["distance_px"]) == pytest.approx(float(expected["distance_px"]), abs=0.05)
    assert (
        "global_id"
        not in json.loads((output / "blocks.jsonl").read_text().split("\n")[0])["tracks"][0]
    )
    assert "--line" in utm("track", video, "-o", output, "--line", "9,0,9,128", *options)[2]
