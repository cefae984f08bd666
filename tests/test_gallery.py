"""Identities across tracks, videos and processes."""

import csv
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import supervision as sv

from scenes import make_linear_sequence, write_sequence
from tracking_helpers import get_object_ids
from utmtrack import Gallery, InputError, Tracker
from utmtrack.pipeline.track_fusion import extend_global_ids
from utmtrack.structures import Tracks
from utmtrack.tracking.identity_linker import IdentityLinker

AXES = np.eye(16, dtype=np.float32)


def create_tracks(ids, embeddings=None, **fields):
    ones = np.ones(len(ids), int)
    embeddings = AXES[: len(ids)] if embeddings is None else embeddings
    boxes = np.zeros((len(ids), 4))
    return Tracks(np.array(ids), boxes, ones, 0 * ones, ones, ones > 0, embeddings, **fields)


def link_frames(linker, start, appearances, seconds=3):
    """Show {track id: axis} for `seconds` from `start`, and return each frame's global ids."""
    tracks = create_tracks([*appearances], AXES[[*appearances.values()]])
    times = start + np.arange(10 * seconds) / 10
    return [linker.assign_identities(time, tracks).tolist() for time in times]


def create_linker(gallery):
    return IdentityLinker(gallery, {0: "person"}, 10)


def test_gallery_equals_a_plain_dictionary_under_random_operations(tmp_path):
    rng, path, expected = np.random.default_rng(0), tmp_path / "a.gallery", {}
    gallery, last_id = Gallery(path, max_identities=6), 0
    for axis, operation in rng.integers([16, 8], size=(300, 2)).tolist():
        found = gallery.find_identity(AXES[axis], "person")
        assert found == expected.get(axis, -1)
        if operation == 0:
            gallery.close()
            gallery = Gallery(path, max_identities=6)
        elif found < 0:
            expected = dict([*expected.items()][-5:]) | {axis: (last_id := last_id + 1)}
            assert gallery.add_identity(AXES[axis], "person") == last_id
        elif operation < 3:
            gallery.remove(expected.pop(axis))
        else:
            gallery.update_identity(found, AXES[axis])
            expected[axis] = expected.pop(axis)
        assert gallery.ids == sorted(expected.values())


def test_search_skips_other_classes_and_excluded_identities():
    gallery = Gallery()
    ids = [gallery.add_identity(AXES[0], name) for name in ("car", "person", "person")]
    assert gallery.find_identity(AXES[0], "person", {ids[1]}) == ids[2]
    assert gallery.find_identity(AXES[0], "bus") == -1


def test_identity_is_unknown_at_first_and_returns_in_another_video():
    gallery = Gallery()
    first = link_frames(create_linker(gallery), 0, {1: 0, 2: 1})
    second = link_frames(create_linker(gallery), 0, {1: 1, 2: 2, 3: 0})
    assert (first[0], first[-1], second[0], second[-1]) == ([-1, -1], [1, 2], [-1] * 3, [2, 3, 1])


@pytest.mark.parametrize("detect_every", [1, 3, 8])
def test_identity_takes_a_second_however_often_the_detector_runs(detect_every):
    linker, tracks, global_ids = create_linker(Gallery()), create_tracks([1]), []
    for index in range(45):
        tracks.is_observed[0] = index % detect_every == 0
        global_ids += linker.assign_identities(index / 30, tracks).tolist()
    assert set(global_ids[:30]) == {-1} and set(global_ids[38:]) == {1}


def test_tracks_that_one_camera_sees_at_once_never_share_an_identity():
    linker = create_linker(Gallery())
    link_frames(linker, 0, {1: 0})
    link_frames(linker, 3, {1: 0, 2: 0}, seconds=0.2)
    assert link_frames(linker, 4, {2: 0}, seconds=2)[-1] == [2]
    (taken,) = link_frames(linker, 6, {3: 0})[-1]
    for ids in link_frames(linker, 9, {1: 0, 2: 0, 3: 0}):
        assert ids[2] == taken and ids.count(taken) == 1
    assert len({*ids} - {-1}) == 3


def test_removed_identity_is_erased_from_the_file_and_from_its_track(tmp_path):
    with Gallery(tmp_path / "a.gallery") as gallery:
        embedding = np.float32(np.arange(16) / np.linalg.norm(np.arange(16)))
        gallery.remove(gallery.add_identity(embedding, "person"))
        assert not any(embedding.tobytes() in path.read_bytes() for path in tmp_path.iterdir())
        linker = create_linker(gallery)
        gallery.remove(*link_frames(linker, 0, {1: 0})[-1])
        assert {*np.ravel(link_frames(linker, 3, {1: 0}))} - {-1} == {3}


def test_threads_that_see_the_same_objects_create_each_identity_once():
    gallery, appearances = Gallery(), dict(enumerate(range(16)))
    with ThreadPoolExecutor(8) as pool:
        results = [
            *pool.map(lambda _: link_frames(create_linker(gallery), 0, appearances)[-1], range(8))
        ]
    assert results == [list(range(1, 17))] * 8 and len(gallery) == 16


def test_identities_survive_a_kill_and_a_copy(tmp_path):
    path = tmp_path / "a.gallery"
    script = f"""import os, numpy; from utmtrack.tracking.gallery import Gallery
gallery = Gallery({str(path)!r}); gallery.add_identity(numpy.eye(16)[3], "person"); os._exit(9)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    with Gallery(path) as gallery:
        gallery.save(path)
        gallery.save(tmp_path / "copy")
        with pytest.raises(InputError, match="open in another"):
            Gallery(path)
    assert Gallery(tmp_path / "copy").find_identity(AXES[3], "person") == 1


@pytest.mark.parametrize("fault", ["text", "truncated", "one-byte", "foreign", "newer"])
def test_unusable_file_is_an_error_and_stays_unchanged(fault, tmp_path):
    with Gallery(path := tmp_path / "a.gallery") as gallery:
        gallery.add_identity(AXES[0], "person")
    with closing(sqlite3.connect(path)) as database:
        pragmas = {"foreign": "application_id = 1", "newer": "user_version = 2"}
        database.execute(f"PRAGMA {pragmas.get(fault, 'page_count')}").fetchall()
    content = path.read_bytes()
    damaged = {"text": b"notes" * 99, "truncated": content[:6000], "one-byte": content[:1]}
    path.write_bytes(content := damaged.get(fault, content))
    with pytest.raises(InputError, match=r"a\.gallery: not a usable gallery"):
        Gallery(path)
    assert path.read_bytes() == content


def test_gallery_needs_the_network_that_filled_it(network):
    gallery = Gallery()
    gallery.bind_model("another")
    with pytest.raises(InputError, match="made with another model"):
        Tracker(network, gallery=gallery)
    with pytest.raises(InputError, match="needs the embeddings"):
        Tracker("dman", gallery=Gallery())


def test_offline_tracks_keep_one_identity_that_no_simultaneous_track_has():
    frames = [([1], [-1]), ([1], [5]), ([1], [5]), ([1, 2], [-1, 5]), ([3], [5])]
    video = [create_tracks(ids, global_ids=np.array(global_ids)) for ids, global_ids in frames]
    extend_global_ids(video)
    assert [tracks.global_ids.tolist() for tracks in video] == [[5], [5], [5], [5, -1], [5]]


def make_return_sequence(length):
    """The people of `make_linear_sequence` walk back, with scores that reverse their track ids."""
    scene = make_linear_sequence(length)[::-1]
    return [(frame, rows - np.c_[np.zeros((3, 4)), [0.02, 0.01, 0]]) for frame, rows in scene]


def test_people_get_their_global_id_from_another_tracker(network):
    gallery, results = Gallery(), []
    for scene in (make_linear_sequence(20), make_return_sequence(20)):
        tracker = Tracker(network, fps=10, gallery=gallery)
        for frame, rows in scene:
            tracks = tracker.update(frame, rows)
        np.testing.assert_allclose(tracks.pred_embeddings.norm(dim=1), 1, atol=1e-4)
        global_ids = dict(zip(tracks.ID.tolist(), tracks.global_id.tolist(), strict=True))
        results.append([global_ids[i] for i in get_object_ids(tracks, rows)])
    assert results[0] == results[1] and sorted(results[0]) == [1, 2, 3]
    detections = sv.Detections(rows[:, :4], confidence=rows[:, 4])
    assert sorted(tracker.update(frame, detections)["global_id"]) == [1, 2, 3]


def test_command_extends_the_gallery_and_removes_identities(utm, tmp_path):
    path, global_ids = tmp_path / "people.gallery", []
    for name, create_scene, options in [
        ("a", make_linear_sequence, []),
        ("b", make_return_sequence, ["--offline"]),
    ]:
        sequence = write_sequence(tmp_path / name, create_scene(20))
        assert (
            utm("track", sequence, "-o", tmp_path / "output", "--gallery", path, *options)[0] == 0
        )
        rows = csv.DictReader((tmp_path / f"output/{name}.csv").read_text().splitlines())
        global_ids.append({row["global_id"] for row in rows})
    assert global_ids == [{"-1", "1", "2", "3"}, {"1", "2", "3"}]
    assert "nothing was removed" in utm("gallery", path, "--remove", 1, 9)[2]
    assert utm("gallery", path, "--remove", 1)[1] == f"{path}: 2 identities\n"


def test_a_gallery_gets_embeddings_from_the_full_input_size(network):
    frame, rows = make_linear_sequence(1)[0]
    embeddings = [
        tracker.update(frame, rows).pred_embeddings
        for tracker in (
            Tracker(network, gallery=Gallery()),
            Tracker(network.with_options(["TRACKER.LOOK_SCALE", 1, "MODEL.CROP_BACKBONE", ""])),
            Tracker(network),
        )
    ]
    assert embeddings[0].equal(embeddings[1]) and not embeddings[0].equal(embeddings[2])
