import json

import numpy as np

from scenes import make_linear_sequence, write_sequence
from utmtrack.checkpoint.model_file import get_default_config
from utmtrack.pipeline.track_fusion import fuse_tracks
from utmtrack.pipeline.track_smoothing import refine_tracks
from utmtrack.structures import Tracks
from video_helpers import share_predictors

TIMES = np.arange(60) / 30


def get_true_box(frame):
    return np.array([2 * frame, 50, 2 * frame + 40, 150.0])


def make_video_tracks(get_rows):
    video = []
    for frame in range(len(TIMES)):
        rows = np.array(get_rows(frame), float).reshape(-1, 5)
        ones = np.ones(len(rows), int)
        video.append(Tracks(rows[:, 0].astype(int), rows[:, 1:], 1.0 * ones, ones, ones, ones > 0))
    return video


def refine_passes(forward, backward=lambda _: []):
    fused = fuse_tracks(make_video_tracks(forward), make_video_tracks(backward))
    return refine_tracks(fused, TIMES, get_default_config().TRACKER.OFFLINE)


def test_tracks_are_extended_merged_and_interpolated_and_short_ones_removed():
    def forward(frame):
        false_positive = [9, 500, 0, 540, 100] * (frame == 7)
        track_id = 1 + (frame > 20) + (frame > 40)
        return false_positive + [track_id, *get_true_box(frame)] * (10 <= frame < 20 or frame >= 24)

    video = refine_passes(forward, lambda f: [5, *get_true_box(f)] * (f < 20 or 24 <= f < 50))
    assert [tracks.ids.tolist() for tracks in video] == [[1]] * 60
    np.testing.assert_allclose(
        [t.boxes[0] for t in video], [get_true_box(f) for f in range(60)], atol=1e-6
    )
    assert [frame for frame, tracks in enumerate(video) if not tracks.is_observed[0]] == [
        20,
        21,
        22,
        23,
    ]


def test_backward_id_switch_does_not_merge_concurrent_tracks():
    video = refine_passes(
        lambda f: [1, *get_true_box(f), 2, *get_true_box(f) + 200],
        lambda f: [7, *get_true_box(f) + 200 * (f > 30)],
    )
    assert [tracks.ids.tolist() for tracks in video] == [[1, 2]] * 60


def test_the_command_finds_people_before_their_first_detection(utm, tmp_path, monkeypatch):
    share_predictors(monkeypatch)
    sequence = write_sequence(tmp_path / "walk", make_linear_sequence(14))
    boxes = sequence / "det/det.txt"
    boxes.write_text("\n".join(boxes.read_text().splitlines()[3 * 5 :]))
    missed = []
    # At this interval, the schedule alone would end the backward pass between two keyframes.
    options = ["-o", tmp_path / "out", "--overwrite", "--set", "TRACKER.LOOK_SECONDS", 0.2]
    for mode in ([], ["--offline"]):
        assert utm("track", sequence, *options, *mode)[0] == 0
        missed.append(
            json.loads(utm("eval", sequence, tmp_path / "out", "--json")[1])["walk"]["FN"]
        )
    assert missed == [15, 0] and len(list((tmp_path / "out").glob("[!.]*"))) == 1


def test_concurrent_tracks_stay_apart_and_noise_is_reduced():
    noise = np.random.default_rng(0).normal(0, 2, (60, 4))
    video = refine_passes(
        lambda f: [1, *get_true_box(f) + noise[f]] + [2, *get_true_box(f)] * (f < 30)
    )
    assert [tracks.ids.tolist() for tracks in video] == [[1, 2]] * 30 + [[1]] * 30
    assert np.std([t.boxes[0] - get_true_box(f) for f, t in enumerate(video)]) < 0.7 * noise.std()


def test_video_without_tracks():
    assert [len(tracks) for tracks in refine_passes(lambda _: [])] == [0] * 60
