"""
mAP and rank-1 accuracy of the embeddings on the held-out people of Market-1501. Each crop is a
query for the crops of the other cameras.

    python benchmarks/reidentification.py
"""

import argparse
from itertools import batched
from pathlib import Path

import numpy as np

from utmtrack.cli.options import add_model_options, load_predictor
from utmtrack.data.crop import PADDING_VALUE
from utmtrack.data.datasets.catalog import get_records
from utmtrack.inference.predictor import Predictor
from utmtrack.io.images import read_image, resize_image

FRAME_SIZE, CROP_SIZE = (608, 1088), (128, 58)
CELLS = [(x, y) for y in range(12, 480, 150) for x in range(10, 1020, 72)]  # top left corners


def embed_crops(predictor: Predictor, file_names: list[str]) -> np.ndarray:
    """Return the embeddings (N, D) of crops that are laid out on frames, without tracklets."""
    height, width = CROP_SIZE
    no_tracklets = np.zeros((0, 4)), predictor.create_memory_bank().roi_features
    embeddings = []
    for batch in batched(file_names, len(CELLS), strict=False):
        image = np.full((*FRAME_SIZE, 3), PADDING_VALUE, np.uint8)
        for name, (x, y) in zip(batch, CELLS, strict=False):
            image[y : y + height, x : x + width] = resize_image(read_image(name), height, width)
        # A crop has wider margins than a tracking box.
        box = np.multiply([0.1, 0.02, 0.9, 0.98], [width, height] * 2)
        boxes = np.tile(CELLS[: len(batch)], 2) + box
        frame = predictor.preprocess(image)
        embeddings.append(predictor.embed(frame, boxes * frame.scale, *no_tracklets)[0])
    return np.concatenate(embeddings)


def score_retrieval(
    embeddings: np.ndarray, people: np.ndarray, cameras: np.ndarray
) -> tuple[float, float]:
    """Return mAP and rank-1. As in Market-1501, a query ignores its own person in its camera."""
    scores = []
    for embedding, person, camera in zip(embeddings, people, cameras, strict=True):
        order = np.argsort(-embeddings @ embedding)
        order = order[(people[order] != person) | (cameras[order] != camera)]
        if len(ranks := np.flatnonzero(people[order] == person) + 1):
            scores.append((np.mean(np.arange(1, len(ranks) + 1) / ranks), ranks[0] == 1))
    return tuple(100 * np.mean(scores, axis=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_options(parser)
    predictor = load_predictor(parser.parse_args()).with_options(["TRACKER.LOOK_SCALE", 1])
    records = get_records("lite_market1501_val")
    # Neighbours on a frame are within the backbone's receptive field, so they must be strangers.
    np.random.default_rng(0).shuffle(records)
    names, people = [r["file_name"] for r in records], np.array([r["person"] for r in records])
    cameras = np.array([Path(name).name.split("_")[1][:2] for name in names])
    scores = score_retrieval(embed_crops(predictor, names), people, cameras)
    print(f"{len(set(people))} people: mAP {scores[0]:.1f}, rank-1 {scores[1]:.1f}")
