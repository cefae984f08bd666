"""
How often people get their `global_id` back. Two seconds are cut out of the middle of each video,
and the second part is mirrored and recoloured. Each part has its own tracker; all share a gallery.

    python benchmarks/gallery.py datasets/lite/mot17-val YOLOX [--peer-python PEER_PYTHON]

With a peer's Python and OSNET_WEIGHTS, the same tracks are also linked by OSNet's embeddings.
"""

import argparse
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
from tabulate import tabulate

from utmtrack import Gallery, Tracker
from utmtrack.cli.options import add_model_options, load_predictor
from utmtrack.inference.predictor import Predictor
from utmtrack.inference.tracker import bind_gallery
from utmtrack.io.detection_file import DetectionFile
from utmtrack.io.ground_truth import read_ground_truth
from utmtrack.io.images import read_image
from utmtrack.io.sequence import Sequence, find_sequences
from utmtrack.structures import Tracks
from utmtrack.structures.boxes import compute_iou
from utmtrack.tracking.assignment import solve_assignment
from utmtrack.tracking.identity_linker import IdentityLinker

GAP_SECONDS, CROP_SECONDS = 2.0, 0.4
# A gamma of 1.2, and gains for blue, green and red.
COLOR_TABLE = np.uint8(255 * np.linspace(0, 1, 256)[:, None, None] ** 1.2 * [0.7, 0.85, 1.0])


class Part(NamedTuple):
    """
    Attributes:
        frames: the time and the tracks of each frame.
        people: the ground-truth id that each track id mostly shows, if it shows one.
        all_people: the ids of the part's ground truth.
        crops: by frame index and track id.
    """

    frames: list[tuple[float, Tracks]]
    people: dict[int, int]
    all_people: set[int]
    crops: dict[tuple[int, int], np.ndarray]


def track_part(predictor: Predictor, sequence: Sequence, numbers: range, is_changed: bool) -> Part:
    tracker, part = Tracker(predictor), Part([], {}, set(), {})
    detections = DetectionFile(sequence.detection_file, predictor.class_names, ())
    ground_truth = read_ground_truth(sequence.ground_truth_file, sequence.name)
    objects, votes = ground_truth.table[ground_truth.classes >= 0], defaultdict(Counter)
    for index, number in enumerate(numbers):
        image, rows = read_image(sequence.frame_paths[number]), detections[number].copy()
        gt_boxes, gt_ids = (x[objects.frames == number] for x in (objects.boxes, objects.ids))
        if is_changed:
            image = cv2.LUT(cv2.flip(image, 1), COLOR_TABLE)
            for boxes in (rows, gt_boxes):
                boxes[:, [0, 2]] = image.shape[1] - boxes[:, [2, 0]]
        tracks = tracker.track(predictor.preprocess(image), number / sequence.fps, rows)
        part.frames.append((number / sequence.fps, tracks))
        part.all_people.update(gt_ids.tolist())
        matches = dict(
            zip(*solve_assignment(compute_iou(tracks.boxes, gt_boxes) - 0.5), strict=True)
        )
        for row, (x1, y1, x2, y2) in enumerate(tracks.boxes.clip(0).astype(int)):
            track_id, crop = int(tracks.ids[row]), image[y1:y2, x1:x2]
            votes[track_id][int(gt_ids[matches[row]]) if row in matches else None] += 1
            if (
                crop.size
                and tracks.is_observed[row]
                and not index % round(CROP_SECONDS * sequence.fps)
            ):
                part.crops[index, track_id] = cv2.resize(crop, (128, 256))
    part.people.update(
        {i: p for i, v in votes.items() if (p := v.most_common(1)[0][0]) is not None}
    )
    return part


def track_video(predictor: Predictor, sequence: Sequence) -> list[Part]:
    length = len(sequence.frame_paths)
    part_length = (length - round(GAP_SECONDS * sequence.fps)) // 2
    return [
        track_part(predictor, sequence, range(1, part_length + 1), False),
        track_part(predictor, sequence, range(length - part_length + 1, length + 1), True),
    ]


def replace_embeddings(part: Part, crop_embeddings: np.ndarray) -> Part:
    """Give each track the mean of the embeddings of its crops so far."""
    embeddings, frames = dict(zip(part.crops, crop_embeddings, strict=True)), []
    sums = defaultdict(lambda: np.zeros(crop_embeddings.shape[1], np.float32))
    for index, (time, tracks) in enumerate(part.frames):
        means = np.zeros((len(tracks), crop_embeddings.shape[1]), np.float32)
        for row, track_id in enumerate(tracks.ids.tolist()):
            sums[track_id] += embeddings.get((index, track_id), 0)
            means[row] = sums[track_id] / (np.linalg.norm(sums[track_id]) or 1)
        frames.append((time, replace(tracks, embeddings=means)))
    return part._replace(frames=frames)


def compute_osnet_embeddings(part: Part, peer_python: str) -> np.ndarray:
    with TemporaryDirectory() as directory:
        np.save(path := Path(directory, "crops.npy"), list(part.crops.values()))
        subprocess.run(
            [peer_python, Path(__file__).with_name("peers.py"), "osnet", path], check=True
        )
        return np.load(path)


def link_part(part: Part, gallery: Gallery) -> Iterator[tuple[int, int]]:
    """Yield each track id with each global id that it had."""
    linker, pairs = IdentityLinker(gallery, {0: "person"}, 10), set()
    for time, tracks in part.frames:
        global_ids = linker.assign_identities(time, tracks)
        pairs.update(zip(tracks.ids.tolist(), global_ids.tolist(), strict=True))
    yield from (pair for pair in pairs if pair[1] >= 0)


def score_links(videos: list[list[Part]], gallery: Gallery) -> list[float]:
    """Return the percentages of people who return, of right links, and of foreign links."""
    counts = Counter()
    for first, second in videos:
        foreign_ids, owners = set(gallery.ids), defaultdict(set)
        first_pairs, second_pairs = (list(link_part(part, gallery)) for part in (first, second))
        for track_id, global_id in first_pairs:
            owners[global_id].add(first.people.get(track_id))
        links = [
            (second.people[track_id], second.people[track_id] in owners[global_id])
            for track_id, global_id in second_pairs
            if global_id in owners and track_id in second.people
        ]
        counts.update(
            people=len(first.all_people & second.all_people),
            returned=len({person for person, is_right in links if is_right}),
            links=len(links),
            right=sum(is_right for _, is_right in links),
            tracks=len(first.people) + len(second.people),
            foreign=sum(global_id in foreign_ids for _, global_id in first_pairs + second_pairs),
        )
    ratios = ("returned", "people"), ("right", "links"), ("foreign", "tracks")
    return [100 * counts[part] / max(counts[whole], 1) for part, whole in ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path)
    parser.add_argument("detector")
    parser.add_argument("--peer-python")
    add_model_options(parser)
    predictor = bind_gallery(Gallery(), load_predictor(args := parser.parse_args()))
    sequences = [s for s in find_sequences(args.split) if s.name.endswith(args.detector)]
    videos = {"UTM": [track_video(predictor, sequence) for sequence in sequences]}
    if args.peer_python:
        videos["OSNet"] = [
            [replace_embeddings(p, compute_osnet_embeddings(p, args.peer_python)) for p in parts]
            for parts in videos["UTM"]
        ]
    rows = [["UTM", "default", *score_links(videos["UTM"], Gallery())]]
    rows += [
        [name, similarity, *score_links(parts, Gallery(min_similarity=similarity))]
        for name, parts in videos.items()
        for similarity in np.arange(60, 98, 2) / 100
    ]
    headers = ["embedding", "min_similarity", "people back", "right links", "links across videos"]
    print(tabulate(rows, headers, "pipe", floatfmt=".1f", disable_numparse=[1]))


if __name__ == "__main__":
    main()
